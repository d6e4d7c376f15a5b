#pragma once

#include <memory>

#include "ingot/runtime.h"
#include "kernels/common/launch_state.h"
#include "runtime/catalog/manifest.h"
#include "runtime/driver/driver.h"

namespace ingot {

// Blocks along each axis.
struct Grid {
  unsigned x = 0;
  unsigned y = 1;
  unsigned z = 1;
};

// A launch's configuration, as the driver takes it.
class LaunchConfig {
 public:
  LaunchConfig(const Build& build, Grid grid, const Launch& launch);
  LaunchConfig(const LaunchConfig&) = delete;  // it points into itself
  LaunchConfig& operator=(const LaunchConfig&) = delete;

  [[nodiscard]] const CUlaunchConfig* get() const { return &config_; }

 private:
  CUlaunchConfig config_{};
  std::array<CUlaunchAttribute, 3> attributes_{};
};

// The launch of one of a call's kernels. Those overlap each other whatever the caller asks, since each waits.
constexpr Launch step_of(Launch call, bool first, bool last) {
  call.release_early = !last || call.release_early.value_or(call.pdl);
  call.pdl = !first || call.pdl;
  return call;
}

// For the steps that other operators route, since a pin is for the call's own program.
constexpr Launch unpinned(Launch call) {
  call.program = {};
  return call;
}

// A program loaded into one context, which must be current for everything done with it.
class Kernel {
 public:
  // The module must outlive it. Throws Error(unsupported_device) if the code cannot be launched.
  Kernel(const Driver& driver, CUmodule module, const Program& program, const Build& build,
         kernels::u64* invalid_counts);
  // Stands for a library's program, which has no code to launch.
  Kernel(const Driver& driver, const Program& program, const Build& build);

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] const Build& build() const { return build_; }
  [[nodiscard]] CUfunction function() const { return function_; }

  // A cluster cannot span groups of SMs, so fewer may run at once than the SMs would suggest.
  [[nodiscard]] std::int64_t resident_clusters() const { return resident_clusters(build_.cluster); }
  // Of a size up to the build's, for launch_as().
  [[nodiscard]] std::int64_t resident_clusters(int size) const {
    return size == 1 ? INT32_MAX : resident_clusters_[static_cast<std::size_t>(size)];
  }

  // Left to itself, the driver divides an SM's memory between L1 and shared memory anew for each block size,
  // and an SM must be idle to change that. A launch could then wait for ever behind ranks that spin on the
  // same GPU.
  void fix_carve_out(const LaunchShapes& launch, int shared_bytes_of_sm) const;

  // `params` is the kernel's first argument. Its second, if it has one, is the LaunchState.
  void launch(Grid grid, const void* params, const Launch& launch) const {
    launch_as(build_, grid, params, launch);
  }
  // With other block and cluster sizes, for a program that takes them at launch.
  void launch_as(const Build& shape, Grid grid, const void* params, const Launch& launch) const;

  LoadedProgram record;

 private:
  void set_carve_out(int percent) const;

  const Driver& driver_;
  const Program& program_;
  const Build& build_;
  std::string name_;
  CUfunction function_ = nullptr;
  kernels::u64* invalid_counts_ = nullptr;
  std::array<int, 9> resident_clusters_{};  // by size
};

}  // namespace ingot
