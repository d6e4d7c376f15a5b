#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>

#include "tests/support/fake_driver.h"

struct CUctx_st {
  int device;
  int green_sms = 0;
};

struct CUfunc_st {
  int device;
  int compiled_for;
  std::string name;
  unsigned shared_limit = 48 * 1024;
  unsigned oversized_limit = 0;
  int carve_out = -1;
};

struct CUmod_st {
  CUfunc_st function;
};

namespace ingot::test {
namespace {

std::array<CUctx_st, 8> contexts = {{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}};
// It is also the handle of its green context, and of any stream made in that.
CUctx_st other_context{0};

// Plain arrays, so that a thread's first call allocates nothing.
thread_local std::array<CUcontext, 8> context_stack{};
thread_local std::size_t context_depth = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
thread_local FakeLaunch last_launch;

std::unique_ptr<FakeDriver> fresh_state() {
  auto state = std::make_unique<FakeDriver>();
  if (const char* capability = std::getenv("INGOT_FAKE_GPU")) {
    char* point = nullptr;
    state->gpus[0].major = static_cast<int>(std::strtol(capability, &point, 10));
    state->gpus[0].minor = point[1] - '0';
    state->gpus[0].name = "Imagined GPU";
  }
  if (const char* sms = std::getenv("INGOT_FAKE_SMS")) {
    state->gpus[0].sm_count = static_cast<int>(std::strtol(sms, nullptr, 10));
  }
  if (std::getenv("INGOT_FAKE_NO_LAUNCH") != nullptr)
    state->launch_result = CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  if (const char* version = std::getenv("INGOT_FAKE_CUDA")) {
    state->version = static_cast<int>(std::strtol(version, nullptr, 10));
  }
  return state;
}

std::unique_ptr<FakeDriver> state = fresh_state();

// A dry run takes all of a GPU's memory, and nothing computes with it, so only the start of a range is kept.
const bool kDryRun = std::getenv("INGOT_DRY_RUN") != nullptr;
std::size_t kept(std::size_t bytes) { return kDryRun ? std::min<std::size_t>(bytes, 1 << 20) : bytes; }

CUcontext current() { return context_stack[context_depth]; }
bool in_context_of(int device) { return current() != nullptr && current()->device == device; }
const FakeGpu& gpu(int device) { return state->gpus.at(static_cast<std::size_t>(device)); }

template <class T, class Value>
CUresult give(T* out, Value value) {
  *out = value;
  return CUDA_SUCCESS;
}

// CUDA IPC shares only the first page of an allocation, which is all that the host touches.
class ExportedPages {
 public:
  static constexpr std::size_t kBytes = 4096;

  // Gives a path that other processes can open.
  std::string add(void* page) {
    const int file = ::memfd_create("fake device memory", MFD_CLOEXEC);
    if (::write(file, page, kBytes) < 0 || map(page, MAP_SHARED | MAP_FIXED, file) != page) std::abort();
    const std::lock_guard lock(mutex_);
    files_[page] = file;
    return "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(file);
  }

