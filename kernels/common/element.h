// The type of an array that a launch names. Host and device both compile this file.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels {

enum class Element : u32 { bf16, fp16, fp32 };

}  // namespace ingot::kernels
