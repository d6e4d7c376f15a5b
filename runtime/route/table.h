// Route tables: ordered rules that pick a program for each call. See docs/routes.md.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/catalog/manifest.h"

namespace ingot {

struct TimedShape {
  std::string shape;
  std::vector<std::pair<std::string, double>> us;  // of programs or launch shapes, by ID
};

struct Evidence {
  std::string kind = "untuned";  // or "measured" or "reported"
  std::string note;
  // Where it was measured, if the table says.
  std::string gpu;
  std::optional<int> sm_count;
  Conditions versions{};  // of CUDA and libraries, each with its min equal to its max
  std::vector<TimedShape> times{};
  std::string code{};  // a digest of the operator's machine code
};

// One that an operator's plans read.
struct Cost {
  std::string_view name;
  int max = 1'000'000;
};

struct GivenCost {
  std::string_view name;
  std::size_t index = 0;  // among the operator's
  int value = 0;
};

struct Rule {
  std::string id;
  std::string file;
  int line = 0;
  Conditions conditions;  // "env", then "when", then libraries' versions
  std::vector<const Program*> use;
  bool variants = false;  // `use` has a program for each type, so passing over one is no fallback
  Evidence evidence;
  std::vector<GivenCost> costs{};  // what a cost rule has in place of `use`
};

using Rules = std::vector<Rule>;

// An object such as the "versions" of a rule's evidence.
Conditions read_versions(const Json& object, const Features& features);

// The operator that a parsed table is for, once its envelope has been checked. Throws FileError.
const Json& table_operator(const Json& table);

// A table's "rules", "launch_rules" or "cost_rules".
enum class RuleList { programs, launches, costs };

// Throws FileError with every faulty rule. The rules point into the manifest.
Rules read_rules(const Json& table, const std::string& file, const Manifest& manifest,
                 RuleList kind = RuleList::programs, std::span<const Cost> costs = {});

}  // namespace ingot
