#pragma once

#include "runtime/engine/engine.h"

namespace ingot::fuzz {

inline const Registry& built_in_registry() {
  static Runtime runtime({.cache_dir = "never-made", .use_environment = false});
  return engine_of(runtime).registry();
}

}  // namespace ingot::fuzz
