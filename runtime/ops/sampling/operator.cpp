#include "runtime/ops/sampling/operator.h"

namespace ingot::ops::sampling {
namespace {

// An array of settings counts as in use, since only the device can read it.
Kind kind_of(const Distribution& from) {
  const bool top_k =
      from.top_k.per_row != nullptr || (from.top_k.value > 0 && from.top_k.value < from.vocabulary);
  const bool top_p = from.top_p.per_row != nullptr || from.top_p.value < 1;
  const bool min_p = from.min_p.per_row != nullptr || from.min_p.value > 0;
  if (min_p) return top_k || top_p ? Kind::fused : Kind::min_p;
  if (top_k && top_p) return from.order == FilterOrder::joint ? Kind::joint : Kind::top_k_top_p;
  if (top_k) return Kind::top_k;
  return top_p ? Kind::top_p : Kind::plain;
}

}  // namespace

const OperatorDefinition kDefinition = {"kernels/sampling/manifest.json", "routes/sampling.json"};

CallBase::CallBase(Engine& engine, const Params& params, const Distribution* from, const Launch& launch)
    : params_(params) {
  const Operator& op = engine.registry().defined_by(kDefinition);
  FeatureValues values = unknown_features();
  values[kInput] = from != nullptr ? static_cast<int>(from->scores) : static_cast<int>(Input::drafts);
  values[kBatch] = params.outputs;
  values[kVocabulary] = params.vocabulary;
  values[kKind] = static_cast<int>(from != nullptr ? kind_of(*from) : Kind::plain);
  values[kType] = static_cast<int>(params.input_type);
  values[kOutput] = static_cast<int>(params.result);
  op.check_and_complete(values);
  check_launch(launch);
  if (params.outputs == 0) return;

  select(engine, op, values, values, launch);
  // Rows take different times, so unless SMs are rationed, the GPU deals them out.
  const Build& build = kernel->build();
  grid = {device->sm_limit(launch) > 0 ? device->persistent_blocks(build, params.outputs, launch)
                                       : params.outputs * static_cast<unsigned>(build.cluster)};
}

}  // namespace ingot::ops::sampling
