#include "runtime/comm/memory.h"

#include <cstring>

#include "runtime/base/error.h"

namespace ingot::comm {
namespace {

template <class Release>
Memory owned(const SharedDevice& device, void* pointer, Release release) {
  return {pointer, [device, release](void* memory) {
            try {
              const ContextScope scope = device->enter();
              const CaptureExemption exemption(device->driver());
              release(device->driver(), memory);
            } catch (const Error&) {
              // At process exit the driver may have shut down first, and has then freed everything itself.
            }
          }};
}

void* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

Memory allocate(const SharedDevice& device, std::size_t bytes) {
  CUdeviceptr address = 0;
  device->driver().check(INGOT_SETUP_CALL(device->driver(), cuMemAlloc, &address, bytes),
                         fmt::format("allocating a workspace of {} bytes", bytes));
  return owned(device, pointer_to(address), [](const Driver& driver, void* memory) {
    INGOT_SETUP_CALL(driver, cuMemFree, address_of(memory));
  });
}

Memory allocate_on_host(const SharedDevice& device, std::size_t bytes) {
  void* pointer = nullptr;
  device->driver().check(
      INGOT_SETUP_CALL(device->driver(), cuMemHostAlloc, &pointer, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
      "allocating pinned host memory");
  std::memset(pointer, 0, bytes);
  return owned(device, pointer,
               [](const Driver& driver, void* memory) { INGOT_SETUP_CALL(driver, cuMemFreeHost, memory); });
}

Memory map_from_process(const SharedDevice& device, const CUipcMemHandle& handle, const LeaseName& lease) {
  const auto held = std::make_shared<Lease>(lease);
  CUdeviceptr address = 0;
  device->driver().check(INGOT_SETUP_CALL(device->driver(), cuIpcOpenMemHandle, &address, handle,
                                          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                         "opening a CUDA IPC handle");
  return owned(device, pointer_to(address), [held](const Driver& driver, void* memory) {
    // Freeing waits for running kernels, but this is not said to.
    INGOT_SYMBOL(driver.library, cuCtxSynchronize)();
    INGOT_SETUP_CALL(driver, cuIpcCloseMemHandle, address_of(memory));
  });
}

SetUpStream::SetUpStream(const Driver& driver) : driver_(driver) {
  CUstream stream = nullptr;
  driver.check(INGOT_SETUP_CALL(driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING),
               "creating a stream");
  stream_.reset(stream, INGOT_SYMBOL(driver.library, cuStreamDestroy));
}

void SetUpStream::fill(void* memory, unsigned word, std::size_t bytes) const {
  driver_.check(INGOT_SETUP_CALL(driver_, cuMemsetD32Async, address_of(memory), word, bytes / sizeof(word),
                                 stream_.get()),
                "writing to a workspace");
}

void SetUpStream::copy_to_host(void* to, const void* from, std::size_t bytes) const {
  driver_.check(INGOT_SETUP_CALL(driver_, cuMemcpyDtoHAsync, to, address_of(from), bytes, stream_.get()),
                "reading the workspace");
}

void SetUpStream::synchronize() const {
  driver_.check(INGOT_SETUP_CALL(driver_, cuStreamSynchronize, stream_.get()), "preparing the workspace");
}

}  // namespace ingot::comm
