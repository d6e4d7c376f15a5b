#include "runtime/compile/library_search.h"

#include <dlfcn.h>

#include <algorithm>

namespace ingot {
namespace {

class FolderList {
 public:
  explicit FolderList(std::string_view component) : component_(component) {}

  void add(const fs::path& folder) {
    std::error_code error;
    if (fs::is_directory(folder, error) &&
        std::find(folders_.begin(), folders_.end(), folder) == folders_.end()) {
      folders_.push_back(folder);
    }
  }

  void add_wheels(const fs::path& site_packages) {
    add(site_packages / "nvidia/cu13/lib");
    add(site_packages / "nvidia" / component_ / "lib");
  }

  // A toolkit, a conda prefix or a Python installation.
  void add_prefix(const fs::path& prefix) {
    for (const char* folder :
         {"lib64", "lib", "extras/CUPTI/lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"}) {
      add(prefix / folder);
    }
    add_python(prefix);
  }

  void add_python(const fs::path& prefix) {
    for (const std::string& name : list_folder(prefix / "lib", IfUnreadable::skip)) {
      if (!name.starts_with("python3")) continue;
      add_wheels(prefix / "lib" / name / "site-packages");
      add_wheels(prefix / "lib" / name / "dist-packages");
    }
  }

  std::vector<fs::path> take() { return std::move(folders_); }

 private:
  std::string_view component_;
  std::vector<fs::path> folders_;
};

// The library or executable that holds this code.
fs::path own_file() {
  Dl_info info{};
  const bool named = ::dladdr(reinterpret_cast<void*>(&own_file), &info) != 0 && info.dli_fname != nullptr &&
                     std::string_view(info.dli_fname).find(".so") != std::string_view::npos;
  std::error_code error;
  return fs::canonical(named ? info.dli_fname : "/proc/self/exe", error);
}

}  // namespace

SearchHints SearchHints::from_environment() {
  const auto list = [](const char* name) { return split(environment_variable(name), ":"); };
  SearchHints hints{
      list("LD_LIBRARY_PATH"), {}, list("PYTHONPATH"), list("PATH"), {"/usr/local/cuda", "/opt/cuda"}};
  for (const char* name : {"CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (std::string prefix = environment_variable(name); !prefix.empty()) {
      hints.prefixes.push_back(std::move(prefix));
    }
  }
  if (const std::string home = environment_variable("HOME"); !home.empty()) {
    hints.system_prefixes.push_back(home + "/.local");
  }
  hints.system_prefixes.insert(hints.system_prefixes.end(), {"/usr/local", "/usr"});
  return hints;
}

std::vector<fs::path> cuda_library_folders(const SearchHints& hints, std::string_view component) {
  FolderList folders(component);
  for (const std::string& folder : hints.library_path) folders.add(folder);
  for (const std::string& prefix : hints.prefixes) folders.add_prefix(prefix);
  for (const std::string& folder : hints.python_path) folders.add_wheels(folder);
  // The Python extension lies in site-packages/<package>, and the command in <prefix>/bin.
  const fs::path above_own_folder = own_file().parent_path().parent_path();
  folders.add_wheels(above_own_folder);
  folders.add_python(above_own_folder);
  for (const char* tool : {"nvcc", "python3"}) {
    for (const fs::path folder : hints.path) {
      std::error_code error;
      if (!fs::exists(folder / tool, error)) continue;
      folders.add_prefix((folder / "..").lexically_normal());
      break;
    }
  }
  for (const std::string& prefix : hints.system_prefixes) folders.add_prefix(prefix);
  return folders.take();
}

}  // namespace ingot
