#include "runtime/engine/prewarm.h"

#include <algorithm>
#include <thread>

#include "runtime/base/error.h"
#include "runtime/base/interruption.h"
#include "runtime/base/stopwatch.h"
#include "runtime/route/coverage.h"

namespace ingot {
namespace {

struct Span {
  FeatureValues low;
  FeatureValues high;
  bool hinted = false;  // any of its calls
};

// A hint that is a choice says what kind of call it is, and no call of that kind leaves it out.
bool is_optional_hint(const Feature& feature) {
  return feature.source == Feature::Source::hint && feature.type != Feature::Type::choice;
}

FeatureValues without_hints(const Features& features, FeatureValues call) {
  for (std::size_t i = 0; i < features.size(); ++i) {
    if (is_optional_hint(features[i])) call[i] = kUnknown;
  }
  return call;
}

// One span for each layer: each set of values of the features that do not vary.
std::vector<Span> spans_of(const Operator& op, const std::vector<FeatureValues>& calls) {
  const Features& features = op.manifest.features;
  std::map<std::string, Span> layers;
  for (const FeatureValues& given : calls) {
    for (FeatureValues call : {given, without_hints(features, given)}) {
      op.check_and_complete(call);
      FeatureValues layer = call;
      for (std::size_t i = 0; i < features.size(); ++i) {
        if (features[i].varies) layer[i] = kUnknown;
      }
      Span& span = layers.try_emplace(features.describe(layer), Span{call, call}).first->second;
      for (std::size_t i = 0; i < features.size(); ++i) {
        span.low[i] = std::min(span.low[i], call[i]);
        span.high[i] = std::max(span.high[i], call[i]);
        span.hinted = span.hinted || (is_optional_hint(features[i]) && !std::isnan(given[i]));
      }
    }
  }
  std::vector<Span> spans;
  spans.reserve(layers.size());
  for (const auto& [layer, span] : layers) spans.push_back(span);
  return spans;
}

// No step's feature falls as one of its caller's rises, so the ends of a span give those of its steps.
void add_programs_within(Span span, const Operator& op, const Environment& environment,
                         std::set<const Program*>& programs) {
  environment.describe_in(span.low);
  environment.describe_in(span.high);
  for (const Program* program : programs_between(op.rules, op.manifest, environment, span.low, span.high)) {
    programs.insert(program);
    for (const std::size_t helper : program->needs) programs.insert(&op.manifest.programs[helper]);
    const std::vector<StepCall> low = op.steps_of(*program, span.low);
    const std::vector<StepCall> high = op.steps_of(*program, span.high);
    for (std::size_t i = 0; i < low.size(); ++i) {
      Span of_step{low[i].given, high[i].given};
      low[i].op->check_and_complete(of_step.low);
      low[i].op->check_and_complete(of_step.high);
      add_programs_within(of_step, *low[i].op, environment, programs);
    }
  }
}

// A span is a box, with corners that no call reaches. With no hints, all features of a layer's steps follow
// from its batch size, so halving the range of that leaves only the programs that some batch does use.
void add_programs_of_batches(const Span& span, const Operator& op, const Environment& environment,
                             std::set<const Program*>& programs) {
  std::set<const Program*> in_box;
  add_programs_within(span, op, environment, in_box);
  if (std::ranges::includes(programs, in_box)) return;
  const Features& features = op.manifest.features;
  for (std::size_t i = 0; i < features.size() && !op.callees.empty() && !span.hinted; ++i) {
    if (features[i].source != Feature::Source::caller || !(span.low[i] < span.high[i])) continue;
    const auto at = [&](FeatureValues call, double batch) {
      call = without_hints(features, call);
      call[i] = batch;
      op.check_and_complete(call);
      return call;
    };
    const double middle = std::floor((span.low[i] + span.high[i]) / 2);
    add_programs_of_batches({span.low, at(span.high, middle)}, op, environment, programs);
    add_programs_of_batches({at(span.low, middle + 1), span.high}, op, environment, programs);
    return;
  }
  programs.merge(in_box);
}

void run_job(ProgramStore& store, PrewarmJob& job, const PrewarmOptions& options) {
  const Stopwatch stopwatch;
  try {
    throw_if_interrupted();
    Strings problems;
    job.binary = options.check_only ? store.find_cached(*job.program, job.builds, options.driver, &problems)
                                    : store.prepare(*job.program, job.builds,
                                                    options.driver ? options.driver : options.local_driver);
    if (!job.binary)
      fail(ErrorCode::not_cached, "the cache has no usable entry for it{}", as_clauses(problems));
    if (!job.binary->unsaved_reason.empty()) fail(ErrorCode::io_failed, "{}", job.binary->unsaved_reason);
    if (const auto reason =
            options.driver ? too_new_for(*options.driver, job.binary->cubin.compiler) : std::nullopt) {
      fail(ErrorCode::driver_unavailable, "{}", *reason);
    }
  } catch (const Error& error) {
    job.error = error;
  } catch (const std::exception& error) {
    job.error = Error(ErrorCode::internal, error.what());
  }
  job.seconds = stopwatch.seconds();
}

}  // namespace

void PrewarmPlan::add(const Program& program, const Platform& platform) {
  if (!program.has_code()) return;
  Builds builds = program.builds_for(platform.targets);
  const auto same = [&](const PrewarmJob& job) { return job.builds == builds; };
  if (builds.empty()) {
    skipped.push_back(fmt::format("{} has no code for {}", program.name(), platform.name));
    const auto runs_on = [&](Architecture device) { return !program.builds_for(targets_of(device)).empty(); };
    if (std::ranges::any_of(platform.devices, runs_on)) notices.push_back(skipped.back());
  } else if (std::none_of(jobs.begin(), jobs.end(), same)) {
    jobs.push_back({&program, std::move(builds)});
  }
}

std::set<const Program*> programs_serving(const Operator& op, const Platform& platform,
                                          const std::vector<FeatureValues>& calls) {
  std::set<const Program*> programs;
  for (const Span& span : spans_of(op, calls)) {
    for (const Architecture device : platform.devices)
      add_programs_of_batches(span, op, {device, platform.targets}, programs);
  }
  return programs;
}

void run_prewarm(ProgramStore& store, std::vector<PrewarmJob>& jobs, const PrewarmOptions& options) {
  std::atomic<std::size_t> next = 0;
  std::mutex progress_mutex;
  const auto work = [&, token = InterruptionScope::token()] {
    const InterruptionScope scope(token);
    for (std::size_t index = next++; index < jobs.size(); index = next++) {
      run_job(store, jobs[index], options);
      const std::lock_guard lock(progress_mutex);
      if (options.progress) options.progress(jobs[index]);
    }
  };
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < std::min(static_cast<std::size_t>(options.threads), jobs.size())) {
      helpers.emplace_back(work);
    }
  } catch (const std::system_error&) {
    // The threads that the host allows do it all.
  }
  work();
}

}  // namespace ingot
