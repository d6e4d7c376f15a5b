#include "runtime/ops/allreduce_fusion/operator.h"

#include <algorithm>

#include "runtime/comm/signature.h"
#include "runtime/ops/allreduce_fusion/features.h"

namespace ingot::ops::allreduce_fusion {
namespace {

using kernels::allreduce_fusion::kPieceVectors;

// Whether a call waits for other ranks in a kernel of its own.
bool meets_peers(const comm::Group& group) {
  return group.link().world > 1 && group.why_no_peer_memory().empty();
}

Transport transport_of(const comm::Group& group, AllreduceAlgorithm algorithm, const Launch& launch) {
  if (!group.why_no_peer_memory().empty()) return Transport::nccl;
  // NCCL's order of summing changes with the size of the message.
  const bool asked = algorithm == AllreduceAlgorithm::nccl || launch.program.starts_with("nccl");
  return !group.why_no_nccl().empty() || (group.batch_invariant() && !asked) ? Transport::peer
                                                                             : Transport::both;
}

// Ranks that meet keep the grid that they agreed on, whatever green context one of them is in.
int sms_of(const comm::Group& group, const Launch& launch) {
  const int limit = meets_peers(group) ? launch.max_sms : group.device().sm_limit(launch);
  return limit > 0 ? std::min(limit, group.sms()) : group.sms();
}

FeatureValues features_of(const comm::Group& group, const AllreduceFusionArgs& args, const Launch& launch) {
  if (launch.device != kCurrentDevice && launch.device != group.ordinal()) {
    refuse("device", "must be the communicator's, {}, not {}", group.ordinal(), launch.device);
  }
  return features_from(args.tokens, args.hidden, group.link().world, args.pattern, args.type, args.algorithm,
                       transport_of(group, args.algorithm, launch), sms_of(group, launch));
}

void check_algorithm(const comm::Group& group, AllreduceAlgorithm algorithm) {
  if (algorithm == AllreduceAlgorithm::automatic) return;
  const bool nccl = algorithm == AllreduceAlgorithm::nccl;
  const std::string& obstacle = nccl ? group.why_no_nccl() : group.why_no_peer_memory();
  if (!obstacle.empty()) refuse("algorithm", "needs {}, but {}", nccl ? "NCCL" : "peer memory", obstacle);
  if (algorithm == AllreduceAlgorithm::twoshot && group.link().world == 1) {
    refuse("algorithm", "is two-shot, which needs more than one rank");
  }
}

}  // namespace

Call::Call(std::shared_ptr<comm::Group> group, const Args& args, const Launch& launch, Nulls nulls)
    : DeclaredCall(args), group_(std::move(group)) {
  group_->check_alarm();
  Shape shape(group_->engine(), kDefinition, features_of(*group_, args, launch), launch);
  const Operator& op = shape.op;
  FeatureValues& values = shape.values;
  if (values[kBytes] > static_cast<double>(group_->capacity_bytes())) {
    refuse("tokens", "is {}, which makes a message of {} bytes, but the workspace was set up for {}",
           args.tokens, values[kBytes], group_->capacity_bytes());
  }
  check_algorithm(*group_, args.algorithm);
  params_ = checked_params(args);
  check(args_, nulls);
  // Even an empty call tells its peers, or a rank with tokens would be paired with the others' next call.
  if (args.tokens == 0 && !meets_peers(*group_)) return;

  const std::size_t mark = std::min(launch.program.find(kShapeMark), launch.program.size());
  select(shape.engine, op, shape.given, values,
         {.device = group_->ordinal(), .program = launch.program.substr(0, mark)});
  const Program& program = kernel->program();
  algorithm_ = static_cast<AllreduceAlgorithm>(op.manifest.launch->settled_by(program, values)[kAlgorithm]);
  const std::string_view pinned_shape = launch.program.substr(std::min(mark + 1, launch.program.size()));
  size_grid(*route_launch(op, program, device->environment(), values, pinned_shape).program,
            static_cast<int>(values[kSms]));

  auto& link = params_.link = group_->link();
  link.signature = comm::signature_of(args, algorithm_);
  link.first_sum = kernels::ceil_div(params_.tokens * params_.row_vectors, kPieceVectors * link.world) *
                   kPieceVectors * link.world;
  // Without peer memory, the epilogue runs as a rank alone.
  if (!meets_peers(*group_)) {
    link.world = 1;
    link.rank = 0;
  }
}

void Call::bind(const Args& args, Params& params) const {
  const AllreducePointers& given = args.pointers;
  params = params_;
  params.input = given.input;
  params.residual_in = given.residual_in;
  params.gamma = given.gamma;
  params.scale_factor = given.scale_factor;
  params.allreduce_out = given.allreduce_out;
  params.residual_out = given.residual_out;
  params.norm_out = given.norm_out;
  params.quant_out = static_cast<decltype(params.quant_out)>(given.quant_out);
  params.scale_out = static_cast<decltype(params.scale_out)>(given.scale_out);
}

// The grid depends only on what the ranks agreed, so a cluster waits only for its namesakes.
void Call::size_grid(const Program& shape, int sms) {
  shape_id_ = shape.id;
  // An SM holds no more blocks of clusters than this, however small they are.
  constexpr int kMostBlocksPerSm = 8;
  blocks_per_sm_ =
      std::min(build.threads * build.blocks_per_sm / shape.builds.front().threads, kMostBlocksPerSm);
  build.threads = shape.builds.front().threads;
  build.cluster = shape.builds.front().cluster;
  grid = {static_cast<unsigned>(build.cluster),
          std::min(params_.tokens + (meets_peers(*group_) ? 1 : 0), clusters_on(sms))};
}

unsigned Call::clusters_on(int sms) const {
  return static_cast<unsigned>(std::max(sms * blocks_per_sm_ / build.cluster, 1));
}

void Call::check_room(CUstream stream) const {
  const int green = device->driver().green_context_sms(stream);
  if (green != 0 && grid.y > clusters_on(green)) {
    refuse(
        "stream",
        "is of a green context of {0} SMs, which cannot hold the grid that the ranks agreed on; set up the "
        "communicator in that context, or give 'max_sms' of {0} on every rank",
        green);
  }
}

void Call::launch(const Params& params, const Launch& launch) const {
  group_->check_alarm();
  if (meets_peers(*group_)) check_room(launch.stream);
  if (algorithm_ == AllreduceAlgorithm::nccl) {
    launch_with_nccl(params, launch);
  } else {
    kernel->launch_as(build, grid, &params, launch);
  }
}

void Call::launch_with_nccl(Params params, const Launch& launch) const {
  check_algorithm(*group_, AllreduceAlgorithm::nccl);
  const bool complete = args_.pattern == AllreducePattern::sum && !params.fp32_acc;
  void* const sum = complete ? params.allreduce_out : group_->nccl_scratch();
  if (params.tokens != 0) {
    if (params.fp32_acc) {
      Params widening = params;
      params.input = widening.widened_out = sum;
      kernel->launch_as(build, grid, &widening,
                        {.stream = launch.stream, .pdl = launch.pdl, .release_early = false});
    }
    group_->nccl().all_reduce(params.input, sum, std::size_t{params.tokens} * params.hidden,
                              params.fp32_acc ? InputType::fp32 : args_.type, launch.stream);
  }
  if (complete && !meets_peers(*group_)) return;
  params.input = complete ? nullptr : sum;
  kernel->launch_as(build, grid, &params, launch);
}

}  // namespace ingot::ops::allreduce_fusion
