#include "runtime/ops/sampling/operator.h"

namespace ingot::ops::sampling {

const OperatorDefinition kDefinition = {"kernels/sampling/manifest.json", "routes/sampling.json"};

void Call::route(Engine& engine, Scores scores, const Launch& launch) {
  // In the order of the manifest.
  enum FeatureIndex : std::size_t { kInput = Features::kFirstOfCall, kBatch, kVocabulary };
  const Operator& op = engine.registry().defined_by(kDefinition);
  FeatureValues values = unknown_features();
  values[kInput] = static_cast<int>(scores);
  values[kBatch] = params_.outputs;
  values[kVocabulary] = params_.vocabulary;
  op.check_and_complete(values);
  check_launch(launch);
  if (params_.outputs == 0) return;

  engine.record(op, values, values);
  device = &engine.device(launch.device);
  kernel = &engine.select(*device, op, values, launch.program);
  // Rows take different times, so unless SMs are rationed, the GPU deals them out.
  const Build& build = kernel->build();
  grid = {launch.max_sms > 0 ? device->persistent_blocks(build, params_.outputs, launch)
                             : params_.outputs * static_cast<unsigned>(build.cluster)};
}

}  // namespace ingot::ops::sampling
