#include "runtime/driver/driver.h"

#include <algorithm>
#include <array>

#include "runtime/base/error.h"

namespace ingot {
namespace {

SharedLibrary open_driver(const std::string& path) {
  try {
    return {path, ErrorCode::driver_unavailable};
  } catch (const Error& error) {
    fail(error.code(), "there is no NVIDIA driver ({}); install one, or give the container its GPUs",
         error.what());
  }
}

Version checked_version(const SharedLibrary& library) {
  int number = 0;
  if (INGOT_SYMBOL(library, cuDriverGetVersion)(&number) != CUDA_SUCCESS) {
    fail(ErrorCode::driver_unavailable,
         "the CUDA driver reports no version; it may be the toolkit's link-time stub");
  }
  const Version version{number / 1000, number % 1000 / 10};
  if (version < kOldestDriver) {
    fail(ErrorCode::driver_unavailable, "the driver supports CUDA {}, but Ingot needs {} or later",
         version.text(), kOldestDriver.text());
  }
  return version;
}

}  // namespace

Version driver_version(const std::string& path) { return checked_version(open_driver(path)); }

Driver::Driver(const std::string& path) : library(open_driver(path)), version(checked_version(library)) {
  if (const CUresult result = cuInit(0); result != CUDA_SUCCESS) {
    fail(ErrorCode::driver_unavailable, "the CUDA driver cannot start: {}", describe(result));
  }
  check(cuDeviceGetCount(&device_count), "counting the GPUs");
  if (version < Version{12, 4}) return;
  cuStreamGetGreenCtx = INGOT_SYMBOL(library, cuStreamGetGreenCtx);
  cuGreenCtxGetDevResource = INGOT_SYMBOL(library, cuGreenCtxGetDevResource);
}

void Driver::fail_call(CUresult result, std::string_view action) const {
  fail(ErrorCode::driver_failed, "{} failed: {}", action, describe(result));
}

std::string Driver::describe(CUresult result) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS || cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return fmt::format("CUDA error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", name, meaning);
}

CUcontext Driver::current_context() const {
  CUcontext context = nullptr;
  check(cuCtxGetCurrent(&context), "reading the current context");
  return context;
}

int Driver::current_device() const {
  CUdevice device = 0;
  if (current_context() != nullptr) check(cuCtxGetDevice(&device), "reading the current device");
  return device;
}

int Driver::green_context_sms(CUstream stream) const {
  if (cuStreamGetGreenCtx == nullptr || current_context() == nullptr) return 0;
  CUgreenCtx green = nullptr;
  check(cuStreamGetGreenCtx(stream, &green), "finding the stream's green context");
  if (green == nullptr) return 0;
  CUdevResource resource{};
  check(cuGreenCtxGetDevResource(green, &resource, CU_DEV_RESOURCE_TYPE_SM),
        "counting a green context's SMs");
  return static_cast<int>(resource.sm.smCount);
}

CUdevice Driver::handle(int ordinal) const {
  CUdevice device = 0;
  check(cuDeviceGet(&device, ordinal), "finding the GPU");
  return device;
}

GpuInfo Driver::info(int ordinal) const {
  const CUdevice device = handle(ordinal);
  std::array<char, 256> name{};
  check(cuDeviceGetName(name.data(), static_cast<int>(name.size()) - 1, device), "reading the GPU's name");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(cuDeviceGetAttribute(&value, which, device), "reading the GPU's properties");
    return value;
  };
  GpuInfo gpu{name.data(), attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
              attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
              attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)};
  // Only Rubin has the mode. Without it, a program that needs it falls back on its family's build.
  if (int oversized = 0;
      gpu.major == 10 && gpu.minor == 7 &&
      cuDeviceGetAttribute(&oversized, kMaxOversizedSharedMemory, device) == CUDA_SUCCESS) {
    gpu.shared_bytes = std::max(gpu.shared_bytes, oversized);
  }
  return gpu;
}

ContextScope::ContextScope(const Driver& driver, CUcontext context) : driver_(driver) {
  if (driver_.current_context() == context) return;
  driver_.check(driver_.cuCtxPushCurrent(context), "entering the device's context");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver_.cuCtxPopCurrent(&popped);
}

CaptureExemption::CaptureExemption(const Driver& driver) : driver_(driver) {
  driver_.check(driver_.cuThreadExchangeStreamCaptureMode(&mode_), "relaxing the capture mode");
}

CaptureExemption::~CaptureExemption() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

}  // namespace ingot
