// The samplers' tensors and numbers, as the runtime's arguments. Each function throws
// Error(invalid_argument), naming the argument as Python does.
#pragma once

#include "ingot/sampling.h"
#include "runtime/python/native/tensor.h"

namespace ingot::python::sampling {

// What Python passes, in these orders. A setting, a seed or an offset is a number or a tensor.
struct DistributionObjects {
  nb::handle input, from_logits, temperature, top_k, top_p, min_p, order;
};

struct SampleObjects {
  DistributionObjects from;
  nb::handle indices, out, valid, logprobs, settings_per_token, tolerate_spoilt_rows, seed, offset,
      advance_offsets;
};

struct ChainObjects {
  nb::handle draft_probs, draft_token_ids, target_probs, out, accepted, emitted, seed, offset,
      advance_offsets;
};

inline std::string_view input_name(Scores scores) { return scores == Scores::logits ? "logits" : "probs"; }

SampleArgs sample_args(Operands& operands, const SampleObjects& objects);
FilterArgs filter_args(Operands& operands, const DistributionObjects& from, nb::handle out, nb::handle masks);
ChainArgs chain_args(Operands& operands, const ChainObjects& objects);

}  // namespace ingot::python::sampling
