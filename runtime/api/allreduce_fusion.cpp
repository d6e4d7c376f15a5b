#include "runtime/ops/allreduce_fusion/features.h"
#include "runtime/ops/allreduce_fusion/operator.h"

namespace ingot {

Communicator::Communicator(Runtime& runtime, const CommunicatorOptions& options) {
  Engine& engine = engine_of(runtime);
  group_ = std::make_shared<comm::Group>(
      engine, engine.registry().defined_by(ops::allreduce_fusion::kDefinition), options);
}

const std::shared_ptr<comm::Group>& group_of(const Communicator& communicator) {
  if (!communicator.group_) refuse("communicator", "has been moved from");
  return communicator.group_;
}

int Communicator::rank() const { return static_cast<int>(group_of(*this)->link().rank); }
int Communicator::world() const { return static_cast<int>(group_of(*this)->link().world); }
int Communicator::device() const { return group_of(*this)->ordinal(); }
std::string_view Communicator::why_no_peer_memory() const { return group_of(*this)->why_no_peer_memory(); }
void Communicator::check() const { group_of(*this)->check(); }
void Communicator::detach_nccl() const { group_of(*this)->detach_nccl(); }

std::int64_t allreduce_scale_bytes(const AllreduceFusionArgs& args) {
  ops::check_values(args);
  return ops::allreduce_fusion::checked_scale_bytes(args);
}

void allreduce_fusion(const Communicator& communicator, const AllreduceFusionArgs& args,
                      const Launch& launch) {
  launch_once(ops::allreduce_fusion::Call(group_of(communicator), args, launch), launch);
}

PreparedAllreduceFusion prepare_allreduce_fusion(const Communicator& communicator,
                                                 const AllreduceFusionArgs& args, const Launch& launch) {
  using ops::allreduce_fusion::Call;
  const Call call(group_of(communicator), args, launch, Nulls::allowed);
  return PreparedAllreduceFusion(
      std::make_shared<PlanOf<Call>>(group_of(communicator)->engine(), call, launch));
}

}  // namespace ingot
