#include "runtime/comm/region.h"

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <list>
#include <map>
#include <mutex>
#include <random>

#include "runtime/base/error.h"
#include "runtime/base/files.h"

namespace ingot::comm {
namespace {

namespace protocol = kernels::allreduce_fusion;

// CUDA IPC cannot open a handle in the process that made it, and ranks of one process need not share a
// runtime.
class RegionsOfProcess {
 public:
  static RegionsOfProcess& instance() {
    // Never destroyed, since a communicator may be static too.
    static auto* const regions = new RegionsOfProcess;
    return *regions;
  }

  void add(const std::shared_ptr<Region>& region) {
    const std::lock_guard lock(mutex_);
    std::erase_if(regions_, [](const auto& entry) { return entry.second.expired(); });
    regions_[region->ticket().id] = region;
  }

  std::shared_ptr<Region> find(std::uint64_t id) {
    const std::lock_guard lock(mutex_);
    const auto found = regions_.find(id);
    return found != regions_.end() ? found->second.lock() : nullptr;
  }

  void retire(std::unique_ptr<Region> region, double patience_seconds) {
    if (!region->lessor().reclaim(patience_seconds)) {
      const std::lock_guard lock(mutex_);
      retired_.push_back(std::move(region));
    }
    free_unmapped();
  }

  void free_unmapped() {
    // Freeing waits for the GPU, so it comes after unlocking.
    std::list<std::unique_ptr<Region>> unmapped;
    const std::lock_guard lock(mutex_);
    for (auto next = retired_.begin(); next != retired_.end();) {
      if (const auto each = next++; (*each)->lessor().reclaim(0))
        unmapped.splice(unmapped.end(), retired_, each);
    }
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::weak_ptr<Region>> regions_;
  std::list<std::unique_ptr<Region>> retired_;
};

// Containers of one host share its boot ID, but not its name.
void identify_host(std::array<char, 40>& host) {
  try {
    read_file("/proc/sys/kernel/random/boot_id").copy(host.data(), host.size());
  } catch (const Error&) {
    ::gethostname(host.data(), host.size());
  }
}

}  // namespace

kernels::u32 mailbox_vectors(std::int64_t message_vectors, int world) {
  const auto pieces = kernels::ceil_div<std::int64_t>(message_vectors, protocol::kPieceVectors);
  const std::int64_t oneshot = pieces * world;
  const std::int64_t twoshot = kernels::ceil_div<std::int64_t>(pieces, world) * world + pieces;
  return world == 1 ? 0 : static_cast<kernels::u32>(std::max(oneshot, twoshot) * protocol::kPieceVectors);
}

Region::Region(const SharedDevice& device, kernels::u32 mailbox_vectors, std::uint64_t id)
    : device_(device), lessor_(id), ticket_{.id = id, .lease = lessor_.name()} {
  const Driver& driver = device->driver();
  const std::size_t mailbox_bytes = std::size_t{2} * mailbox_vectors * protocol::kVectorBytes;
  memory_ = allocate(device, sizeof(protocol::Control) + mailbox_bytes);
  const SetUpStream stream(driver);
  stream.fill(control(), 0, sizeof(protocol::Control));
  stream.fill(&control()->tickets, protocol::kFirstTicket, sizeof(protocol::kFirstTicket));
  stream.fill(control() + 1, protocol::kEmptyWord, mailbox_bytes);
  stream.synchronize();
  identify_host(ticket_.host);
  driver.check(INGOT_SETUP_CALL(driver, cuDeviceGetPCIBusId, ticket_.gpu.data(),
                                static_cast<int>(ticket_.gpu.size()), driver.handle(device->ordinal())),
               "reading the GPU's PCI address");
  ticket_.export_result = INGOT_SETUP_CALL(driver, cuIpcGetMemHandle, &ticket_.handle, address_of(control()));
}

std::shared_ptr<Region> Region::create(const SharedDevice& device, kernels::u32 mailbox_vectors,
                                       double patience_seconds) {
  RegionsOfProcess& regions = RegionsOfProcess::instance();
  regions.free_unmapped();
  std::random_device random;
  std::shared_ptr<Region> region(
      new Region(device, mailbox_vectors, std::uint64_t{random()} << 32 | random()),
      [patience_seconds](Region* last) {
        RegionsOfProcess::instance().retire(std::unique_ptr<Region>(last), patience_seconds);
      });
  regions.add(region);
  return region;
}

std::shared_ptr<Region> Region::find(const RegionTicket& ticket) {
  return RegionsOfProcess::instance().find(ticket.id);
}

}  // namespace ingot::comm
