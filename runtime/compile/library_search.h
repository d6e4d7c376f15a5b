// Where NVIDIA's libraries are installed: toolkits, conda prefixes and wheels.
#pragma once

#include <vector>

#include "runtime/base/files.h"

namespace ingot {

// The values that steer the search, read once so that a later miss does not race with setenv().
struct SearchHints {
  Strings library_path;  // LD_LIBRARY_PATH
  Strings prefixes;      // CUDA_HOME, CUDA_PATH, VIRTUAL_ENV, CONDA_PREFIX
  Strings python_path;   // PYTHONPATH
  Strings path;          // PATH
  Strings system_prefixes;

  static SearchHints from_environment();
};

// The existing folders that may hold a library, the most deliberate choice first. `component` is its
// folder in CUDA 12's wheels, such as "cuda_nvrtc".
std::vector<fs::path> cuda_library_folders(const SearchHints& hints, std::string_view component);

}  // namespace ingot
