// The one routing function, shared by dispatch, prewarm and `routes explain`.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/route/table.h"

namespace ingot {

// The device, or the imagined one, that a call is routed for.
struct Environment {
  Architecture architecture{};
  std::span<const Target> targets;
  double sm_count = kUnknown;
  double cuda_version = kUnknown;  // the driver's, as Version::number()
  int shared_bytes = max_shared_bytes(architecture);
  std::string gpu_name{};
  LibraryProbe* libraries = nullptr;  // without it, a version that a call's values leave out is unknown

  void describe_in(FeatureValues& values) const {
    values[Features::kDevice] = static_cast<double>(architecture);
    values[Features::kSmCount] = sm_count;
    values[Features::kCudaVersion] = cuda_version;
  }

  // Whether the program lists the target, and that build fits the device.
  [[nodiscard]] bool fits(const Build* build) const {
    return build != nullptr && build->shared_bytes <= shared_bytes;
  }
  [[nodiscard]] bool fits(const Program& program) const;
  // Those that fit and are compiled: helpers too.
  [[nodiscard]] std::vector<const Program*> programs_of(const Manifest& manifest) const;

  // Null if all hold. A library is opened only once the conditions before its own have held.
  [[nodiscard]] const Condition* first_unmet(const Conditions& conditions,
                                             const FeatureValues& values) const {
    for (const Condition& condition : conditions) {
      if (!condition.holds(value_for(condition, values))) return &condition;
    }
    return nullptr;
  }
  [[nodiscard]] double value_for(const Condition& condition, const FeatureValues& values) const {
    const double value = values[condition.feature];
    return condition.library && std::isnan(value) ? version_of(*condition.library) : value;
  }
  // As Version::number(), or kAbsent, or kUnknown.
  [[nodiscard]] double version_of(Library library) const;
};

struct Route {
  const Program* program = nullptr;  // null if nothing can run the call
  const Rule* rule = nullptr;
  bool fell_through = false;  // a matching rule preferred a program that cannot run the call
};

struct PassedOver {
  const Rule* rule = nullptr;
  const Program* program = nullptr;  // null if the rule itself did not match
  std::string reason;
};

// `values` must describe the environment too. Allocates nothing unless `trace` is given.
Route route(const Rules& rules, const Features& features, const Environment& environment,
            const FeatureValues& values, std::vector<PassedOver>* trace = nullptr);

inline bool can_run(const Program& program, const Environment& environment, const FeatureValues& values) {
  return !program.helper && environment.fits(program) &&
         environment.first_unmet(program.limits, values) == nullptr;
}

// For a program that cannot run the call.
std::string obstacle(const Program& program, const Features& features, const Environment& environment,
                     const FeatureValues& values);

// How the versions here differ from those that a rule's evidence records; empty if none is known to.
Strings stale_versions(const Rule& rule, const Features& features, const Environment& environment,
                       const FeatureValues& values);

// The kind of a rule's evidence on this device: what was measured on another GPU is "untuned" here.
std::string evidence_kind(const Rule& rule, const Environment& environment);

}  // namespace ingot
