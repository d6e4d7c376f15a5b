// `ingot routes diff`.
#include <set>

#include "runtime/base/error.h"
#include "runtime/inspect/platforms.h"
#include "runtime/inspect/route_report.h"
#include "tools/cli/cases.h"
#include "tools/cli/output.h"
#include "tools/tune/shape_space.h"

namespace ingot::cli {
namespace {

// The table, then any of --routes, then the built-in ones.
Runtime runtime_with(const std::string& table, RuntimeOptions options) {
  if (table != "built-in") options.route_files.insert(options.route_files.begin(), table);
  return Runtime(options);
}

Shape as_shape_of(const Registry& registry, Shape shape) {
  shape.op = &registry.named(shape.op->manifest.op);
  return shape;
}

std::string rule_of(const tune::Choice& choice, bool of_launch) {
  const Rule* rule = (of_launch ? choice.launch : choice.program).rule;
  return rule != nullptr ? rule->id : "none";
}

}  // namespace

int routes_diff(const Arguments& arguments) {
  // It most likely names one of the two, which would then be on both sides.
  ::unsetenv("INGOT_ROUTES");
  std::array runtimes = {runtime_with(arguments.words[0], arguments.runtime),
                         runtime_with(arguments.words[1], arguments.runtime)};
  const Registry& before = engine_of(runtimes[0]).registry();
  const Registry& after = engine_of(runtimes[1]).registry();
  const std::vector<Shape> given = shapes_to_route(arguments, before);
  if (given.empty()) refuse("--shapes", "is needed, since {} has no built-in workload", arguments.op);

  Report moves = Report::array();
  std::size_t compared = 0;
  for (const Platform& platform : named_or_all_platforms(join(arguments.architectures))) {
    const Environment environment = environment_on(platform, engine_of(runtimes[0]));
    std::vector<Shape> shapes = given;
    for (const Registry* registry : {&before, &after}) {
      std::vector<Shape> own(given.size());
      std::ranges::transform(given, own.begin(), std::bind_front(as_shape_of, std::cref(*registry)));
      std::ranges::move(tune::boundary_shapes(own, environment), std::back_inserter(shapes));
    }
    std::set<std::pair<std::string, std::string>> seen;
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const Shape& shape = shapes[i];
      if (!seen.emplace(shape.op->manifest.op, shape.name).second) continue;
      ++compared;
      const tune::Choice was = tune::choice_for(as_shape_of(before, shape), environment);
      const tune::Choice now = tune::choice_for(as_shape_of(after, shape), environment);
      if (was.id() == now.id()) continue;
      const bool of_launch = tune::Choice{was.program, {}}.id() == tune::Choice{now.program, {}}.id();
      moves.push_back({{"arch", platform.name},
                       {"op", shape.op->manifest.op},
                       {"shape", shape.name},
                       {"boundary", i >= given.size()},
                       {"old", was.id()},
                       {"old_rule", rule_of(was, of_launch)},
                       {"new", now.id()},
                       {"new_rule", rule_of(now, of_launch)}});
    }
  }
  if (arguments.json) {
    print_json({{"compared", compared}, {"moves", moves}});
  } else {
    print_table(moves, {"arch", "op", "old", "old_rule", "new", "new_rule", "shape"});
    show("{} of {} shapes move, counting those at the rules' boundaries\n", moves.size(), compared);
  }
  return kSuccess;
}

}  // namespace ingot::cli
