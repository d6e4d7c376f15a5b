#include "tools/bench/floor.h"

namespace ingot::bench {
namespace {

struct Rates {
  double fp8;
  double fp4;
};

// Of one SM's dense MMAs, with the longest K that the architecture has. Hopper widens FP4 to 16 bits.
Rates operations_per_cycle(Architecture architecture) {
  switch (architecture) {
    case Architecture::sm_90: return {8192, 4096};
    case Architecture::sm_100: return {16384, 32768};
    case Architecture::sm_103: return {16384, 49152};
    case Architecture::sm_107: break;
  }
  return {32768, 65536};
}

}  // namespace

Bounds bounds_of(const Gpu& gpu, ColdTimer& timer, const Work& work, double fp8_tflops) {
  const Environment& device = gpu.environment();
  const Rates rates = operations_per_cycle(device.architecture);
  int top_kilohertz = 0;
  INGOT_CUDA(gpu, cuDeviceGetAttribute, &top_kilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
             gpu.driver().handle(gpu.launch().device));
  if (fp8_tflops == 0) fp8_tflops = rates.fp8 * device.sm_count * top_kilohertz / 1e9;
  const double tflops = fp8_tflops * (work.type == Multiplied::fp4    ? rates.fp4 / rates.fp8
                                      : work.type == Multiplied::half ? 0.5
                                                                      : 1);
  return {timer.measure_read(work.bytes, work.calls).median / work.calls, work.operations / (tflops * 1e6)};
}

}  // namespace ingot::bench
