// Guessing what a misspelt name was meant to be.
#pragma once

#include "runtime/base/text.h"

namespace ingot {

// Null if none is close. The known names are in lower case; `name` need not be.
const std::string* closest_name(std::string_view name, const Strings& known);

}  // namespace ingot
