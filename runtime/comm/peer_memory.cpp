#include "runtime/comm/peer_memory.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace ingot::comm {
namespace {

using kernels::allreduce_fusion::Control;

constexpr kernels::u32 kGreeting = 0x600DCA11;

// PTX promises the protocol's atomicity and ordering at system scope only over a link with native atomics.
void check_link(const Device& device, const RegionTicket& ticket) {
  const Driver& driver = device.driver();
  CUdevice other = 0;
  // A GPU that is hidden from this process cannot be asked about, which leaves it to the greetings.
  if (INGOT_SETUP_CALL(driver, cuDeviceGetByPCIBusId, &other, ticket.gpu.data()) != CUDA_SUCCESS) return;
  const auto require = [&](CUdevice_P2PAttribute attribute, std::string_view name) {
    int supported = 0;
    driver.check(INGOT_SETUP_CALL(driver, cuDeviceGetP2PAttribute, &supported, attribute,
                                  driver.handle(device.ordinal()), other),
                 "querying the link between their GPUs");
    if (supported == 0) fail(ErrorCode::peer_failed, "the link between their GPUs has no {}", name);
  };
  require(CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, "peer access");
  require(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, "native atomics");
}

}  // namespace

void PeerMemory::reach(const SharedDevice& device, const RegionTicket& ticket) {
  const Driver& driver = device->driver();
  if (ticket.host != own_->ticket().host) fail(ErrorCode::peer_failed, "it is on another host");
  if (ticket.gpu != own_->ticket().gpu) check_link(*device, ticket);
  if (const std::shared_ptr<Region> region = Region::find(ticket)) {
    if (region->device().context() != device->context()) {
      const CUresult result = INGOT_SETUP_CALL(driver, cuCtxEnablePeerAccess, region->device().context(), 0);
      if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) driver.check(result, "enabling peer access");
    }
    controls_.push_back(of_this_process_.emplace_back(region)->control());
    return;
  }
  driver.check(ticket.export_result, "exporting a CUDA IPC handle");
  of_other_processes_.push_back(map_from_process(device, ticket.handle, ticket.lease));
  controls_.push_back(static_cast<Control*>(of_other_processes_.back().get()));
}

void PeerMemory::greet_as(std::size_t rank) const {
  const SetUpStream stream(own_->device().driver());
  for (Control* control : controls_) stream.fill(&control->greetings[rank], kGreeting, sizeof(kGreeting));
  stream.synchronize();
}

std::size_t PeerMemory::first_unheard() const {
  std::vector<kernels::u32> heard(size());
  const SetUpStream stream(own_->device().driver());
  stream.copy_to_host(heard.data(), own_->control()->greetings, size() * sizeof(kGreeting));
  stream.synchronize();
  const auto unheard = std::ranges::find_if(heard, [](kernels::u32 word) { return word != kGreeting; });
  return static_cast<std::size_t>(unheard - heard.begin());
}

}  // namespace ingot::comm
