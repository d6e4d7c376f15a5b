// `ingot tune`.
#include "runtime/base/error.h"
#include "tools/cli/output.h"
#include "tools/cli/timekeeper.h"
#include "tools/tune/fit.h"
#include "tools/tune/shape_space.h"
#include "tools/tune/table_text.h"

namespace ingot::cli {
namespace {

using tune::Timings;

double percent(double fraction) { return rounded(100 * fraction, 1); }

// The present table's choice beside the best.
Report verdict_on(const Timings& timings, const Environment& environment) {
  const tune::Choice choice = tune::choice_for(timings.shape, environment);
  const Route& chosen = timings.shape.op->manifest.launch ? choice.launch : choice.program;
  const std::map<std::string, tune::Standing> standings = timings.standings();
  Report row = {{"op", timings.shape.op->manifest.op}, {"shape", timings.shape.name}};
  if (chosen.program != nullptr) row.update({{"rule", chosen.rule->id}, {"present", chosen.program->id}});
  if (const auto own = standings.find(row.value("present", "")); own != standings.end()) {
    row.update({{"us", rounded(own->second.us, 1)},
                {"regret", percent(own->second.regret)},
                {"noise", percent(own->second.noise)}});
  }
  if (!standings.empty())
    row.update({{"best", timings.best()}, {"best_us", rounded(standings.at(timings.best()).us, 1)}});
  if (!timings.wrong.empty()) row["wrong"] = timings.wrong;
  for (const std::string& id : timings.wrong) tell("{} gave a wrong result for {}\n", id, timings.shape.name);
  return row;
}

std::vector<const Operator*> operators_of(const std::vector<Shape>& shapes) {
  std::vector<const Operator*> ops;
  for (const Shape& shape : shapes) {
    if (std::ranges::count(ops, shape.op) == 0) ops.push_back(shape.op);
  }
  return ops;
}

int audit(const Arguments& arguments, Timekeeper& keeper, const std::vector<Shape>& given) {
  Report rows = Report::array();
  double worst = 0;
  std::size_t failed = 0;
  for (const Operator* op : operators_of(given)) {
    keeper.open(*op);
    std::vector<Shape> shapes = keeper.distinct(given);
    const std::size_t inside = shapes.size();
    std::ranges::move(keeper.boundaries_among(shapes), std::back_inserter(shapes));
    const std::vector<Timings> all = keeper.times_of(shapes);
    for (std::size_t i = 0; i < all.size(); ++i) {
      Report& row = rows.emplace_back(verdict_on(all[i], keeper.environment()));
      const bool passes =
          row.contains("regret") && row["regret"] <= arguments.threshold && all[i].wrong.empty();
      row.update({{"boundary", i >= inside}, {"ok", passes}});
      worst = std::max(worst, row.value("regret", 0.0));
      failed += passes ? 0 : 1;
    }
  }
  if (rows.empty()) refuse("shapes", "holds nothing to time: every batch is empty or has no program");
  if (arguments.json) {
    print_json(
        {{"gpu", keeper.setting().gpu}, {"worst_regret", worst}, {"failed", failed}, {"shapes", rows}});
  } else {
    print_table(rows, {"ok", "regret", "noise", "present", "us", "best", "best_us", "rule", "shape"});
    show("The worst regret is {}%. {} of {} shapes fail at {}%.\n", worst, failed, rows.size(),
         arguments.threshold);
  }
  return failed == 0 ? kSuccess : kFailure;
}

// Through any link, so that it is the table that is replaced.
fs::path replaceable_output(const Arguments& arguments, const Operator& op) {
  fs::path path = fs::weakly_canonical(fs::absolute(arguments.output));
  if (!fs::exists(path)) return path;
  if (!fs::is_regular_file(path)) refuse("--output", "is {}, which is not a regular file", arguments.output);
  const std::uintmax_t bytes = fs::file_size(path);
  if (!arguments.force && bytes > 0 &&
      (bytes > kMaxFileBytes || !tune::is_tuners_table(read_file(path), op))) {
    refuse("--output",
           "is {}, which is not a table for {} as `ingot tune` left it; name another file, or replace it "
           "with --force",
           arguments.output, op.manifest.op);
  }
  return path;
}

bool has_one_program(const Shape& shape) {
  const FeatureValues values = completed(shape);
  const Manifest& manifest = shape.op->manifest;
  const auto takes_it = [&](const Program& program) {
    return first_unmet(program.limits, values) == nullptr;
  };
  return !manifest.launch && std::ranges::count_if(manifest.programs, takes_it) <= 1;
}

bool is_layer(const Shape& shape) { return !shape.op->manifest.programs.front().steps.empty(); }

int write_table(const Arguments& arguments, Timekeeper& keeper, const std::vector<Shape>& given) {
  // A recording also holds the layers, which yield to their steps, and quantisers with nothing to choose.
  std::vector<Shape> contested = given;
  std::erase_if(contested, has_one_program);
  if (!std::ranges::all_of(contested, is_layer)) std::erase_if(contested, is_layer);
  const std::vector<const Operator*> ops = operators_of(contested.empty() ? given : contested);
  if (ops.size() > 1) {
    refuse("--op", "is needed, since a table is for one operator and the shapes are of {}",
           join(names_of(ops, [](const Operator* op) { return op->manifest.op; })));
  }
  const Operator& op = *ops.front();
  replaceable_output(arguments, op);  // before the timing, and again after it
  keeper.open(op);
  const std::vector<Timings> all = keeper.times_of(keeper.distinct(given));
  if (all.empty()) refuse("shapes", "holds nothing to time: every batch is empty or has no program");
  Report rows = Report::array();
  for (const Timings& timings : all) rows.push_back(verdict_on(timings, keeper.environment()));
  const tune::Fit fit = tune::fit_rules(
      all, keeper.setting(), arguments.extrapolate ? tune::Reach::all_sizes : tune::Reach::timed_sizes);
  write_file_atomically(replaceable_output(arguments, op), tune::table_text(op, fit.rules));

  double worst_before = 0;
  for (std::size_t i = 0; i < all.size(); ++i) {
    rows[i]["tuned_regret"] = percent(fit.regret[i]);
    worst_before = std::max(worst_before, rows[i].value("regret", 0.0));
  }
  const double worst = percent(std::ranges::max(fit.regret));
  if (arguments.json) {
    print_json({{"gpu", keeper.setting().gpu},
                {"table", arguments.output},
                {"rules", fit.rules.size()},
                {"worst_regret", worst_before},
                {"worst_tuned_regret", worst},
                {"shapes", rows}});
  } else {
    print_table(rows, {"regret", "tuned_regret", "present", "us", "best", "best_us", "shape"});
    show("Wrote {}, with {} rule{}. The worst regret was {}%, and with it is {}%.\n", arguments.output,
         fit.rules.size(), fit.rules.size() == 1 ? "" : "s", worst_before, worst);
  }
  return std::ranges::all_of(all, [](const Timings& timings) { return timings.wrong.empty(); }) ? kSuccess
                                                                                                : kFailure;
}

}  // namespace

int tune_routes(const Arguments& arguments) {
  if (!arguments.audit && arguments.output.empty()) refuse("--output", "or --audit is needed");
  if (arguments.offline && timings_path(arguments).empty()) refuse("--timings", "is needed with --offline");
  if (!arguments.output.empty() && fs::weakly_canonical(fs::absolute(arguments.output)) ==
                                       fs::weakly_canonical(fs::absolute(timings_path(arguments)))) {
    refuse("--timings", "must not be the table's own file");
  }
  bench::allow_concurrent_streams();
  Runtime runtime(arguments.runtime);
  Timekeeper keeper(arguments, runtime);
  return (arguments.audit ? audit : write_table)(arguments, keeper, keeper.given_shapes());
}

}  // namespace ingot::cli
