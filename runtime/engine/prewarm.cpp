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
};

// One span for each layer: each set of values of the features that do not vary.
std::vector<Span> spans_of(const Operator& op, const std::vector<FeatureValues>& calls) {
  const Features& features = op.manifest.features;
  std::map<std::string, Span> layers;
  for (const FeatureValues& given : calls) {
    FeatureValues unhinted = given;
    for (std::size_t i = 0; i < features.size(); ++i) {
      if (features[i].source == Feature::Source::hint) unhinted[i] = kUnknown;
    }
    for (FeatureValues call : {given, unhinted}) {
      op.check_and_complete(call);
      FeatureValues layer = call;
      for (std::size_t i = 0; i < features.size(); ++i) {
        if (features[i].varies) layer[i] = kUnknown;
      }
      Span& span = layers.try_emplace(features.describe(layer), Span{call, call}).first->second;
      for (std::size_t i = 0; i < features.size(); ++i) {
        span.low[i] = std::min(span.low[i], call[i]);
        span.high[i] = std::max(span.high[i], call[i]);
      }
    }
  }
  std::vector<Span> spans;
  spans.reserve(layers.size());
  for (const auto& [layer, span] : layers) spans.push_back(span);
  return spans;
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
  if (program.library) return;  // nothing to compile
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
  for (Span span : spans_of(op, calls)) {
    for (const Architecture device : platform.devices) {
      const Environment environment{device, platform.targets};
      environment.describe_in(span.low);
      environment.describe_in(span.high);
      programs.merge(programs_between(op.rules, op.manifest, environment, span.low, span.high));
    }
  }
  for (const Program* program : std::set(programs)) {
    for (const std::size_t helper : program->needs) programs.insert(&op.manifest.programs[helper]);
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
