#include "runtime/engine/kernel.h"

#include <algorithm>
#include <cstring>

#include "runtime/base/error.h"
#include "runtime/engine/trace.h"

namespace ingot {

LaunchConfig::LaunchConfig(const Build& build, Grid grid, const Launch& launch) {
  config_.gridDimX = grid.x;
  config_.gridDimY = grid.y;
  config_.gridDimZ = grid.z;
  config_.blockDimX = static_cast<unsigned>(build.threads);
  config_.blockDimY = config_.blockDimZ = 1;
  config_.sharedMemBytes = static_cast<unsigned>(build.shared_bytes);
  config_.hStream = launch.stream;
  config_.attrs = attributes_.data();
  if (build.cluster > 1) {
    CUlaunchAttribute& attribute = attributes_[config_.numAttrs++];
    attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attribute.value.clusterDim = {static_cast<unsigned>(build.cluster), 1, 1};
  }
  if (launch.pdl) {
    CUlaunchAttribute& attribute = attributes_[config_.numAttrs++];
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = 1;
  }
  if (build.shared_bytes > kMaxSharedBytes) {
    CUlaunchAttribute& attribute = attributes_[config_.numAttrs++];
    attribute.id = kLaunchSharedMemoryMode;
    std::memcpy(&attribute.value, &kAllowOversizedSharedMemory, sizeof(kAllowOversizedSharedMemory));
  }
}

Kernel::Kernel(const Driver& driver, const Program& program, const Build& build)
    : driver_(driver), program_(program), build_(build), name_(program.name()) {}

Kernel::Kernel(const Driver& driver, CUmodule module, const Program& program, const Build& build,
               kernels::u64* invalid_counts)
    : Kernel(driver, program, build) {
  invalid_counts_ = invalid_counts;
  // Taking the handle also ends the driver's lazy loading, so the first launch has nothing left to load.
  driver.check(driver.cuModuleGetFunction(&function_, module, program.entry_point().c_str()),
               "finding the kernel");
  const auto attribute = [&](CUfunction_attribute which) {
    int value = 0;
    driver.check(driver.cuFuncGetAttribute(&value, which, function_), "reading the kernel's properties");
    return value;
  };
  if (const int limit = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK); limit < build.threads) {
    fail(ErrorCode::unsupported_device,
         "{} needs {} threads, but with {} registers each the device runs only {}", program.name(),
         build.threads, attribute(CU_FUNC_ATTRIBUTE_NUM_REGS), limit);
  }
  driver.check(
      build.shared_bytes > kMaxSharedBytes
          ? driver.cuFuncSetAttribute(function_, kFunctionSharedMemoryMode, kAllowOversizedSharedMemory)
          : driver.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      build.shared_bytes),
      "reserving shared memory");
  // A program that may take all of an SM's shared memory can be launched with less. The driver would then
  // give the rest to L1, and no block of the next kernel could join it.
  if (build.shared_bytes == kMaxSharedBytes) set_carve_out(100);
  for (Build shape = build; shape.cluster > 1; --shape.cluster) {
    const auto size = static_cast<unsigned>(shape.cluster);
    const LaunchConfig one_cluster(shape, {size}, {});
    const CUresult result =
        driver.cuOccupancyMaxActiveClusters(&resident_clusters_[size], function_, one_cluster.get());
    // A kernel that fixes its own size refuses the others.
    if (shape.cluster == build.cluster) driver.check(result, "counting the clusters that fit");
  }
}

void Kernel::fix_carve_out(const LaunchShapes& launch, int shared_bytes_of_sm) const {
  constexpr int kReservedPerBlock = 1024;
  int least_threads = build_.threads;
  for (const Program& shape : launch.shapes)
    least_threads = std::min(least_threads, shape.builds.front().threads);
  const int bytes =
      build_.threads * build_.blocks_per_sm / least_threads * (build_.shared_bytes + kReservedPerBlock);
  set_carve_out(std::min(100 * bytes / shared_bytes_of_sm + 1, 100));
}

void Kernel::set_carve_out(int percent) const {
  driver_.check(
      driver_.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, percent),
      "setting the share of shared memory");
}

void Kernel::launch_as(const Build& shape, Grid grid, const void* params, const Launch& launch) const {
  const TraceRange range(name_.c_str());
  const LaunchConfig config(shape, grid, launch);
  kernels::LaunchState state{invalid_counts_, launch.release_early.value_or(launch.pdl)};
  std::array<void*, 2> arguments = {const_cast<void*>(params), &state};
  if (const CUresult result = driver_.cuLaunchKernelEx(config.get(), function_, arguments.data(), nullptr);
      result != CUDA_SUCCESS) [[unlikely]] {
    driver_.fail_call(result, fmt::format("launching {} on device {}", name_, record.device));
  }
}

}  // namespace ingot
