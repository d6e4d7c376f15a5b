#pragma once

#include "runtime/engine/registry.h"

namespace ingot::tune {

// A route table of these rules, laid out for people. They are its launch rules if the operator has those.
std::string table_text(const Operator& op, const Rules& rules);

// Whether table_text() made this text for the operator, and nobody has edited it since.
bool is_tuners_table(std::string text, const Operator& op);

}  // namespace ingot::tune
