// Filling the cache ahead of time, with no GPU.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "runtime/engine/engine.h"

namespace ingot {

struct PrewarmJob {
  const Program* program = nullptr;
  Builds builds;

  // The result: an error, or else a binary. One that could not be saved has both.
  std::optional<Binary> binary{};
  std::optional<Error> error{};
  double seconds = 0;
};

struct PrewarmPlan {
  std::vector<PrewarmJob> jobs;
  Strings skipped;   // programs that have no code for a platform
  Strings notices;   // the omissions that are not just of another architecture's programs
  Strings unserved;  // what was asked for, but has no program at all
  Strings unrouted;  // why each shape that has no program has none

  std::optional<Version> local_driver{};  // as in PrewarmOptions

  // Adds a job unless an equal one is there.
  void add(const Program& program, const Platform& platform);
};

// The programs that can serve the calls, and any call between two of them that differ only in features
// that vary, with or without its hints, on any device of the platform. The calls are as given: not
// yet completed. Those programs' helpers, and the programs of their steps, are included.
std::set<const Program*> programs_serving(const Operator& op, const Platform& platform,
                                          const std::vector<FeatureValues>& calls);

struct PrewarmOptions {
  int threads = 1;
  bool check_only = false;  // compile nothing; what is missing is an error
  // Called after each job, one call at a time.
  std::function<void(const PrewarmJob&)> progress{};
  // The driver that is to run the code, if it is known.
  std::optional<Version> driver{};
  // Otherwise this host's, if that is known. It only guides the choice of NVRTC.
  std::optional<Version> local_driver{};
};

void run_prewarm(ProgramStore& store, std::vector<PrewarmJob>& jobs, const PrewarmOptions& options);

}  // namespace ingot
