#include "tools/cli/timekeeper.h"

#include <set>

#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"
#include "tools/cli/output.h"
#include "tools/tune/shape_space.h"

namespace ingot::cli {

using tune::Setting;
using tune::Timings;

std::string timings_path(const Arguments& arguments) {
  if (!arguments.timings.empty() || arguments.output.empty()) return arguments.timings;
  return arguments.output + ".timings";
}

Timekeeper::Timekeeper(const Arguments& arguments, Runtime& runtime)
    : arguments_(arguments),
      runtime_(runtime),
      registry_(engine_of(runtime).registry()),
      file_(timings_path(arguments), registry_) {}

std::vector<Shape> Timekeeper::given_shapes() const {
  std::vector<Shape> shapes;
  if (!arguments_.offline || !arguments_.shapes.empty() || !arguments_.names.empty()) {
    for (const Case& each : cases_of(arguments_, registry_, benchmarks_)) shapes.push_back(each.shape);
    return shapes;
  }
  for (const Operator* op : registry_.matching(arguments_.op)) {
    if (const auto setting = file_.latest_setting(*op))
      std::ranges::move(file_.shapes_in(*op, *setting), std::back_inserter(shapes));
  }
  if (shapes.empty()) refuse("--timings", "is {}, which holds no times to use", timings_path(arguments_));
  return shapes;
}

void Timekeeper::open(const Operator& op) {
  op_ = &op;
  if (bench::benchmark_of(op, benchmarks_) == nullptr)
    refuse("shapes", "are of {}, which has no benchmark", op.manifest.op);
  arguments_.offline ? open_file() : open_gpu();
}

std::vector<Shape> Timekeeper::distinct(const std::vector<Shape>& shapes) const {
  std::vector<Shape> kept;
  std::set<std::string> seen;
  for (const Shape& given : shapes) {
    const std::optional<std::size_t> batch = tune::batch_feature(given);
    if (given.op != op_ || (batch && given.values[*batch] == 0)) continue;
    const bench::Benchmark& benchmark = *bench::benchmark_of(*op_, benchmarks_);
    if (const std::string reason = benchmark.not_applicable(given, environment_); !reason.empty()) {
      tell("skipped: {}: {}\n", given.name, reason);
      continue;
    }
    Shape shape = benchmark.as_run(given, environment_);
    if (given.name == tune::words_of(given)) shape.name = tune::words_of(shape);
    if (seen.insert(tune::words_of(shape)).second) kept.push_back(shape);
  }
  return kept;
}

std::vector<Shape> Timekeeper::boundaries_among(const std::vector<Shape>& shapes) const {
  std::vector<Shape> sides = distinct(tune::boundary_shapes(shapes, environment_));
  const std::size_t left_out = std::erase_if(sides, [&](const Shape& shape) { return !can_time(shape); });
  if (left_out > 0) tell("skipped: {} shapes at boundaries, for which there can be no times\n", left_out);
  return sides;
}

std::vector<Timings> Timekeeper::times_of(const std::vector<Shape>& shapes) {
  const auto missing = std::ranges::count_if(
      shapes, [&](const Shape& shape) { return file_.find(shape, setting_) == nullptr; });
  if (contest_ && missing < std::ssize(shapes)) {
    tell("resuming: {} of {} shapes have times\n", std::ssize(shapes) - missing, shapes.size());
  }
  const Stopwatch elapsed;
  int done = 0;
  std::vector<Timings> all;
  for (const Shape& shape : shapes) {
    if (file_.find(shape, setting_) == nullptr) {
      if (!contest_)
        refuse("--timings", "is {}, which has no times for {}", timings_path(arguments_), shape.name);
      const std::string left =
          done == 0 ? ""
                    : fmt::format(", about {:.0f} s left",
                                  elapsed.seconds() / done * static_cast<double>(missing - done));
      tell("[{}/{}{}] {}\n", ++done, missing, left, shape.name);
      file_.add(contest_->run(shape), setting_);
    }
    all.push_back(*file_.find(shape, setting_));
    all.back().shape.name = shape.name;
  }
  return all;
}

void Timekeeper::open_file() {
  const std::optional<Setting> setting = file_.latest_setting(*op_);
  if (!setting)
    refuse("--timings", "is {}, which holds no times for {}", timings_path(arguments_), op_->manifest.op);
  setting_ = *setting;
  environment_ = recorded_.emplace(setting_, op_->manifest.features).get();
  if (setting_.code != registry_.code_of(*op_, setting_.architecture)) {
    tell("warning: the times of {} are of other kernels than this Ingot's\n", op_->manifest.op);
  }
}

void Timekeeper::open_gpu() {
  if (!contest_) {
    contest_.emplace(runtime_, arguments_.device, arguments_.seeds, arguments_.rounds);
    file_.save();
    if (const std::string& reason = contest_->timer().fallback_reason(); !reason.empty()) {
      tell("timing with events, which add a few microseconds: {}\n", reason);
    }
  }
  setting_ = contest_->setting_for(*op_);
  environment_ = contest_->environment();
}

bool Timekeeper::can_time(const Shape& shape) const {
  if (!contest_) return file_.find(shape, setting_) != nullptr;
  try {
    bench::benchmark_of(*op_, benchmarks_)->check(shape);
  } catch (const Error&) {
    return false;
  }
  return tune::choice_for(shape, environment_).program.program != nullptr;
}

}  // namespace ingot::cli
