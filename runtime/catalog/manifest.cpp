#include "runtime/catalog/manifest.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/base/input_limits.h"
#include "runtime/catalog/launch_shapes.h"

namespace ingot {
namespace {

constexpr int kSchema = 1;

int read_int(const Json& object, std::string_view key, int min, int max) {
  const Json* value = object.find(key);
  return value != nullptr ? static_cast<int>(value->integer(min, max)) : min;
}

std::optional<Target> target_spelt(std::string_view text) {
  try {
    const Platform platform = Platform::parse(text);
    return platform.names_target ? std::optional(platform.targets.front()) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Build read_build(const Json& object, const Program& program) {
  const std::optional<Target> target = target_spelt(object.key());
  if (!target) {
    object.reject(
        unknown_name("target", object.key(), names_of(kTargets, [](Target t) { return name_of(t); })));
  }
  if (program.build_for(*target) != nullptr)
    object.reject(fmt::format("target {} appears twice", name_of(*target)));
  if (!program.has_code()) {
    if (!object.members().empty()) object.reject("a library or a step chooses its own launch shape");
    return {*target};
  }
  object.allow_only({"threads", "blocks_per_sm", "cluster", "shared_bytes"});
  return {*target, static_cast<int>(object.at("threads").integer(32, 1024)),
          read_int(object, "blocks_per_sm", 1, 32), read_int(object, "cluster", 1, 8),
          read_int(object, "shared_bytes", 0, max_shared_bytes(*target))};
}

std::vector<GridAxis> read_grid(const Json& list, const Features& features) {
  if (list.is_string() && list.string() == "persistent") return {};
  if (!list.is_array() || list.array().empty() || list.array().size() > 3) {
    list.reject("'grid' must be \"persistent\", or a list of one to three axes");
  }
  std::vector<GridAxis> grid;
  for (const Json& axis : list.array()) {
    axis.allow_only({"over", "per_block"});
    grid.push_back({read_size_feature(axis.at("over"), features), read_int(axis, "per_block", 1, INT32_MAX)});
  }
  return grid;
}

void read_source(const Json& object, const Manifest& manifest, const SourceTree& sources,
                 const std::string& folder, Program& program) {
  program.source = object.at("source").string();
  if (manifest.signature) {
    program.include_root = folder;
    program.declarations = manifest.signature->declaration();
    program.grid = read_grid(object.at("grid"), manifest.features);
  } else {
    program.source.insert(0, folder);
  }
  if (!sources.contains(program.include_root + program.source)) {
    object.at("source").reject("there is no file " + program.source);
  }
}

void read_library(const Json& object, Manifest& manifest, Program& program) {
  const Json& name = object.at("library");
  for (const Library library : kLibraries) {
    if (name_of(library) == name.string()) program.library = library;
  }
  if (!program.library) {
    name.reject(
        unknown_name("library", name.string(), names_of(kLibraries, [](Library l) { return name_of(l); })));
  }
  const Feature* backend = manifest.features.find("backend");
  if (backend == nullptr ||
      std::count(backend->choices.begin(), backend->choices.end(), name.string()) == 0) {
    name.reject(fmt::format("'{}' must be a value of the feature 'backend'", name.string()));
  }
  manifest.backend_feature = backend->domain.feature;
  const Feature& version = manifest.features.version_of(*program.library);
  program.limits.push_back({.feature = version.domain.feature,
                            .min = version.read(object.at("min_version")),
                            .library = program.library});
}

void read_needs(const Json& list, const Manifest& manifest, Program& program) {
  for (const Json& item : list.array()) {
    const Program* helper = manifest.find(item.string());
    if (helper == nullptr || !helper->helper) {
      item.reject(fmt::format("'{}' is not a helper that comes earlier in the list", item.string()));
    }
    for (const Build& build : program.builds) {
      if (helper->build_for(build.target) == nullptr) {
        item.reject(fmt::format("helper '{}' has no code for {}", helper->id, name_of(build.target)));
      }
    }
    program.needs.push_back(helper->index);
  }
}

Strings program_keys(const Json& object, const Manifest& manifest) {
  Strings keys = {"id", "description", "params", "limits", "targets"};
  if (manifest.signature) {
    keys.insert(keys.end(), {"source", "grid"});
  } else if (object.find("library") != nullptr) {
    keys.insert(keys.end(), {"library", "min_version", "needs"});
  } else if (object.find("steps") != nullptr) {
    keys.insert(keys.end(), {"steps", "needs"});
  } else {
    keys.insert(keys.end(), {"source", "helper", "needs"});
  }
  return keys;
}

Program read_program(const Json& object, Manifest& manifest, const SourceTree& sources,
                     const std::string& folder) {
  object.allow_only(program_keys(object, manifest));
  Program program;
  program.op = manifest.op;
  program.id = checked_identifier(object.at("id").string(), object.at("id"));
  if (manifest.find(program.id) != nullptr) {
    object.reject(fmt::format("program '{}' appears twice", program.id));
  }
  program.index = manifest.programs.size();
  program.description = object.string_or_empty("description");
  if (const Json* params = object.find("params")) {
    for (const Json& param : params->members()) {
      program.params[checked_identifier(param.key(), param)] =
          static_cast<int>(param.integer(INT32_MIN, INT32_MAX));
    }
  }
  if (const Json* limits = object.find("limits")) {
    program.limits = manifest.features.read_conditions(*limits, Features::Scope::call);
  }
  if (object.find("library") != nullptr) {
    read_library(object, manifest, program);
  } else if (const Json* steps = object.find("steps")) {
    for (const Json& step : steps->members()) program.steps.push_back({step.key(), step.string()});
    if (program.steps.empty()) steps->reject("'steps' is empty");
  } else {
    read_source(object, manifest, sources, folder, program);
  }
  for (const Json& build : object.at("targets").members())
    program.builds.push_back(read_build(build, program));
  if (program.builds.empty()) object.at("targets").reject("'targets' is empty");
  if (const Json* helper = object.find("helper")) program.helper = helper->boolean();
  if (const Json* needs = object.find("needs")) read_needs(*needs, manifest, program);
  return program;
}

}  // namespace

const Build* Program::build_for(Target target) const {
  for (const Build& build : builds) {
    if (build.target == target) return &build;
  }
  return nullptr;
}

std::vector<const Build*> Program::builds_for(std::span<const Target> targets) const {
  std::vector<const Build*> listed;
  for (const Target target : targets) {
    if (const Build* build = build_for(target)) listed.push_back(build);
  }
  return listed;
}

Manifest Manifest::load(const SourceTree& sources, const std::string& path) {
  const Json root = Json::parse(sources.at(path), path);
  check_envelope(root, Origin::built_in);
  return read(root, sources, path.substr(0, path.rfind('/') + 1), Origin::built_in);
}

void Manifest::check_envelope(const Json& root, Origin origin) {
  root.require_schema(kSchema);
  Strings keys = {"schema", "op", "description", "features", "programs"};
  if (origin == Origin::folder) keys.insert(keys.end(), {"arguments", "pdl"});
  if (origin == Origin::built_in) keys.emplace_back("launch");
  root.allow_only(keys);
  const Json& programs = root.at("programs");
  if (programs.array().empty()) programs.reject("'programs' is empty");
  if (programs.array().size() > kMaxPrograms) {
    programs.reject(
        fmt::format("there are {} programs, and the limit is {}", programs.array().size(), kMaxPrograms));
  }
}

Manifest Manifest::read(const Json& root, const SourceTree& sources, const std::string& folder,
                        Origin origin) {
  Manifest manifest{
      checked_identifier(root.at("op").string(), root.at("op")), Features(root.at("features")), {}};
  if (origin == Origin::folder) manifest.signature.emplace(root, manifest.features);
  for (const Json& program : root.at("programs").array()) {
    manifest.programs.push_back(read_program(program, manifest, sources, folder));
  }
  if (const Json* launch = root.find("launch")) manifest.launch = read_launch_shapes(*launch, manifest);
  return manifest;
}

const Program* find_program(std::span<const Program> programs, std::string_view id) {
  for (const Program& program : programs) {
    if (program.id == id) return &program;
  }
  return nullptr;
}

Strings Manifest::program_ids() const {
  return names_of(programs, [](const Program& program) { return program.id; });
}

}  // namespace ingot
