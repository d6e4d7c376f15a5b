// The C API of the ranks that all-reduce together.
#include "runtime/api/c_boundary.h"

namespace ingot::c_api {

// It has no padding, in which a later field could lie.
static_assert(sizeof(ingot_communicator_options) == 88);

namespace {

CommunicatorOptions communicator_options_of(int device, const ingot_communicator_options* given) {
  const auto c = read_struct("options", given, kFirstCommunicatorOptionsSize);
  CommunicatorOptions options{.rank = c.rank,
                              .world = c.world,
                              .max_tokens = c.max_tokens,
                              .hidden = c.hidden,
                              .type = static_cast<InputType>(c.type),
                              .device = device,
                              .max_sms = c.max_sms,
                              .nccl_comm = c.nccl_comm,
                              .no_peer_memory = c.no_peer_memory != 0,
                              .no_preload = c.no_preload != 0};
  if (c.timeout_seconds != 0) options.timeout_seconds = c.timeout_seconds;
  if (c.all_gather == nullptr) return options;
  options.all_gather = [c](const void* mine, void* all, std::size_t bytes) {
    if (const int32_t result = c.all_gather(c.all_gather_context, mine, all, bytes)) {
      fail(ErrorCode::peer_failed, "the all-gather failed with {}", result);
    }
  };
  return options;
}

}  // namespace
}  // namespace ingot::c_api

using namespace ingot::c_api;

ingot_status ingot_communicator_create(ingot_runtime* runtime, int32_t device,
                                       const ingot_communicator_options* options,
                                       ingot_communicator** communicator) {
  return guarded([&] {
    ingot_communicator*& result = result_slot("communicator", communicator);
    result = new ingot_communicator{{runtime_of(runtime), communicator_options_of(device, options)}};
  });
}

void ingot_communicator_destroy(ingot_communicator* communicator) { delete communicator; }

ingot_status ingot_communicator_check(const ingot_communicator* communicator) {
  return guarded([&] { communicator_of(communicator).check(); });
}

ingot_status ingot_communicator_detach_nccl(const ingot_communicator* communicator) {
  return guarded([&] { communicator_of(communicator).detach_nccl(); });
}

const char* ingot_communicator_why_no_peer_memory(const ingot_communicator* communicator) {
  return communicator != nullptr ? communicator->communicator.why_no_peer_memory().data() : "";
}
