#include "runtime/engine/workspace_claim.h"

#include <pthread.h>

#include "runtime/base/error.h"

namespace ingot {
namespace {

// Never null, and different for each thread's default stream.
const void* identity_of(CUstream stream) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (stream == CU_STREAM_PER_THREAD) return reinterpret_cast<const void*>(::pthread_self());
  return stream != nullptr ? stream : CU_STREAM_LEGACY;
}

}  // namespace

WorkspaceClaim::Hold::Hold(WorkspaceClaim& claim, const Driver& driver, CUstream stream) : claim_(claim) {
  const void* const own = identity_of(stream);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (own != claim.streams_[0])
    driver.check(driver.cuStreamIsCapturing(stream, &capture), "reading the stream's state");
  std::atomic<const void*>& owner = claim.streams_[capture != CU_STREAM_CAPTURE_STATUS_NONE ? 1 : 0];
  if (const void* first = nullptr; !owner.compare_exchange_strong(first, own) && first != own)
    refuse("workspace", "must come with this launch, since the prepared one serves another stream");
  if (claim.held_.test_and_set(std::memory_order_acquire))
    refuse("workspace", "must come with this launch, since another thread is launching on the prepared one");
}

}  // namespace ingot