  void remove(void* page) {
    const std::lock_guard lock(mutex_);
    if (const auto entry = files_.extract(page)) {
      map(page, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
      ::close(entry.mapped());
    }
  }

  static void* map(void* at, int flags, int file) {
    return ::mmap(at, kBytes, PROT_READ | PROT_WRITE, flags, file, 0);
  }

 private:
  std::mutex mutex_;
  std::map<void*, int> files_;
};

// Never destroyed, since memory may be freed at exit.
ExportedPages& exported_pages = *new ExportedPages;

int architecture_of(const void* cubin) {
  Elf64_Ehdr header{};
  std::memcpy(&header, cubin, sizeof(header));
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return 0;
  return static_cast<int>(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xFF);
}

}  // namespace

FakeDriver& reset_fake_driver() { return *(state = fresh_state()); }

CUcontext fake_context(int green_sms) {
  other_context.green_sms = green_sms;
  return &other_context;
}

const FakeLaunch& last_fake_launch() { return last_launch; }

}  // namespace ingot::test

using namespace ingot::test;

const FakeLaunch* fake_last_launch() { return &last_launch; }
int fake_launch_count() { return state->launches; }
int fake_live_objects() { return state->live_modules + state->live_allocations; }
void fake_keep_params(std::size_t bytes) { state->params_bytes = bytes; }
void fake_add_gpu() { state->gpus.emplace_back(); }
int* fake_major() { return &state->gpus[0].major; }
int* fake_minor() { return &state->gpus[0].minor; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuDriverGetVersion(int* version) { return give(version, state->version); }
CUresult cuInit(unsigned /*flags*/) { return state->init_result; }
CUresult cuGetErrorName(CUresult /*error*/, const char** text) { return give(text, "CUDA_ERROR_FAKE"); }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  return give(text, "as the test arranged");
}
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetCount(int* count) { return give(count, static_cast<int>(state->gpus.size())); }

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  name[gpu(device).name.copy(name, static_cast<std::size_t>(size - 1))] = '\0';
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (static_cast<int>(attribute) == kOversizedLimitAttribute && gpu(device).major == 10 &&
      gpu(device).minor == 7)
    return give(value, gpu(device).oversized_shared_bytes);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, gpu(device).major);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, gpu(device).minor);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, gpu(device).sm_count);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, gpu(device).shared_bytes);
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return give(value, 2'000'000);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ++state->retained_contexts;
  return give(context, &contexts.at(static_cast<std::size_t>(device)));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  --state->retained_contexts;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current()); }

CUresult cuCtxGetDevice(CUdevice* device) {
  return current() != nullptr ? give(device, current()->device) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPushCurrent(CUcontext context) { return give(&context_stack.at(++context_depth), context); }
CUresult cuCtxPopCurrent(CUcontext* context) { return give(context, context_stack.at(context_depth--)); }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (state->capturing && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
    state->capture_invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  if (const CUresult result = state->on_load ? state->on_load() : CUDA_SUCCESS; result != CUDA_SUCCESS) {
    return result;
  }
  const int compiled_for = architecture_of(image);
  if (compiled_for / 10 != gpu(current()->device).major) std::abort();  // it must never get this far
  ++state->live_modules;
  return give(module, new CUmod_st{{current()->device, compiled_for, {}}});
}

CUresult cuModuleUnload(CUmodule module) {
  if (!in_context_of(module->function.device)) return CUDA_ERROR_INVALID_CONTEXT;
  --state->live_modules;
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  module->function.name = name;
  return give(function, &module->function);
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction /*function*/) {
  return give(value, attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? state->max_threads
                                                                          : 65536 / state->max_threads);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
    return value > 100 ? CUDA_ERROR_INVALID_VALUE : give(&function->carve_out, value);
  if (static_cast<int>(attribute) == kFunctionModeAttribute) {
    int limit = 0;
    const CUresult result = cuDeviceGetAttribute(
        &limit, static_cast<CUdevice_attribute>(kOversizedLimitAttribute), function->device);
    if (value == kOversizedMode) function->oversized_limit = static_cast<unsigned>(limit);
    return result;
  }
  if (value > gpu(function->device).shared_bytes) return CUDA_ERROR_INVALID_VALUE;
  return give(&function->shared_limit, static_cast<unsigned>(value));
}

// As if the SMs came in groups of 22, and a smaller one.
CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function, const CUlaunchConfig* config) {
  const int sms = gpu(function->device).sm_count;
  const auto size = static_cast<int>(config->gridDimX);
  return give(clusters, sms / 22 * (22 / size) + sms % 22 / size);
}

// Leaves the base, the sizes, the strides and the box in the map's words, in that order.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType /*type*/, cuuint32_t /*rank*/,
                                void* base, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* /*steps*/,
                                CUtensorMapInterleave /*interleave*/, CUtensorMapSwizzle /*swizzle*/,
                                CUtensorMapL2promotion /*promotion*/, CUtensorMapFloatOOBfill /*fill*/) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  ++state->encoded_maps;
  *map = {{reinterpret_cast<cuuint64_t>(base), sizes[0], sizes[1], sizes[2], strides[0], strides[1], box[0],
           box[1], box[2]}};
  if (state->sets_bit_85) map->opaque[1] |= 1U << 21;
  return CUDA_SUCCESS;
}

