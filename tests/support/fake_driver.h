// A stand-in for libcuda.so.1 that runs nothing. It records what it is asked to do, and refuses what the
// real driver would: handles outside their context, and loading during a capture.
#pragma once

#include <cuda.h>

#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "ingot/export.h"
#include "kernels/common/launch_state.h"

namespace ingot::test {

struct FakeGpu {
  int major = 9;
  int minor = 0;
  std::string name = "NVIDIA H100 80GB HBM3";
  int sm_count = 132;
  int shared_bytes = 232448;
  int oversized_shared_bytes = 334848;  // only on sm_107
};

// As CUDA 13.4 numbers them.
constexpr int kOversizedLimitAttribute = 150;
constexpr int kFunctionModeAttribute = 17;
constexpr int kLaunchModeAttribute = 18;
constexpr int kOversizedMode = 3;

// Oversized shared memory needs this, as well as the function's attribute.
inline bool allows_oversized(const CUlaunchConfig& config) {
  for (unsigned i = 0; i < config.numAttrs; ++i) {
    if (static_cast<int>(config.attrs[i].id) == kLaunchModeAttribute)
      return std::memcmp(&config.attrs[i].value, &kOversizedMode, sizeof(int)) == 0;
  }
  return false;
}

struct FakeLaunch {
  int device = -1;
  int compiled_for = 0;  // 100 for sm_100a and sm_100f, from the cubin's own header
  const char* kernel = "";
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned cluster = 1;
  bool pdl = false;
  CUstream stream = nullptr;
  unsigned blocks_y = 0;
  unsigned blocks_z = 0;
  alignas(8) std::array<std::byte, 1024> params{};  // the first FakeDriver::params_bytes
  kernels::LaunchState state{};
  CUcontext context = nullptr;

  template <class Params>
  [[nodiscard]] Params params_as() const {
    Params copy;
    std::memcpy(&copy, params.data(), sizeof(copy));
    return copy;
  }
};

struct FakeDriver {
  // Set these before a runtime opens the driver.
  int version = 13'000;
  CUresult init_result = CUDA_SUCCESS;
  std::vector<FakeGpu> gpus{FakeGpu{}};
  int max_threads = 1024;
  CUresult launch_result = CUDA_SUCCESS;
  std::function<CUresult()> on_load{};
  std::function<void(const FakeLaunch&)> on_launch{};
  std::size_t params_bytes = 0;
  std::string_view params_of{};  // in the names of the kernels that have so many
  bool sets_bit_85 = false;      // of each tensor map
  CUresult peer_access_result = CUDA_SUCCESS;
  bool native_atomics = true;  // between GPUs
  bool loses_ipc_stores = false;

  std::atomic<bool> capturing = false;
  std::atomic<bool> capture_invalidated = false;
  std::atomic<int> live_modules = 0;
  std::atomic<int> retained_contexts = 0;
  std::atomic<int> launches = 0;
  std::atomic<int> last_carve_out = -1;  // in percent, or -1 if the driver chooses
  std::atomic<int> synchronisations = 0;
  std::atomic<int> encoded_maps = 0;
  std::atomic<int> live_allocations = 0;

  // Each open device has one of its own, for its counts of bad data.
  [[nodiscard]] int allocations_of_calls() const { return live_allocations - retained_contexts; }
};

// Back to one H100, or to what INGOT_FAKE_GPU ("8.0"), INGOT_FAKE_SMS, INGOT_FAKE_NO_LAUNCH and
// INGOT_FAKE_CUDA ("12080") say.
INGOT_API FakeDriver& reset_fake_driver();
// A context of GPU 0 that is not the primary one: a green one with that many SMs, or for 0 an ordinary one.
INGOT_API CUcontext fake_context(int green_sms);
// The calling thread's.
INGOT_API const FakeLaunch& last_fake_launch();

}  // namespace ingot::test

// The same, for tests in C and Python.
extern "C" {
INGOT_API const ingot::test::FakeLaunch* fake_last_launch();
INGOT_API int fake_launch_count();
INGOT_API int fake_live_objects();  // modules and allocations
INGOT_API void fake_keep_params(std::size_t bytes);
INGOT_API void fake_add_gpu();
INGOT_API int* fake_major();  // this and the next are of GPU 0
INGOT_API int* fake_minor();
}
