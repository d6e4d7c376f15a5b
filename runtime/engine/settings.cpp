#include "runtime/engine/settings.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/base/error.h"

namespace ingot {
namespace {

class Variables {
 public:
  explicit Variables(bool enabled) : enabled_(enabled) {}

  [[nodiscard]] std::string text(const std::string& given, const char* name) const {
    return given.empty() && enabled_ ? environment_variable(name) : given;
  }

  [[nodiscard]] Strings list(const char* option, Strings given, const char* name) const {
    // It would mean the working directory.
    if (std::count(given.begin(), given.end(), "") != 0) refuse(option, "holds an empty path");
    for (std::string& item : split(text({}, name), ":")) given.push_back(std::move(item));
    return given;
  }

  [[nodiscard]] bool flag(const char* name) const {
    const std::string value = lower_case(text({}, name));
    if (value == "1" || value == "true" || value == "on" || value == "yes") return true;
    if (value.empty() || value == "0" || value == "false" || value == "off" || value == "no") return false;
    refuse(name, "must be 1 or 0, not \"{}\"", value);
  }

  [[nodiscard]] std::string backend(const char* name) const {
    std::string value = lower_case(text({}, name));
    if (value.empty() || value == "auto") return "auto";
    if (value == "ingot" || value == "cutlass") return "ingot";
    for (const Library library : kLibraries) {
      if (value == name_of(library)) return value;
    }
    refuse(name, "must be auto, ingot, cutlass, cublaslt or cudnn, not \"{}\"", value);
  }

 private:
  bool enabled_;
};

std::string default_cache_dir() {
  // The XDG specification says to ignore a relative path.
  if (const std::string xdg = environment_variable("XDG_CACHE_HOME"); xdg.starts_with('/')) {
    return xdg + "/ingot";
  }
  const std::string home = environment_variable("HOME");
  return home.empty() ? "" : home + "/.cache/ingot";
}

// The host may change its working directory later.
std::string anchored(const std::string& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  return error ? path : absolute.lexically_normal().string();
}

}  // namespace

Settings::Settings(const RuntimeOptions& options)
    : search(SearchHints::from_environment()), log(options.log) {
  const Variables variables(options.use_environment);
  std::string writable = variables.text(options.cache_dir, "INGOT_CACHE_DIR");
  if (writable.empty()) writable = default_cache_dir();
  const Strings readonly =
      variables.list("readonly_cache_dirs", options.readonly_cache_dirs, "INGOT_READONLY_CACHE_DIRS");
  const bool trusted =
      options.allow_world_writable_cache || variables.flag("INGOT_ALLOW_WORLD_WRITABLE_CACHE");
  if (!writable.empty()) cache.roots.push_back({anchored(writable), true, trusted});
  for (const std::string& folder : readonly) cache.roots.push_back({anchored(folder), false, trusted});

  route_files = variables.list("route_files", options.route_files, "INGOT_ROUTES");
  // A folder that both an option and the variable name is one operator.
  for (const std::string& folder :
       variables.list("operator_dirs", options.operator_dirs, "INGOT_OPERATORS")) {
    const auto same = [&](const std::string& earlier) {
      std::error_code error;
      return fs::equivalent(earlier, folder, error);
    };
    if (std::none_of(operator_dirs.begin(), operator_dirs.end(), same)) operator_dirs.push_back(folder);
  }
  record_shapes = anchored(variables.text(options.record_shapes, "INGOT_RECORD_SHAPES"));
  nvrtc = anchored(variables.text(options.nvrtc, "INGOT_NVRTC"));
  nccl = variables.text({}, "INGOT_NCCL");
  if (nccl.empty()) nccl = "libnccl.so.2";
  // NCCL's own variables, which describe the machine: it reads them whatever the options say, and so does
  // Ingot.
  const std::string p2p_level = lower_case(environment_variable("NCCL_P2P_LEVEL"));
  p2p_disabled = std::strtol(environment_variable("NCCL_P2P_DISABLE").c_str(), nullptr, 0) != 0 ||
                 p2p_level == "loc" || p2p_level == "0";
  no_compile = options.no_compile || variables.flag("INGOT_NO_COMPILE");
  if (!log) log = log_to_stderr(variables.flag("INGOT_VERBOSE") ? LogLevel::info : LogLevel::warning);
  driver = variables.text(options.driver, "INGOT_DRIVER");
  if (driver.empty()) driver = "libcuda.so.1";
  for (const Library library : kLibraries) {
    const std::string file = variables.text({}, vendor::variable_of(library));
    // A bare name is for the dynamic loader to find.
    library_files[static_cast<std::size_t>(library)] =
        file.find('/') != std::string::npos ? anchored(file) : file;
  }
  mm_fp4_backend = variables.backend("INGOT_MM_FP4_BACKEND");
  batch_invariant = options.batch_invariant || variables.flag("INGOT_BATCH_INVARIANT");
}

}  // namespace ingot
