#include "runtime/inspect/shape_file.h"

#include "runtime/engine/prewarm.h"
#include "tests/fuzz/built_in.h"
#include "tests/fuzz/reader.h"

namespace ingot::fuzz {

bool accepts(std::string_view bytes) {
  try {
    for (const Shape& shape : parse_shapes(bytes, "shapes", built_in_registry(), "")) {
      const Operator& op = *shape.op;
      const Environment environment{Architecture::sm_90, targets_of(Architecture::sm_90), 132, 13'000};
      FeatureValues call = shape.values;
      op.check_and_complete(call);
      environment.describe_in(call);
      const Program* routed = route(op.rules, op.manifest.features, environment, call).program;
      const auto prewarmed = programs_serving(op, Platform::of(Architecture::sm_90), {shape.values});
      require(routed == nullptr || prewarmed.contains(routed), "prewarm builds a shape's program");
    }
    return true;
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace ingot::fuzz
