#include "tools/tune/contest.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/compile/unit.h"
#include "tools/tune/designs.h"
#include "tools/tune/shape_space.h"

namespace ingot::tune {
namespace {

// No other load or seed makes up for this factor.
constexpr double kHopeless = 2;

struct Entrant {
  std::string id;
  std::unique_ptr<std::string> pin;  // which the outcome points to
  bench::Outcome outcome;
};

std::vector<double> times_of(bench::ColdTimer& timer, const std::vector<Entrant>& field, int rounds) {
  std::vector<std::function<void()>> calls(field.size());
  std::ranges::transform(field, calls.begin(), [](const Entrant& each) { return each.outcome.enqueue; });
  std::vector<double> times = timer.measure_in_turns(calls, static_cast<std::size_t>(rounds));
  for (std::size_t i = 0; i < times.size(); ++i) times[i] = rounded(times[i] / field[i].outcome.calls, 3);
  return times;
}

}  // namespace

Contest::Contest(Runtime& runtime, int device, int seeds, int repeats)
    : runtime_(runtime),
      gpu_(engine_of(runtime).settings(), device),
      environment_(engine_of(runtime).device(device).environment()),
      timer_(gpu_, repeats),
      repeats_(repeats) {
  for (std::uint64_t seed = 1; std::cmp_less_equal(seed, seeds); ++seed) {
    benchmarks_[0].push_back(bench::all_benchmarks({.seed = seed}));
    benchmarks_[1].push_back(bench::all_benchmarks({.seed = seed, .skewed = true}));
  }
}

Setting Contest::setting_for(const Operator& op) const {
  const Features& features = op.manifest.features;
  Conditions versions;
  for (std::size_t i = 0; i < features.size(); ++i) {
    const std::optional<Library>& library = features[i].library;
    const double version = library                       ? environment_.version_of(*library)
                           : i == Features::kCudaVersion ? environment_.cuda_version
                                                         : kAbsent;
    if (version > kAbsent)
      versions.push_back({.feature = i, .min = version, .max = version, .library = library});
  }
  return {environment_.architecture,
          environment_.gpu_name,
          static_cast<int>(environment_.sm_count),
          versions,
          engine_of(runtime_).registry().code_of(op, environment_.architecture),
          static_cast<int>(benchmarks_[0].size()),
          repeats_};
}

Strings Contest::entrants(const Shape& shape) const {
  const Manifest& manifest = shape.op->manifest;
  if (!manifest.launch) return bench::legal_programs(shape, environment_);
  Strings ids = names_of(bench::snug_launch_shapes(*manifest.launch, completed(shape)),
                         [](const Program* each) { return each->id; });
  const auto enter = [&](const Program* each) {
    if (each != nullptr && std::ranges::count(ids, each->id) == 0) ids.push_back(each->id);
  };
  for (const Design& design : designs_of(*shape.op))
    enter(member_for(design, environment_, completed(shape)));
  enter(choice_for(shape, environment_).launch.program);
  return ids;
}

Timings Contest::run(const Shape& shape) {
  Timings timings{shape, {}, {}};
  Strings ids = entrants(shape);
  const bool skews = bench::benchmark_of(*shape.op, benchmarks_[0].front())->has_experts();
  for (std::size_t load = 0; load < (skews ? 2 : 1); ++load) {
    for (const bench::Benchmarks& of_seed : benchmarks_.at(load)) {
      if (!ids.empty()) run_heat(*bench::benchmark_of(*shape.op, of_seed), load, ids, timings);
    }
  }
  return timings;
}

void Contest::run_heat(bench::Benchmark& benchmark, std::size_t load, Strings& entrants, Timings& timings) {
  const std::unique_ptr<bench::Trial> trial = benchmark.set_up(gpu_, runtime_, timings.shape);
  const bool first_heat = timings.samples.empty();
  std::vector<Entrant> field;
  for (const std::string& id : entrants) {
    auto pin = std::make_unique<std::string>(timings.shape.op->manifest.launch ? kShapeMark + id : id);
    Launch launch = gpu_.launch();
    launch.program = *pin;
    bench::Outcome outcome;
    try {
      outcome = trial->check(launch);
    } catch (const Error& error) {
      // Only a library itself knows whether it has a kernel for the shape.
      if (error.code() != ErrorCode::no_route) throw;
      timings.samples.erase(id);
      continue;
    }
    if (outcome.correct) {
      field.push_back({id, std::move(pin), std::move(outcome)});
    } else {
      timings.wrong.push_back(id);
      timings.samples.erase(id);
    }
  }
  if (first_heat && !field.empty()) {
    // Two rounds, since a graph's first replay is slow; the faster counts.
    std::vector<double> times = times_of(timer_, field, 1);
    std::ranges::transform(times, times_of(timer_, field, 1), times.begin(), std::ranges::min);
    const double limit = kHopeless * std::ranges::min(times);
    for (std::size_t i = 0; i < field.size(); ++i) {
      if (times[i] > limit) timings.samples[field[i].id] = {{times[i]}};
    }
    std::erase_if(field, [&](const Entrant& each) { return timings.samples.contains(each.id); });
  }
  entrants = names_of(field, [](const Entrant& each) { return each.id; });
  if (field.empty()) return;
  const std::vector<double> times = times_of(timer_, field, repeats_);
  trial->confirm();
  for (std::size_t i = 0; i < field.size(); ++i) {
    Samples& samples = timings.samples[field[i].id];
    samples.resize(load + 1);
    samples.back().push_back(times[i]);
  }
}

}  // namespace ingot::tune
