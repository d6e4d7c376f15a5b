// A request to prewarm: planning it, running it, and telling what came of it.
#pragma once

#include "runtime/engine/prewarm.h"
#include "runtime/inspect/report.h"

namespace ingot {

PrewarmPlan plan_prewarm(Engine& engine, const PrewarmRequest& request);

void run_plan(Engine& engine, const PrewarmRequest& request, PrewarmPlan& plan,
              const std::function<void(const PrewarmJob&)>& progress = {});

std::string_view target_of(const PrewarmJob& job);
// "compiled", "cached" or "failed"
std::string outcome_of(const PrewarmJob& job);

// The keys that name a job's program and its cache entry.
Report identify(const PrewarmJob& job);
Report prewarm_report(const PrewarmPlan& plan, double seconds);

// Throws, with the code of the first failure and the messages of all, unless the plan succeeded.
void require_success(const PrewarmPlan& plan);

}  // namespace ingot
