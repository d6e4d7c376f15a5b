#include "tools/cli/cases.h"

#include <set>

#include "runtime/base/error.h"
#include "tools/cli/output.h"

namespace ingot::cli {

using namespace ingot::bench;

namespace {

std::vector<Shape> given_or_built_in(const Arguments& arguments, const Registry& registry) {
  if (!arguments.shapes.empty()) return read_shapes(arguments.shapes, registry, arguments.op);
  const Benchmarks benchmarks = all_benchmarks({});
  std::vector<Shape> shapes;
  for (const Operator* op : registry.matching(arguments.op)) {
    if (const Benchmark* benchmark = benchmark_of(*op, benchmarks)) {
      std::ranges::move(workload_of(*benchmark, registry), std::back_inserter(shapes));
    }
  }
  return shapes;
}

}  // namespace

std::vector<Shape> shapes_to_route(const Arguments& arguments, const Registry& registry) {
  const Settings settings(arguments.runtime);
  std::vector<Shape> shapes = given_or_built_in(arguments, registry);
  for (Shape& shape : shapes) impose_settings(settings, shape);
  return shapes;
}

std::vector<Case> cases_of(const Arguments& arguments, const Registry& registry,
                           const Benchmarks& benchmarks) {
  const std::vector<Shape> shapes = shapes_to_route(arguments, registry);
  if (shapes.empty()) refuse("--op", "is {}, whose results have no reference to check", arguments.op);
  const Strings known = names_of(shapes, [](const Shape& shape) { return shape.name; });
  for (const std::string& name : arguments.names) {
    if (!contains(known, name)) refuse("--name", "names an {}", unknown_name("shape", name, known));
  }
  std::vector<Case> cases;
  std::set<std::string> unchecked;
  for (const Shape& shape : shapes) {
    if (!arguments.names.empty() && !contains(arguments.names, shape.name)) continue;
    Benchmark* benchmark = benchmark_of(*shape.op, benchmarks);
    if (benchmark == nullptr) {
      unchecked.insert(shape.op->manifest.op);
      continue;
    }
    benchmark->check(shape);
    cases.push_back({shape, benchmark});
  }
  const std::string reason =
      "there is no reference to check the results of " + join({unchecked.begin(), unchecked.end()});
  if (cases.empty()) refuse("shapes", "holds nothing to time: {}", reason);
  if (!unchecked.empty()) tell("skipped: {}\n", reason);
  return cases;
}

}  // namespace ingot::cli
