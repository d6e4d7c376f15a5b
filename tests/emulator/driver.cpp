// The functions of the Driver API that make kernels run. The fake driver, which this library links, has the
// rest: devices, contexts and their properties. A fault is the error of the next wait, and its text is that
// error's.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#include <malloc.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/emulator/streams.h"
#include "tests/emulator/tensor_map.h"
#include "tests/support/fake_driver.h"

namespace ingot::emulator {
namespace {

struct Module {
  std::string ptx;
  std::shared_ptr<const Program> program{};
  u32 shared_limit = 48 << 10;
  u32 oversized_limit = 0;
};

using Event = std::function<bool()>;

thread_local std::string last_fault;

// Never destroyed, since memory may be freed at exit.
Streams& device() {
  static Streams& streams = *[] {
    // Or each block's registers are fresh pages, which takes longer than running it.
    ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
    ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
    ::mallopt(M_ARENA_MAX, 1);
    const char* const seed = std::getenv("INGOT_EMULATOR_SEED");
    return new Streams(seed != nullptr ? static_cast<u32>(std::strtoul(seed, nullptr, 10)) : 1);
  }();
  return streams;
}

// Under the device's lock.
template <class Body>
CUresult call(Body body, CUresult if_fault = CUDA_ERROR_INVALID_VALUE) {
  Streams& streams = device();
  Lock lock(streams.mutex);
  try {
    body(streams, lock);
    return CUDA_SUCCESS;
  } catch (const Fault& fault) {
    last_fault = fault.what();
    return if_fault;
  }
}

CUresult synchronize(std::optional<Streams::Handle> stream) {
  const auto wait = [&](Streams& streams, Lock& lock) {
    if (stream && streams.capture(*stream)) fail("the stream is being captured");
    streams.wait(lock, stream);
    if (!streams.fault.empty()) throw Fault(std::exchange(streams.fault, {}));
  };
  return call(wait, CUDA_ERROR_LAUNCH_FAILED);
}

// `step` gets the device's memory, once all that is now in the stream has ended.
template <class Step>
CUresult enqueue_step(CUstream stream, Step step) {
  return call([&](Streams& streams, Lock&) {
    streams.enqueue(stream, [step = std::move(step), &memory = streams.machine.memory] {
      step(memory);
      return true;
    });
  });
}

template <class T>
CUresult fill_memory(CUdeviceptr address, T value, std::size_t count, CUstream stream) {
  return enqueue_step(stream, [=](const GlobalMemory& memory) {
    if (count != 0) std::fill_n(reinterpret_cast<T*>(memory.at(address, count * sizeof(T))), count, value);
  });
}

// The driver's handles are pointers to types that it never defines.
template <class Handle, class T>
CUresult create(Handle* handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(std::move(value)));
  return CUDA_SUCCESS;
}

template <class T, class Handle>
T& object(Handle handle) {
  return *reinterpret_cast<T*>(handle);
}

template <class T, class Handle>
CUresult destroy(Handle handle) {
  delete &object<T>(handle);
  return CUDA_SUCCESS;
}

u32 device_attribute(CUdevice_attribute attribute) {
  int value = 0;
  cuDeviceGetAttribute(&value, attribute, 0);
  return static_cast<u32>(value);
}

Launch launch_of(const CUlaunchConfig& config, const Module& module, void** params) {
  const Program& program = *module.program;
  Launch launch{.program = module.program,
                .blocks = {config.gridDimX, config.gridDimY, config.gridDimZ},
                .threads = {config.blockDimX, config.blockDimY, config.blockDimZ},
                .shared_bytes = config.sharedMemBytes,
                .sms = device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                .params = std::vector<u8>(program.param_bytes)};
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) launch.cluster = attribute.value.clusterDim.x;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) launch.dependent = true;
  }
  if (volume(launch.blocks) == 0 || launch.blocks[0] % launch.cluster != 0 || launch.cluster > 8 ||
      std::max(launch.blocks[1], launch.blocks[2]) > 65535 || volume(launch.threads) == 0 ||
      volume(launch.threads) > program.max_threads ||
      launch.shared_bytes > (test::allows_oversized(config) ? module.oversized_limit : module.shared_limit)) {
    fail("%s cannot be launched in that shape", program.name.c_str());
  }
  for (const Program::Param& param : program.params)
    std::memcpy(&launch.params[param.offset], *params++, param.bytes);
  return launch;
}

}  // namespace
}  // namespace ingot::emulator

using namespace ingot::emulator;

void emulator_take_counts(Counts* counts) {
  call([&](Streams& streams, Lock&) { *counts = std::exchange(streams.machine.counts, {}); });
}

