#include "runtime/compile/unit.h"

#include "runtime/base/error.h"
#include "runtime/base/hash.h"

namespace ingot {
namespace {

constexpr std::size_t kKeyBytes = 16;

// This may take too much. It cannot take too little unnoticed: the compiler is given no other headers.
void collect_includes(std::string_view text, const SourceTree& sources, CompileUnit& unit) {
  const std::string& root = unit.program.include_root;
  for (const std::string_view path : quoted_includes(text)) {
    auto file = sources.find(root + std::string(path));
    const bool own = file != sources.end();
    if (!own) file = sources.find(path);
    if (file == sources.end()) {
      fail(ErrorCode::compile_failed, "{} includes \"{}\", which does not exist{}", unit.name(), path,
           root.empty() ? "" : "; paths start at the operator's folder, and stay inside it");
    }
    if (unit.headers.emplace(file->first.substr(own ? root.size() : 0), file->second).second) {
      collect_includes(file->second, sources, unit);
    }
  }
}

// A kernel that took anything but the declared struct would read rubbish.
constexpr std::string_view kSignatureCheck =
    R"cuda(template <class> constexpr bool ingot_takes_arguments = false;
template <> constexpr bool ingot_takes_arguments<void(Arguments)> = true;
namespace ingot::kernels { struct LaunchState; }
template <> constexpr bool ingot_takes_arguments<void(Arguments, ingot::kernels::LaunchState)> = true;
static_assert(ingot_takes_arguments<decltype(INGOT_ENTRY)>, "declare the kernel as INGOT_KERNEL(Arguments args)");
)cuda";

std::string main_source_of(const Program& program) {
  const std::string include = fmt::format("#include \"{}\"\n", program.source);
  return program.declarations.empty() ? include
                                      : program.declarations + include + std::string(kSignatureCheck);
}

}  // namespace

CompileUnit::CompileUnit(const SourceTree& sources, const Program& of_program, const Build& of_build)
    : program(of_program), build(of_build), main_source(main_source_of(program)) {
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
  key = short_digest(hashed);
}

std::string short_digest(std::string_view bytes) { return to_hex(sha256(bytes).substr(0, kKeyBytes)); }

std::string identity_of(const Manifest& manifest, const Program& program, const Build& build,
                        const std::function<std::string(const Program&, const Build&)>& of_kernel) {
  if (program.has_code()) return of_kernel(program, build);
  std::string hashed = fmt::format("{} {} {}", program.name(), program.backend(), name_of(build.target));
  for (const auto& [param, value] : program.params) hashed += fmt::format(" {}={}", param, value);
  for (const std::size_t index : program.needs) {
    const Program& helper = manifest.programs[index];
    hashed += " " + of_kernel(helper, *helper.build_for(build.target));
  }
  return short_digest(hashed);
}

std::string proof_key(const SourceTree& sources, const Manifest& manifest, const Program& program,
                      const Build& build) {
  return identity_of(manifest, program, build, [&](const Program& kernel, const Build& its_build) {
    return CompileUnit(sources, kernel, its_build).key;
  });
}

std::string CompileUnit::name() const {
  return fmt::format("{} for {}", program.name(), name_of(build.target));
}

}  // namespace ingot
