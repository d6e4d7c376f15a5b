#include <ingot/ingot.h>

#include <cstdio>

int main() {
  alignas(16) static float memory[128 * 128];
  alignas(16) static float out[128 * 128];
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
                                    .d = out});
  std::puts(runtime.loaded_programs().front().compiled ? "compiled" : "cached");
}
