#include <ingot/ingot.h>

#include <cstdio>

int main() {
  alignas(16) static float memory[4];
  ingot::Runtime runtime;
  ingot::grouped_fp8_gemm(runtime, {.m = 128,
                                    .n = 128,
                                    .k = 128,
                                    .groups = 1,
                                    .a = memory,
                                    .a_scales = memory,
                                    .b = memory,
                                    .b_scales = memory,
                                    .m_indices = reinterpret_cast<int*>(memory),
                                    .d = memory});
  std::puts(runtime.loaded_programs().front().compiled ? "compiled" : "cached");
}
