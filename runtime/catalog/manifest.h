// An operator's manifest: the features of its calls, and the finite set of its programs.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/base/architecture.h"
#include "runtime/catalog/signature.h"
#include "runtime/catalog/source_tree.h"

namespace ingot {

// How a program is compiled and launched for one target.
struct Build {
  Target target{};
  int threads = 0;
  int blocks_per_sm = 1;
  int cluster = 1;  // blocks along x
  int shared_bytes = 0;
};

// One dimension of a grid: a block for every `per_block` of a feature.
struct GridAxis {
  std::size_t feature = 0;
  std::int64_t per_block = 1;
};

// One of the calls that a program makes to other operators.
struct Step {
  std::string name;
  std::string op;
};

// A template, its parameter values and an ID; or else a call to a library, or calls to other operators.
struct Program {
  std::string op;
  std::string id;
  std::size_t index = 0;  // in its manifest
  std::string description;
  std::string source;  // path in the source tree, below include_root
  std::map<std::string, int, std::less<>> params;
  Conditions limits;  // what it can run, not what it is good at
  std::vector<Build> builds;

  // Only the programs of a built-in operator have these.
  bool helper = false;             // launched for other programs, and never routed or pinned
  std::vector<std::size_t> needs;  // the helpers that it may launch, by index
  // With this it has no source, its builds give only their targets, and its last limit is the library's
  // version.
  std::optional<Library> library;
  std::vector<Step> steps;  // with these too it has no source, and its builds give only their targets

  // Only the programs of a user's operator have these.
  std::string include_root;    // where its folder is in the source tree; searched before the tree's top
  std::string declarations;    // compiled before the template
  std::vector<GridAxis> grid;  // empty for a persistent kernel

  // Null if the program does not list the target.
  [[nodiscard]] const Build* build_for(Target target) const;
  // For those of the targets that it lists, in their order.
  [[nodiscard]] std::vector<const Build*> builds_for(std::span<const Target> targets) const;

  [[nodiscard]] bool has_code() const { return !library && steps.empty(); }
  // "ingot", or its library's name.
  [[nodiscard]] std::string_view backend() const { return library ? name_of(*library) : "ingot"; }
  // "op/id"
  [[nodiscard]] std::string name() const { return op + "/" + id; }
  // The kernel's symbol, as profilers show it.
  [[nodiscard]] std::string entry_point() const { return "ingot_" + op + "_" + id; }
};

// Of an operator whose programs take their block and cluster sizes at launch, from a table's "launch_rules".
struct LaunchShapes {
  // Each is routed as a program is, and has an ID such as "128x7", but no source.
  std::vector<Program> shapes;
  // A choice that a call may leave open. Launch rules see the last value that its program's limits list.
  std::size_t settled_feature = 0;

  [[nodiscard]] FeatureValues settled_by(const Program& program, FeatureValues values) const;
};

// Comes before the launch shape in a pin.
inline constexpr char kShapeMark = '@';

// Null if there is none.
const Program* find_program(std::span<const Program> programs, std::string_view id);

struct Manifest {
  enum class Origin { built_in, folder };

  std::string op;
  Features features;
  std::vector<Program> programs;
  std::optional<Signature> signature{};  // of a user's operator

  // Of an operator that has libraries' programs: its choice `backend`, by which a call names who is to run
  // it. The first value is "auto".
  std::optional<std::size_t> backend_feature{};

  std::optional<LaunchShapes> launch{};

  // These throw FileError. `folder` is where the templates are in the tree, with its last slash.
  static Manifest load(const SourceTree& sources, const std::string& path);
  static void check_envelope(const Json& root, Origin origin);
  static Manifest read(const Json& root, const SourceTree& sources, const std::string& folder, Origin origin);

  // Null if there is none.
  [[nodiscard]] const Program* find(std::string_view id) const { return find_program(programs, id); }
  [[nodiscard]] Strings program_ids() const;
};

}  // namespace ingot
