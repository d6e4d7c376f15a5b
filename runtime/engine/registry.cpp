#include "runtime/engine/registry.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/compile/machine_code.h"
#include "runtime/compile/unit.h"
#include "runtime/engine/settings.h"

namespace ingot {
namespace {

// A user's operator has no C++.
const OperatorDefinition kFolderDefinition{};

std::string allowed_values(const Feature& feature) {
  if (feature.type == Feature::Type::choice) return "one of " + join(feature.choices);
  const Condition& domain = feature.domain;
  const std::string kind = domain.multiple_of != 0 ? "a multiple of " + feature.format(domain.multiple_of)
                           : feature.type == Feature::Type::integer ? "a whole number"
                                                                    : "a number";
  // A bound such as 2^31 - 1 guides nobody.
  const std::string end = domain.max < 1e9 ? " to " + feature.format(domain.max) : "";
  return fmt::format("{} from {}{}", kind, feature.format(domain.min), end);
}

// Names the later ones that are missing too, so that one more try is enough.
[[noreturn]] void refuse_missing(const Features& features, const FeatureValues& values, std::size_t first) {
  Strings others;
  for (std::size_t i = first + 1; i < features.size(); ++i) {
    const Feature& feature = features[i];
    if (std::isnan(values[i]) && !feature.default_value && feature.source == Feature::Source::caller)
      others.push_back(fmt::format("'{}' ({})", feature.name, allowed_values(feature)));
  }
  refuse(features[first].name, "is missing: give {}{}", allowed_values(features[first]),
         others.empty() ? "" : ". Also missing: " + join(others));
}

}  // namespace

Operator::Operator(const OperatorDefinition& of_definition, std::size_t position, Manifest of_manifest)
    : definition(of_definition), index(position), manifest(std::move(of_manifest)) {
  for (const Program& program : manifest.programs) {
    std::vector<int>& values = launch_params.emplace_back();
    for (const std::string_view name : definition.launch_params) {
      const auto param = program.params.find(name);
      values.push_back(param != program.params.end() ? param->second : 0);
    }
  }
}

void Operator::check_and_complete(FeatureValues& values) const {
  for (std::size_t i = Features::kFirstOfCall; i < manifest.features.size(); ++i) {
    const Feature& feature = manifest.features[i];
    double& value = values[i];
    if (std::isnan(value) && feature.default_value) value = *feature.default_value;
    if (!std::isnan(value)) {
      feature.check(value);
    } else if (feature.source == Feature::Source::caller) {
      refuse_missing(manifest.features, values, i);
    }
  }
  if (manifest.backend_feature && values[*manifest.backend_feature] == 0) {
    values[*manifest.backend_feature] = settled_backend;
  }
  if (definition.complete_features != nullptr) definition.complete_features(values);
}

const Program& Operator::program(std::string_view id) const {
  const Program* found = manifest.find(id);
  if (found == nullptr) refuse("program", "names an {}", unknown_name("program", id, manifest.program_ids()));
  return *found;
}

std::vector<StepCall> Operator::steps_of(const Program& program, const FeatureValues& completed) const {
  if (program.steps.empty()) return {};
  const std::vector<FeatureValues> given = definition.features_of_steps(program, completed);
  std::vector<StepCall> calls;
  for (const Step& step : program.steps) {
    const auto is_called = [&](const Operator* callee) { return callee->manifest.op == step.op; };
    calls.push_back({step.name, *std::ranges::find_if(callees, is_called), given.at(calls.size())});
  }
  return calls;
}

Registry::Registry(SourceTree sources, Definitions definitions, const Strings& route_files,
                   const Strings& operator_dirs)
    : sources_(std::move(sources)) {
  for (const OperatorDefinition* definition : definitions) {
    Operator& op = operators_.emplace_back(*definition, operators_.size(),
                                           Manifest::load(sources_, std::string(definition->manifest)));
    for (const Program& program : op.manifest.programs) {
      for (const Step& step : program.steps) {
        const Operator* callee = &named(step.op);
        if (std::ranges::count(op.callees, callee) == 0) op.callees.push_back(callee);
      }
    }
  }

  std::vector<Problem> problems;
  const auto collect = [&](const std::string& file, auto action) {
    try {
      action();
    } catch (const FileError& error) {
      problems.insert(problems.end(), error.problems().begin(), error.problems().end());
    } catch (const Error& error) {
      problems.push_back({file, 0, {}, error.what()});
    }
  };
  for (const fs::path folder : operator_dirs) collect(folder / kFolderManifest, [&] { add_folder(folder); });
  if (!problems.empty()) throw FileError(std::move(problems));

  for (const std::string& file : route_files)
    collect(file, [&] { add_table(read_file(file), file, nullptr); });
  for (const Operator& op : operators_) {
    const bool built_in = op.index < definitions.size();
    if (built_in && op.definition.table.empty()) continue;
    const std::string file =
        built_in ? fmt::format("built-in {}", op.definition.table)
                 : (fs::path(operator_dirs[op.index - definitions.size()]) / kFolderTable).string();
    for (const Architecture architecture : kArchitectures) {
      // Rules for programs that are newer than the tuner's table come before it.
      for (const std::string_view folder : {"newer/", ""}) {
        const auto tuned =
            sources_.find(fmt::format("routes/{}/{}{}.json", name_of(architecture), folder, op.manifest.op));
        if (!built_in || tuned == sources_.end()) continue;
        const std::string name = fmt::format("built-in {}", tuned->first);
        collect(name, [&] { add_table(tuned->second, name, &op); });
      }
    }
    collect(file, [&] {
      add_table(built_in ? std::string(sources_.at(op.definition.table)) : read_file(file), file, &op);
    });
  }
  if (!problems.empty()) throw FileError(std::move(problems));
}

void Registry::settle_backends(const Settings& settings) {
  for (Operator& op : operators_) {
    if (op.definition.backend_setting == nullptr || !op.manifest.backend_feature) continue;
    op.settled_backend =
        op.manifest.features[*op.manifest.backend_feature].parse(settings.*op.definition.backend_setting);
  }
}

const std::string& Registry::code_of(const Operator& op, Architecture architecture) const {
  return op.codes.at(static_cast<std::size_t>(architecture)).get([&] {
    std::string code = operator_digest(sources_, op.manifest, architecture);
    for (const Operator* callee : op.callees) {
      const std::string joined = code + operator_digest(sources_, callee->manifest, architecture);
      code = short_digest(joined).substr(0, code.size());
    }
    return std::make_unique<std::string>(code);
  });
}

void Registry::add_folder(const fs::path& folder) {
  Manifest manifest = folders_.read(folder, sources_);
  if (find(manifest.op) != nullptr)
    fail(ErrorCode::invalid_file, "there is already an operator '{}'", manifest.op);
  operators_.emplace_back(kFolderDefinition, operators_.size(), std::move(manifest));
}

void Registry::add_table(std::string_view text, const std::string& file, const Operator* owner) {
  const Json table = Json::parse(text, file);
  const Json& name = table_operator(table);
  if (owner != nullptr && name.string() != owner->manifest.op) {
    name.reject(fmt::format("'op' must be '{}', as in the manifest", owner->manifest.op));
  }
  for (Operator& op : operators_) {
    if (op.manifest.op != name.string()) continue;
    for (Rule& rule : read_rules(table, file, op.manifest, RuleList::programs))
      op.rules.push_back(std::move(rule));
    for (Rule& rule : read_rules(table, file, op.manifest, RuleList::launches)) {
      op.launch_rules.push_back(std::move(rule));
    }
    for (Rule& rule : read_rules(table, file, op.manifest, RuleList::costs, op.definition.costs))
      op.cost_rules.push_back(std::move(rule));
    return;
  }
  name.reject(unknown_name("operator", name.string(), names()));
}

Strings Registry::names() const {
  return names_of(operators_, [](const Operator& op) { return op.manifest.op; });
}

const Operator* Registry::find(std::string_view name) const {
  for (const Operator& op : operators_) {
    if (op.manifest.op == name) return &op;
  }
  return nullptr;
}

const Operator& Registry::named(std::string_view name) const {
  const Operator* op = find(name);
  if (op == nullptr) refuse("op", "names an {}", unknown_name("operator", name, names()));
  return *op;
}

const Operator& Registry::defined_by(const OperatorDefinition& definition) const {
  for (const Operator& op : operators_) {
    if (&op.definition == &definition) return op;
  }
  refuse("runtime", "lacks the operator of {}", definition.manifest);
}

std::vector<const Operator*> Registry::matching(std::string_view name) const {
  if (!name.empty()) return {&named(name)};
  std::vector<const Operator*> all;
  for (const Operator& op : operators_) all.push_back(&op);
  return all;
}

std::vector<const Operator*> Registry::matching_with_callees(std::string_view name) const {
  std::vector<const Operator*> all = matching(name);
  if (!name.empty()) std::ranges::copy(named(name).callees, std::back_inserter(all));
  return all;
}

}  // namespace ingot
