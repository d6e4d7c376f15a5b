#pragma once

#include "ingot/runtime.h"
#include "jit_cache/cache.h"
#include "runtime/compile/library_search.h"
#include "runtime/vendor/libraries.h"

namespace ingot {

// RuntimeOptions with the environment and the defaults applied. Nothing else reads the environment.
struct Settings {
  explicit Settings(const RuntimeOptions& options);

  jit_cache::CacheOptions cache;
  Strings route_files;
  Strings operator_dirs;
  std::string record_shapes;
  std::string nvrtc;
  SearchHints search;
  bool no_compile = false;
  LogCallback log;
  std::string driver;
  vendor::LibraryFiles library_files;
  std::string mm_fp4_backend;  // a value of its feature `backend`
  bool batch_invariant = false;
  std::string nccl;
  bool p2p_disabled = false;
};

}  // namespace ingot