// Device memory is the host's, so that a test can read it.
CUresult cuMemHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (state->capturing && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) state->capture_invalidated = true;
  ++state->live_allocations;
  return give(pointer, std::aligned_alloc(4096, (bytes + 4095) / 4096 * 4096));
}

CUresult cuMemFreeHost(void* pointer) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  --state->live_allocations;
  exported_pages.remove(pointer);
  std::free(pointer);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  if (bytes > std::size_t{1} << 30 && !kDryRun) return CUDA_ERROR_OUT_OF_MEMORY;
  void* pointer = nullptr;
  const CUresult result = cuMemHostAlloc(&pointer, bytes, 0);
  if (result == CUDA_SUCCESS && kDryRun) std::memset(pointer, 0, kept(bytes));
  *address = reinterpret_cast<CUdeviceptr>(pointer);
  return result;
}

// NOLINTBEGIN(performance-no-int-to-ptr)
CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeHost(reinterpret_cast<void*>(address)); }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream /*stream*/) {
  std::memcpy(reinterpret_cast<void*>(to), from, kept(bytes));
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  std::memcpy(to, reinterpret_cast<void*>(from), kept(bytes));
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return cuMemcpyDtoH(to, from, bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return cuMemcpyDtoH(reinterpret_cast<void*>(to), from, bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char byte, std::size_t count, CUstream /*stream*/) {
  std::memset(reinterpret_cast<void*>(address), byte, kept(count));
  return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned word, std::size_t count, CUstream /*stream*/) {
  std::fill_n(reinterpret_cast<unsigned*>(address), kept(count), word);
  return CUDA_SUCCESS;
}
// NOLINTEND(performance-no-int-to-ptr)

CUresult cuStreamIsCapturing(CUstream /*stream*/, CUstreamCaptureStatus* status) {
  return give(status, state->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* green) {
  if (stream == nullptr && current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const void* const owner = stream == nullptr ? static_cast<void*>(current()) : stream;
  const bool is_green = owner == &other_context && other_context.green_sms != 0;
  return give(green, is_green ? reinterpret_cast<CUgreenCtx>(&other_context) : nullptr);
}

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType /*type*/) {
  return give(&resource->sm.smCount, static_cast<unsigned>(gpu(device).sm_count));
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* part, unsigned* /*parts*/, const CUdevResource* /*all*/,
                                     CUdevResource* /*rest*/, unsigned /*flags*/, unsigned sms) {
  return give(&part->sm.smCount, sms);
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* description, CUdevResource* part, unsigned /*parts*/) {
  return give(description, reinterpret_cast<CUdevResourceDesc>(part));
}

CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc description, CUdevice /*device*/,
                          unsigned /*flags*/) {
  const auto sms = static_cast<int>(reinterpret_cast<CUdevResource*>(description)->sm.smCount);
  return give(green, reinterpret_cast<CUgreenCtx>(fake_context(sms)));
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  return give(context, reinterpret_cast<CUcontext>(green));
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned /*flags*/, int /*priority*/) {
  return give(stream, reinterpret_cast<CUstream>(green));
}

CUresult cuGreenCtxDestroy(CUgreenCtx /*green*/) { return CUDA_SUCCESS; }

CUresult cuGreenCtxGetDevResource(CUgreenCtx green, CUdevResource* resource, CUdevResourceType /*type*/) {
  return give(&resource->sm.smCount, static_cast<unsigned>(reinterpret_cast<CUcontext>(green)->green_sms));
}

// Events and graphs hold nothing.
CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) { return give(event, nullptr); }
CUresult cuEventDestroy(CUevent /*event*/) { return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent /*event*/, CUstream /*stream*/) { return CUDA_SUCCESS; }
CUresult cuEventElapsedTime(float* milliseconds, CUevent /*start*/, CUevent /*end*/) {
  return give(milliseconds, 0.01F);
}
CUresult cuStreamWaitEvent(CUstream /*stream*/, CUevent /*event*/, unsigned /*flags*/) {
  return CUDA_SUCCESS;
}
CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph /*graph*/, unsigned long long /*flags*/) {
  return give(executable, nullptr);
}
CUresult cuGraphDestroy(CUgraph /*graph*/) { return CUDA_SUCCESS; }
CUresult cuGraphUpload(CUgraphExec /*executable*/, CUstream /*stream*/) { return CUDA_SUCCESS; }
CUresult cuGraphLaunch(CUgraphExec /*executable*/, CUstream /*stream*/) { return CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec /*executable*/) { return CUDA_SUCCESS; }

