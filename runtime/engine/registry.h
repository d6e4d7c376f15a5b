// The operators of one runtime, each with its programs and its merged route table.
#pragma once

#include <array>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/base/lazy.h"
#include "runtime/catalog/operator_folder.h"
#include "runtime/route/costs.h"

namespace ingot {

struct Settings;

// What an operator's C++ adds to its files. It must outlive the registry.
struct OperatorDefinition {
  std::string_view manifest;  // paths in the source tree
  std::string_view table;     // empty if every call names its program
  // Fills in derived features, and hints that the caller left out.
  void (*complete_features)(FeatureValues&) = nullptr;
  // Template parameters that the host needs in order to launch.
  std::span<const std::string_view> launch_params{};
  // Some legal calls have no program on some devices, and fail when they are made.
  bool partial = false;
  // The setting that names a back end for the calls that name none.
  std::string Settings::*backend_setting = nullptr;
  // What a program's steps give their operators, in the order of the manifest.
  std::vector<FeatureValues> (*features_of_steps)(const Program&, const FeatureValues& completed) = nullptr;
  // What its plans take from "cost_rules": at most kMostCosts.
  std::span<const Cost> costs{};
};

struct Operator;

struct StepCall {
  std::string_view name;
  const Operator* op = nullptr;
  FeatureValues given{};
};

struct Operator {
  Operator(const OperatorDefinition& of_definition, std::size_t position, Manifest of_manifest);
  Operator(const Operator&) = delete;  // the rules point into the manifest
  Operator& operator=(const Operator&) = delete;

  const OperatorDefinition& definition;
  std::size_t index;  // in its registry
  Manifest manifest;
  Rules rules;         // users' first
  Rules launch_rules;  // likewise
  Rules cost_rules;    // likewise
  // For each program, the values of definition.launch_params; 0 where it has none.
  std::vector<std::vector<int>> launch_params;
  // What completing a call puts in place of the back end "auto", which is 0.
  double settled_backend = 0;
  std::vector<const Operator*> callees;                                // of its programs' steps, each once
  mutable std::array<Lazy<std::string>, kArchitectures.size()> codes;  // for Registry::code_of()

  // Throws Error(invalid_argument), naming the feature, if one is missing or outside its domain.
  void check_and_complete(FeatureValues& values) const;
  // Throws Error(invalid_argument) if there is none.
  [[nodiscard]] const Program& program(std::string_view id) const;
  // For a call that the program can run. Empty if the program has no steps.
  [[nodiscard]] std::vector<StepCall> steps_of(const Program& program, const FeatureValues& completed) const;
};

using Definitions = std::span<const OperatorDefinition* const>;

class Registry {
 public:
  // Throws FileError with the problems of all manifests, or else of all tables.
  Registry(SourceTree sources, Definitions definitions, const Strings& route_files,
           const Strings& operator_dirs = {});
  Registry(const Registry&) = delete;  // the tree points into the folders
  Registry& operator=(const Registry&) = delete;

  // Before any call.
  void settle_backends(const Settings& settings);

  [[nodiscard]] const SourceTree& sources() const { return sources_; }
  [[nodiscard]] const std::deque<Operator>& operators() const { return operators_; }
  [[nodiscard]] Strings names() const;

  // Null if there is none.
  [[nodiscard]] const Operator* find(std::string_view name) const;
  // These throw Error(invalid_argument) if there is none.
  [[nodiscard]] const Operator& named(std::string_view name) const;
  [[nodiscard]] const Operator& defined_by(const OperatorDefinition& definition) const;
  // The named one, or all for an empty name.
  [[nodiscard]] std::vector<const Operator*> matching(std::string_view name) const;
  // Those, and the operators that their steps call.
  [[nodiscard]] std::vector<const Operator*> matching_with_callees(std::string_view name) const;
  // Its operator_digest(), joined with those of the operators that its steps call.
  [[nodiscard]] const std::string& code_of(const Operator& op, Architecture architecture) const;

 private:
  void add_folder(const fs::path& folder);
  // With an `owner`, the table must be that operator's.
  void add_table(std::string_view text, const std::string& file, const Operator* owner);

  OperatorFolders folders_;
  SourceTree sources_;
  std::deque<Operator> operators_;
};

}  // namespace ingot
