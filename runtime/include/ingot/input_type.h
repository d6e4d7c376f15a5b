#pragma once

namespace ingot {

enum class InputType { bf16 = 0, fp16 = 1, fp32 = 2, e4m3 = 3 };

}  // namespace ingot