bool emulator_has_run(const char* kernel) {
  const Lock lock(device().mutex);
  return device().kernels_run.contains(kernel);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuGetErrorName(CUresult /*error*/, const char** text) {
  *text = "the emulator found a fault";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = last_fault.c_str();
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return create(module, Module{static_cast<const char*>(image)});
}
CUresult cuModuleUnload(CUmodule module) { return destroy<Module>(module); }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = reinterpret_cast<CUfunction>(module);
  auto& loaded = object<Module>(module);
  return call([&](Streams&, Lock&) { loaded.program = std::make_shared<Program>(loaded.ptx, name); },
              CUDA_ERROR_INVALID_PTX);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  using namespace ingot::test;
  return call([&](Streams&, Lock&) {
    auto& module = object<Module>(function);
    const u32 static_bytes = module.program->dynamic_shared_start - kReservedSharedBytes;
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      const auto bytes = static_cast<u32>(value);
      if (static_bytes + bytes > device_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN))
        fail("a block cannot have %u bytes of dynamic shared memory", bytes);
      module.shared_limit = bytes;
    } else if (static_cast<int>(attribute) == kFunctionModeAttribute && value == kOversizedMode) {
      const u32 limit = device_attribute(static_cast<CUdevice_attribute>(kOversizedLimitAttribute));
      if (limit == 0) fail("the device has no oversized shared memory");
      module.oversized_limit = limit - static_bytes;
    }
  });
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function, const CUlaunchConfig* config) {
  const u32 blocks = device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
                     object<Module>(function).program->blocks_per_sm;
  *clusters = static_cast<int>(blocks / config->gridDimX);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** params,
                          void** /*extra*/) {
  return call([&](Streams& streams, Lock&) {
    streams.enqueue(config->hStream, launch_of(*config, object<Module>(function), params));
  });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* encoded, CUtensorMapDataType type, cuuint32_t rank, void* base,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill fill) {
  return call([&](Streams&, Lock&) {
    constexpr std::array<u64, 10> kElementBytes = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    TensorMap map{.base = reinterpret_cast<u64>(base), .rank = rank, .swizzle_bytes = 16U << swizzle};
    if (type >= kElementBytes.size() || rank == 0 || rank > map.sizes.size() ||
        swizzle > CU_TENSOR_MAP_SWIZZLE_128B || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
        fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE || std::count(steps, steps + rank, 1) != rank) {
      fail("that kind of tensor map is not supported");
    }
    for (u32 axis = 0; axis < rank; ++axis) {
      map.sizes[axis] = static_cast<u32>(sizes[axis]);
      map.strides[axis] = axis == 0 ? kElementBytes[type] : strides[axis - 1];
      map.box[axis] = box[axis];
    }
    map.check();
    *encoded = std::bit_cast<CUtensorMap>(map);
  });
}

CUresult cuMemHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return call([&](Streams& streams, Lock&) { *pointer = streams.machine.memory.allocate(bytes); },
              CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return call(
      [&](Streams& streams, Lock&) {
        *address = reinterpret_cast<CUdeviceptr>(streams.machine.memory.allocate(bytes));
      },
      CUDA_ERROR_OUT_OF_MEMORY);
}

// It waits for all kernels, as the real one may.
CUresult cuMemFree(CUdeviceptr address) {
  return call([&](Streams& streams, Lock& lock) {
    streams.wait(lock, {});
    streams.machine.memory.free(address);
  });
}

CUresult cuMemFreeHost(void* pointer) { return cuMemFree(reinterpret_cast<CUdeviceptr>(pointer)); }
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return cuMemFree(address); }

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  *handle = {};
  return call([&](Streams& streams, Lock&) {
    streams.machine.memory.share(address).copy(handle->reserved, sizeof(handle->reserved) - 1);
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned /*flags*/) {
  return call([&](Streams& streams, Lock&) {
    *address = reinterpret_cast<CUdeviceptr>(streams.machine.memory.attach(handle.reserved));
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  return enqueue_step(
      stream, [to, staged = std::string(static_cast<const char*>(from), bytes)](const GlobalMemory& memory) {
        std::memcpy(memory.at(to, staged.size()), staged.data(), staged.size());
      });
}

// It waits, as the real one does for pageable memory.
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  enqueue_step(stream, [=](const GlobalMemory& memory) { std::memcpy(to, memory.at(from, bytes), bytes); });
  return synchronize(stream);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, std::size_t bytes) {
  return cuMemcpyDtoHAsync(to, from, bytes, nullptr);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return enqueue_step(stream, [=](const GlobalMemory& memory) {
    std::memmove(memory.at(to, bytes), memory.at(from, bytes), bytes);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char byte, std::size_t count, CUstream stream) {
  return fill_memory(address, byte, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned word, std::size_t count, CUstream stream) {
  return fill_memory(address, word, count, stream);
}

// A stream outlives its handle, so the handle is never used again.
CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) { return create(stream, char{}); }
CUresult cuStreamSynchronize(CUstream stream) { return synchronize(stream); }
CUresult cuCtxSynchronize() { return synchronize({}); }

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return create(event, Event([] { return true; }));
}
CUresult cuEventDestroy(CUevent event) { return destroy<Event>(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call([&](Streams& streams, Lock&) { object<Event>(event) = streams.mark(stream); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return call([&](Streams& streams, Lock&) { streams.enqueue(stream, object<Event>(event)); });
}

CUresult cuEventElapsedTime(float* /*milliseconds*/, CUevent /*start*/, CUevent /*end*/) {
  return call([](Streams&, Lock&) { fail("an emulated kernel has no time"); }, CUDA_ERROR_NOT_SUPPORTED);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return call([&](Streams& streams, Lock&) { streams.capture(stream).emplace(); });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return call([&](Streams& streams, Lock&) {
    *status = streams.capture(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call(
      [&](Streams& streams, Lock&) { create(graph, std::exchange(streams.capture(stream), {}).value()); });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  return create(executable, object<Graph>(graph));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return call([&](Streams& streams, Lock&) {
    for (const Command& command : object<Graph>(executable)) streams.enqueue(stream, command);
  });
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy<Graph>(graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy<Graph>(executable); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
