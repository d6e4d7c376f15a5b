// Sampling on tensors.
#include <vector>

#include "runtime/python/native/origins.h"
#include "runtime/python/native/sampling_tensors.h"
#include "runtime/python/native/values.h"

namespace ingot::python {
namespace sampling {
namespace {

using Handle = nb::handle;

template <class Action>
auto on_rows(Scores scores, Action action) {
  const std::string_view input = input_name(scores);
  return in_runtime({{"rows", input},
                     {"vocabulary", input},
                     {"row_stride", input},
                     {"input", input},
                     {"index_count", "indices"},
                     {"tokens", "out"}},
                    action);
}

class PreparedSampler {
 public:
  PreparedSampler(PreparedSample call, int device, const SampleObjects& objects)
      : call_(std::move(call)), device_(device) {
    Operands operands(device);
    logits_ = operands.read("logits", objects.from.input);
    out_ = operands.read("out", objects.out);
    const std::initializer_list<std::pair<std::string_view, Handle>> others = {
        {"temperature", objects.from.temperature},
        {"top_k", objects.from.top_k},
        {"top_p", objects.from.top_p},
        {"min_p", objects.from.min_p},
        {"indices", objects.indices},
        {"valid", objects.valid},
        {"logprobs", objects.logprobs},
        {"seed", objects.seed},
        {"offset", objects.offset}};
    for (const auto& [name, object] : others) {
      if (is_tensor(object)) fixed_.emplace_back(nb::borrow(object), operands.read(name, object));
    }
  }

  [[nodiscard]] nb::str program() const { return python_text(call_.program()); }

  // A seed or an offset of None keeps the prepared one.
  void launch(Handle of_logits, Handle of_out, Handle seed, Handle offset) const {
    Operands operands(device_);
    const Tensor logits = operands.read("logits", of_logits);
    const Tensor out = operands.read("out", of_out);
    logits.require_like(logits_);
    out.require_like(out_);
    for (const auto& [object, prepared] : fixed_) {
      const Tensor now = operands.read(prepared.name, object);
      now.require_like(prepared);
      if (now.data != prepared.data) refuse(now.name, "has been given other storage since it was prepared");
    }
    SamplePointers pointers{.input = logits.data, .tokens = out.data};
    if (!seed.is_none()) pointers.seed = word_of("seed", seed);
    if (!offset.is_none()) pointers.offset = word_of("offset", offset);
    Launch where;
    operands.place(where);
    on_rows(Scores::logits, [&] { call_.launch(where.stream, pointers); });
  }

 private:
  PreparedSample call_;
  int device_;
  Tensor logits_{};
  Tensor out_{};
  std::vector<std::pair<nb::object, Tensor>> fixed_;  // those whose addresses the call keeps
};

template <bool kPrepare>
auto call_sample(Runtime& runtime, Handle input, Handle from_logits, Handle temperature, Handle top_k,
                 Handle top_p, Handle min_p, Handle order, Handle indices, Handle out, Handle valid,
                 Handle logprobs, Handle settings_per_token, Handle tolerate_spoilt_rows, Handle seed,
                 Handle offset, Handle advance_offsets, Handle pdl, Handle max_sms, Handle program) {
  const DistributionObjects from{input, from_logits, temperature, top_k, top_p, min_p, order};
  const SampleObjects objects{
      from,   indices,        out, valid, logprobs, settings_per_token, tolerate_spoilt_rows, seed,
      offset, advance_offsets};
  Operands operands;
  const SampleArgs args = sample_args(operands, objects);
  Launch launch = launch_options(pdl, max_sms, program);
  operands.place(launch);
  if constexpr (kPrepare) {
    return PreparedSampler(on_rows(args.from.scores, [&] { return prepare_sample(runtime, args, launch); }),
                           launch.device, objects);
  } else {
    on_rows(args.from.scores, [&] { sample(runtime, args, launch); });
  }
}

void call_filter(Runtime& runtime, Handle input, Handle from_logits, Handle temperature, Handle top_k,
                 Handle top_p, Handle min_p, Handle order, Handle out, Handle masks, Handle pdl) {
  Operands operands;
  const FilterArgs args =
      filter_args(operands, {input, from_logits, temperature, top_k, top_p, min_p, order}, out, masks);
  Launch launch = launch_options(pdl, nb::int_(0), nb::none());
  operands.place(launch);
  on_rows(args.from.scores, [&] { filter_tokens(runtime, args, launch); });
}

void call_chain(Runtime& runtime, Handle draft_probs, Handle draft_token_ids, Handle target_probs, Handle out,
                Handle accepted, Handle emitted, Handle seed, Handle offset, Handle advance_offsets) {
  Operands operands;
  const ChainArgs args = chain_args(operands, {draft_probs, draft_token_ids, target_probs, out, accepted,
                                               emitted, seed, offset, advance_offsets});
  Launch launch;
  operands.place(launch);
  in_runtime({{"batch", "draft_probs"},
              {"drafts", "draft_probs"},
              {"vocabulary", "draft_probs"},
              {"draft_probabilities", "draft_probs"},
              {"draft_row_stride", "draft_probs"},
              {"draft_tokens", "draft_token_ids"},
              {"target_probabilities", "target_probs"},
              {"target_row_stride", "target_probs"},
              {"emitted_counts", "maybe_output_emitted_draft_token_num"},
              {"accepted_counts", "maybe_output_accepted_token_num"}},
             [&] { sample_chain(runtime, args, launch); });
}

}  // namespace
}  // namespace sampling

void bind_sampling(nb::module_& module, nb::class_<Runtime>& runtime) {
  nb::class_<sampling::PreparedSampler> prepared(module, "PreparedSampler");
  prepared.def_prop_ro("program", &sampling::PreparedSampler::program);
  define_taking_none<4>(prepared, "launch", &sampling::PreparedSampler::launch);
  define_taking_none<19>(runtime, "sample", sampling::call_sample<false>);
  define_taking_none<19>(runtime, "prepare_sample", sampling::call_sample<true>);
  define_taking_none<10>(runtime, "filter_tokens", sampling::call_filter);
  define_taking_none<9>(runtime, "sample_chain", sampling::call_chain);
}

}  // namespace ingot::python
