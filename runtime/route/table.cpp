#include "runtime/route/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "runtime/base/input_limits.h"
#include "runtime/catalog/launch_shapes.h"

namespace ingot {
namespace {

constexpr int kSchema = 1;

// IDs are not looked up, so that a table outlives the programs that lost.
TimedShape read_timed_shape(const Json& object) {
  object.allow_only({"shape", "us"});
  TimedShape timed{object.at("shape").string(), {}};
  for (const Json& time : object.at("us").members()) timed.us.emplace_back(time.key(), time.number());
  return timed;
}

Evidence read_evidence(const Json& object, const Features& features) {
  object.allow_only({"kind", "note", "gpu", "sm_count", "versions", "code", "times"});
  Evidence evidence{
      object.at("kind").string(), object.string_or_empty("note"), object.string_or_empty("gpu"), {}};
  const Strings kinds = {"measured", "reported", "untuned"};
  if (std::find(kinds.begin(), kinds.end(), evidence.kind) == kinds.end()) {
    object.at("kind").reject(unknown_name("kind of evidence", evidence.kind, kinds));
  }
  if (const Json* count = object.find("sm_count")) {
    evidence.sm_count = static_cast<int>(count->integer(1, 4096));
  }
  if (const Json* versions = object.find("versions")) evidence.versions = read_versions(*versions, features);
  evidence.code = object.string_or_empty("code");
  if (const Json* times = object.find("times")) {
    std::ranges::transform(times->array(), std::back_inserter(evidence.times), read_timed_shape);
  }
  return evidence;
}

const Program* read_choice(const Json& item, const Manifest& manifest, RuleList kind) {
  if (kind == RuleList::launches) {
    const Program* shape = find_program(manifest.launch->shapes, item.string());
    if (shape != nullptr) return shape;
    item.reject(
        fmt::format("unknown launch shape '{}'; {}", item.string(), describe_shapes(*manifest.launch)));
  }
  const Program* program = manifest.find(item.string());
  if (program == nullptr) item.reject(unknown_name("program", item.string(), manifest.program_ids()));
  return program;
}

std::vector<const Program*> read_use(const Json& list, const Manifest& manifest, RuleList kind) {
  std::vector<const Program*> programs;
  for (const Json& item : list.array()) {
    const Program* program = read_choice(item, manifest, kind);
    if (program->helper) {
      item.reject(fmt::format("'{}' only prepares operands for other programs", program->id));
    }
    if (std::find(programs.begin(), programs.end(), program) != programs.end()) {
      item.reject(fmt::format("'use' names '{}' twice", program->id));
    }
    programs.push_back(program);
  }
  if (programs.empty()) list.reject("'use' names no program");
  return programs;
}

std::vector<GivenCost> read_costs(const Json& object, std::span<const Cost> costs) {
  object.allow_only(names_of(costs, [](const Cost& cost) { return std::string(cost.name); }));
  std::vector<GivenCost> given;
  for (std::size_t i = 0; i < costs.size(); ++i) {
    if (const Json* value = object.find(costs[i].name))
      given.push_back({costs[i].name, i, static_cast<int>(value->integer(0, costs[i].max))});
  }
  if (given.empty()) object.reject("'costs' gives none");
  return given;
}

// Fills in the ID first, so that the caller can name the rule if the rest throws.
void read_rule(const Json& object, const Manifest& manifest, RuleList kind, std::span<const Cost> costs,
               Rule& rule) {
  rule.id = object.string_or_empty("id");
  object.allow_only(kind == RuleList::costs ? Strings{"id", "env", "when", "costs", "evidence"}
                                            : Strings{"id", "env", "when", "use", "variants", "evidence"});
  if (object.at("id").string().empty()) object.reject("'id' is empty");
  for (const auto& [key, scope] :
       {std::pair{"env", Features::Scope::environment}, {"when", Features::Scope::call}}) {
    if (const Json* tests = object.find(key)) {
      const Conditions conditions = manifest.features.read_conditions(*tests, scope);
      rule.conditions.insert(rule.conditions.end(), conditions.begin(), conditions.end());
    }
  }
  std::stable_partition(rule.conditions.begin(), rule.conditions.end(),
                        [](const Condition& condition) { return !condition.library; });
  if (kind == RuleList::costs) {
    rule.costs = read_costs(object.at("costs"), costs);
  } else {
    rule.use = read_use(object.at("use"), manifest, kind);
  }
  if (const Json* variants = object.find("variants")) rule.variants = variants->boolean();
  if (const Json* evidence = object.find("evidence"))
    rule.evidence = read_evidence(*evidence, manifest.features);
}

}  // namespace

Conditions read_versions(const Json& object, const Features& features) {
  Strings names = features.names(Features::Scope::environment);
  std::erase_if(names,
                [&](const std::string& name) { return features.find(name)->type != Feature::Type::version; });
  object.allow_only(names);
  Conditions versions;
  for (const Json& member : object.members()) {
    const Feature& feature = *features.find(member.key());
    const double version = feature.read(member);
    if (version == kAbsent) member.reject(fmt::format("leave out '{}' if it was absent", feature.name));
    versions.push_back(
        {.feature = feature.domain.feature, .min = version, .max = version, .library = feature.library});
  }
  return versions;
}

const Json& table_operator(const Json& table) {
  table.require_schema(kSchema);
  table.allow_only({"$schema", "schema", "op", "description", "rules", "launch_rules", "cost_rules"});
  for (const char* key : {"$schema", "description"}) (void)table.string_or_empty(key);
  return table.at("op");
}

Rules read_rules(const Json& table, const std::string& file, const Manifest& manifest, RuleList kind,
                 std::span<const Cost> costs) {
  const Json* list = kind == RuleList::programs
                         ? &table.at("rules")
                         : table.find(kind == RuleList::launches ? "launch_rules" : "cost_rules");
  if (list == nullptr) return {};
  if (kind == RuleList::costs && costs.empty())
    list->reject(fmt::format("{} takes no 'cost_rules': its launches are not planned by costs", manifest.op));
  if (kind == RuleList::launches && !manifest.launch) {
    list->reject(
        fmt::format("{} takes no 'launch_rules': each of its programs has one launch shape", manifest.op));
  }
  if (list->array().size() > kMaxRules) {
    list->reject(
        fmt::format("'{}' has {} rules, and the limit is {}", list->key(), list->array().size(), kMaxRules));
  }
  Rules rules;
  std::vector<Problem> problems;
  std::set<std::string> ids;
  for (const Json& object : list->array()) {
    Rule& rule = rules.emplace_back();
    rule.file = file;
    rule.line = object.line();
    try {
      read_rule(object, manifest, kind, costs, rule);
      if (!ids.insert(rule.id).second) object.reject("an earlier rule has the same id");
    } catch (const FileError& error) {
      problems.push_back(error.problems().front());
      problems.back().rule = rule.id.empty() ? fmt::format("#{}", rules.size()) : rule.id;
    }
  }
  if (!problems.empty()) throw FileError(std::move(problems));
  return rules;
}

}  // namespace ingot
