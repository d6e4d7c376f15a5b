// The least time that a call could take on this GPU. docs/performance.md gives the method.
#pragma once

#include "tools/bench/timer.h"

namespace ingot::bench {

enum class Multiplied { fp8, fp4, half };

// What a call cannot avoid.
struct Work {
  std::size_t bytes = 0;
  double operations = 0;
  Multiplied type = Multiplied::fp8;
  int calls = 1;  // that are timed together, after one eviction of L2
};

struct Bounds {
  double read_us;  // a timed read of the bytes
  double peak_us;  // the operations at the tensor cores' peak
};

// Unless it is 0, `fp8_tflops` takes the place of the FP8 peak, and the other peaks keep their ratios to it.
Bounds bounds_of(const Gpu& gpu, ColdTimer& timer, const Work& work, double fp8_tflops);

}  // namespace ingot::bench
