// The C API of the fused all-reduce.
#include "runtime/api/c_boundary.h"

struct ingot_communicator {  // NOLINT(readability-identifier-naming)
  ingot::Communicator communicator;
};

namespace ingot::c_api {

// Every field is of 8 bytes, or one of an even run of 4.
template <>
inline constexpr bool kHasNoPadding<ingot_communicator_options> = sizeof(ingot_communicator_options) == 88;
template <>
inline constexpr bool kHasNoPadding<ingot_allreduce_fusion_args> = sizeof(ingot_allreduce_fusion_args) == 136;

namespace {

static_assert(INGOT_ALLREDUCE_NORM_AND_NVFP4 == static_cast<int>(AllreducePattern::norm_and_nvfp4) &&
              INGOT_ALLREDUCE_NORM_AND_TOKEN_FP8 == static_cast<int>(AllreducePattern::norm_and_token_fp8) &&
              INGOT_ALGORITHM_TWOSHOT == static_cast<int>(AllreduceAlgorithm::twoshot) &&
              INGOT_ALGORITHM_NCCL == static_cast<int>(AllreduceAlgorithm::nccl) &&
              INGOT_PEER_FAILED == static_cast<int>(ErrorCode::peer_failed));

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

template <class Struct>
AllreducePointers allreduce_pointers_in(const Struct& c) {
  return {c.input,        c.residual_in, c.gamma,     c.scale_factor, c.allreduce_out,
          c.residual_out, c.norm_out,    c.quant_out, c.scale_out};
}

AllreduceFusionArgs allreduce_args_of(const ingot_allreduce_fusion_args* given) {
  const auto c = read_struct("args", given, kFirstAllreduceArgsSize);
  return {.pattern = static_cast<AllreducePattern>(c.pattern),
          .tokens = c.tokens,
          .hidden = c.hidden,
          .pointers = allreduce_pointers_in(c),
          .type = static_cast<InputType>(c.type),
          .eps = c.eps != 0 ? c.eps : AllreduceFusionArgs{}.eps,
          .weight_bias = c.weight_bias,
          .fp32_acc = c.fp32_acc != 0,
          .scale_layout = static_cast<Fp4ScaleLayout>(c.scale_layout),
          .group_size = c.group_size,
          .scale_bytes = c.scale_bytes,
          .algorithm = static_cast<AllreduceAlgorithm>(c.algorithm)};
}

const Communicator& communicator_of(const ingot_communicator* handle) {
  return required("communicator", handle).communicator;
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

ingot_status ingot_allreduce_scale_bytes(const ingot_allreduce_fusion_args* args, int64_t* bytes) {
  return guarded([&] {
    int64_t& result = required("bytes", bytes) = 0;
    result = allreduce_scale_bytes(allreduce_args_of(args));
  });
}

ingot_status ingot_allreduce_fusion(const ingot_communicator* communicator, CUstream_st* stream,
                                    const ingot_allreduce_fusion_args* args,
                                    const ingot_launch_options* options) {
  return guarded([&] {
    allreduce_fusion(communicator_of(communicator), allreduce_args_of(args),
                     launch_of(ingot::kCurrentDevice, stream, options));
  });
}

ingot_status ingot_prepare_allreduce_fusion(const ingot_communicator* communicator,
                                            const ingot_allreduce_fusion_args* args,
                                            const ingot_launch_options* options, ingot_prepared** prepared) {
  return give_prepared(prepared, [&] {
    return prepare_allreduce_fusion(communicator_of(communicator), allreduce_args_of(args),
                                    launch_of(ingot::kCurrentDevice, nullptr, options));
  });
}

ingot_status ingot_launch_allreduce_fusion(const ingot_prepared* prepared, CUstream_st* stream,
                                           const ingot_allreduce_pointers* pointers) {
  return guarded([&] {
    prepared_as<ingot::PreparedAllreduceFusion>(prepared).launch(
        stream, pointers != nullptr
                    ? allreduce_pointers_in(read_struct("pointers", pointers, kFirstAllreducePointersSize))
                    : ingot::AllreducePointers{});
  });
}
