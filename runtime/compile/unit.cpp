#include "runtime/compile/unit.h"

#include "runtime/base/error.h"
#include "runtime/base/hash.h"

namespace ingot {
namespace {

constexpr std::size_t kKeyBytes = 16;

// Consumes `token`, and the blanks before it, from the front of `line`.
bool consume(std::string_view& line, std::string_view token) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  if (!line.starts_with(token)) return false;
  line.remove_prefix(token.size());
  return true;
}

// Conditionals are ignored, so this may take too much. It cannot take too little unnoticed: the
// compiler is given no other headers.
void collect_includes(std::string_view text, const SourceTree& sources, CompileUnit& unit) {
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!consume(line, "#") || !consume(line, "include") || !consume(line, "\"")) continue;
    const std::string_view path = line.substr(0, line.find('"'));
    const auto file = sources.find(path);
    if (file == sources.end()) {
      fail(ErrorCode::compile_failed, "{} includes \"{}\", which does not exist", unit.name(), path);
    }
    if (unit.headers.insert(*file).second) collect_includes(file->second, sources, unit);
  }
}

}  // namespace

CompileUnit::CompileUnit(const SourceTree& sources, const Program& of_program, const Build& of_build)
    : program(of_program), build(of_build), main_source(fmt::format("#include \"{}\"\n", program.source)) {
  collect_includes(main_source, sources, *this);
  options = {
      fmt::format("--gpu-architecture={}", name_of(build.target)),
      "--std=c++20",
      "--device-as-default-execution-space",
      "--minimal",
      "--no-source-include",
      // Otherwise NVRTC initialises the driver to reach a cache of its own, which rules out fork().
      "--no-cache",
      "--ptxas-options=-v",
      "-DINGOT_ENTRY=" + program.entry_point(),
      fmt::format("-DINGOT_THREADS={}", build.threads),
      fmt::format("-DINGOT_BLOCKS_PER_SM={}", build.blocks_per_sm),
      fmt::format("-DINGOT_CLUSTER={}", build.cluster),
      fmt::format("-DINGOT_SHARED_BYTES={}", build.shared_bytes),
  };
  for (const auto& [param, value] : program.params) options.push_back(fmt::format("-D{}={}", param, value));

  // Each field is labelled and sized, so no two units run together into the same bytes.
  std::string hashed;
  const auto add = [&](std::string_view label, std::string_view value) {
    hashed += fmt::format("{} {}\n", label, value.size());
    hashed += value;
  };
  for (const std::string& option : options) add("option", option);
  add("main", main_source);
  for (const auto& [path, text] : headers) {
    add("include", path);
    add("text", text);
  }
  key = to_hex(sha256(hashed).substr(0, kKeyBytes));
}

std::string CompileUnit::name() const {
  return fmt::format("{} for {}", program.name(), name_of(build.target));
}

}  // namespace ingot