CUresult cuStreamBeginCapture(CUstream /*stream*/, CUstreamCaptureMode /*mode*/) {
  state->capturing = true;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream /*stream*/, CUgraph* graph) {
  state->capturing = false;
  return state->capture_invalidated.exchange(false) ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                                                    : give(graph, nullptr);
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) { return give(stream, nullptr); }
CUresult cuStreamDestroy(CUstream /*stream*/) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() {
  ++state->synchronisations;
  return CUDA_SUCCESS;
}
CUresult cuStreamSynchronize(CUstream /*stream*/) { return cuCtxSynchronize(); }
CUresult cuCtxEnablePeerAccess(CUcontext /*peer*/, unsigned /*flags*/) { return state->peer_access_result; }

CUresult cuDeviceGetPCIBusId(char* address, int size, CUdevice device) {
  address[std::to_string(device).copy(address, static_cast<std::size_t>(size - 1))] = '\0';
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetByPCIBusId(CUdevice* device, const char* address) {
  return give(device, address[0] - '0');
}

CUresult cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute attribute, CUdevice from, CUdevice to) {
  if (from == to) return CUDA_ERROR_INVALID_DEVICE;
  return give(value, attribute != CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED || state->native_atomics);
}

// NOLINTBEGIN(performance-no-int-to-ptr)
CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  *handle = {};
  exported_pages.add(reinterpret_cast<void*>(address)).copy(handle->reserved, sizeof(handle->reserved) - 1);
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned /*flags*/) {
  const int file = ::open(handle.reserved, O_RDWR | O_CLOEXEC);
  if (file < 0) return CUDA_ERROR_INVALID_HANDLE;
  void* const page = ExportedPages::map(nullptr, state->loses_ipc_stores ? MAP_PRIVATE : MAP_SHARED, file);
  ::close(file);
  return give(address, reinterpret_cast<CUdeviceptr>(page));
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  ::munmap(reinterpret_cast<void*>(address), ExportedPages::kBytes);
  return CUDA_SUCCESS;
}
// NOLINTEND(performance-no-int-to-ptr)

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** params,
                          void** /*extra*/) {
  if (!in_context_of(function->device)) return CUDA_ERROR_INVALID_HANDLE;
  if (config->gridDimX == 0 ||
      config->sharedMemBytes >
          (allows_oversized(*config) ? function->oversized_limit : function->shared_limit)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (state->launch_result != CUDA_SUCCESS) return state->launch_result;
  last_launch = {function->device, function->compiled_for, function->name.c_str(), config->gridDimX,
                 config->blockDimX};
  last_launch.stream = config->hStream;
  last_launch.state = *static_cast<const ingot::kernels::LaunchState*>(params[1]);
  last_launch.context = current();
  state->last_carve_out = function->carve_out;
  last_launch.blocks_y = config->gridDimY;
  last_launch.blocks_z = config->gridDimZ;
  if (std::string_view(last_launch.kernel).find(state->params_of) != std::string_view::npos)
    std::memcpy(last_launch.params.data(), params[0], state->params_bytes);
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const CUlaunchAttribute& attribute = config->attrs[i];
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      last_launch.cluster = attribute.value.clusterDim.x;
    }
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) last_launch.pdl = true;
  }
  if (last_launch.blocks % last_launch.cluster != 0) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  ++state->launches;
  if (state->on_launch) state->on_launch(last_launch);
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
