// The CUDA Driver API, opened with dlopen so that Ingot loads on a host without it.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

#include "runtime/base/shared_library.h"
#include "runtime/base/version.h"

namespace ingot {

// The first with tensor maps and cuLaunchKernelEx.
inline constexpr Version kOldestDriver{12, 0};

// Without initialising the driver. Throws Error(driver_unavailable).
Version driver_version(const std::string& path);

// The oversized mode of shared memory, which headers before CUDA 13.4 do not name.
inline constexpr auto kMaxOversizedSharedMemory = static_cast<CUdevice_attribute>(150);
inline constexpr auto kFunctionSharedMemoryMode = static_cast<CUfunction_attribute>(17);
inline constexpr auto kLaunchSharedMemoryMode = static_cast<CUlaunchAttributeID>(18);
inline constexpr int kAllowOversizedSharedMemory = 3;

struct GpuInfo {
  std::string name;
  int major = 0;
  int minor = 0;
  int sm_count = 0;
  int shared_bytes = 0;  // the most that one block may opt in to
};

struct Driver {
  // Opens and initialises the driver, or throws Error(driver_unavailable).
  explicit Driver(const std::string& path);

  // Throws Error(driver_failed), naming the action and the driver's error.
  void check(CUresult result, std::string_view action) const {
    if (result != CUDA_SUCCESS) [[unlikely]] {
      fail_call(result, action);
    }
  }
  [[noreturn]] void fail_call(CUresult result, std::string_view action) const;
  [[nodiscard]] std::string describe(CUresult result) const;

  [[nodiscard]] CUcontext current_context() const;
  // That of the calling thread's context, or 0 if it has none.
  [[nodiscard]] int current_device() const;
  // 0 unless the stream belongs to a green context, and the thread has a context to ask in.
  [[nodiscard]] int green_context_sms(CUstream stream) const;
  [[nodiscard]] CUdevice handle(int ordinal) const;
  [[nodiscard]] GpuInfo info(int ordinal) const;

  SharedLibrary library;
  Version version;  // checked before the imports, which an older driver may lack
  int device_count = 0;

  INGOT_IMPORT(cuInit);
  INGOT_IMPORT(cuGetErrorName);
  INGOT_IMPORT(cuGetErrorString);
  INGOT_IMPORT(cuDeviceGet);
  INGOT_IMPORT(cuDeviceGetCount);
  INGOT_IMPORT(cuDeviceGetName);
  INGOT_IMPORT(cuDeviceGetAttribute);
  INGOT_IMPORT(cuDevicePrimaryCtxRetain);
  INGOT_IMPORT(cuDevicePrimaryCtxRelease);
  INGOT_IMPORT(cuCtxGetCurrent);
  INGOT_IMPORT(cuCtxGetDevice);
  INGOT_IMPORT(cuCtxPushCurrent);
  INGOT_IMPORT(cuCtxPopCurrent);
  INGOT_IMPORT(cuCtxSynchronize);
  INGOT_IMPORT(cuMemHostAlloc);
  INGOT_IMPORT(cuMemFreeHost);
  INGOT_IMPORT(cuStreamIsCapturing);
  INGOT_IMPORT(cuThreadExchangeStreamCaptureMode);
  INGOT_IMPORT(cuModuleLoadData);
  INGOT_IMPORT(cuModuleUnload);
  INGOT_IMPORT(cuModuleGetFunction);
  INGOT_IMPORT(cuFuncGetAttribute);
  INGOT_IMPORT(cuFuncSetAttribute);
  INGOT_IMPORT(cuOccupancyMaxActiveClusters);
  INGOT_IMPORT(cuTensorMapEncodeTiled);
  INGOT_IMPORT(cuLaunchKernelEx);
  // Null in a driver from before green contexts.
  decltype(::cuStreamGetGreenCtx)* cuStreamGetGreenCtx = nullptr;  // NOLINT(readability-identifier-naming)
  decltype(::cuGreenCtxGetDevResource)* cuGreenCtxGetDevResource =
      nullptr;  // NOLINT(readability-identifier-naming)
};

// Makes a context current for its lifetime, unless it already is.
class ContextScope {
 public:
  ContextScope(const Driver& driver, CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  const Driver& driver_;
  bool pushed_ = false;
};

// While any stream is being captured, the driver forbids calls such as loading code and invalidates the
// capture if it sees one. For its lifetime this exempts the calling thread.
class CaptureExemption {
 public:
  explicit CaptureExemption(const Driver& driver);
  CaptureExemption(const CaptureExemption&) = delete;
  CaptureExemption& operator=(const CaptureExemption&) = delete;
  ~CaptureExemption();

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace ingot
