// The effective rules, and the choice that they make for one shape.
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/inspect/rule_report.h"

namespace ingot {

inline bool is_built_in(const Rule* rule) { return rule->file.starts_with("built-in "); }

// The rules that can apply on any of the listed architectures; all of them for none.
std::vector<const Rule*> rules_for(const Rules& all, const std::string& arch);

// How this host's versions differ from those in the rule's evidence. Opens only what that names.
Strings stale_here(Engine& engine, const Operator& op, const Rule& rule);

// An empty name stands for all operators.
Report dump_report(Engine& engine, const std::string& op_name, const std::string& arch);

struct Explanation {
  // `words` are such as "m=128". An empty `arch` is this host's GPU.
  Explanation(Engine& engine, const std::string& op_name, const Strings& words, const std::string& arch);

  [[nodiscard]] Report report() const;

  // Where the value of a feature came from.
  enum class Origin { device, given, defaulted, estimated, derived };
  [[nodiscard]] Origin origin_of(std::size_t feature) const;

  const Operator* op = nullptr;
  FeatureValues given{};
  FeatureValues values{};
  Route chosen;
  std::string_view target;
  std::string evidence;  // its kind on this device
  Strings stale;
  Strings launch_stale;
  Report passed_over;
  Report backends = Report::array();  // why each other one lost, if the operator has several
  Report costs = Report::array();     // each that a rule gives

  // If the operator has launch rules.
  Route launch;
  std::string launch_evidence;
  Report launch_passed_over = Report::array();

  std::vector<Explanation> steps;  // one for each of the chosen program's

  Explanation() = default;

 private:
  void explain(Engine& engine, const Operator& of_op, const FeatureValues& call,
               const Environment& environment);
};

}  // namespace ingot
