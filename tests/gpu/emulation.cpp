#include "tests/gpu/emulation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/compile/compiler.h"
#include "tests/support/scratch.h"

namespace ingot::test {

bool emulate(std::string_view target_name) {
  const Platform platform = Platform::parse(target_name);
  const Target target = platform.targets.front();
  const int device = number_of(targets_of(platform.devices.back()).front());
  for (const std::string& path : {usual_nvrtc(), newer_nvrtc()}) {
    if (path.empty()) continue;
    const NvrtcFile nvrtc = find_nvrtc(path, {});
    if (!Compiler(nvrtc).knows(target)) continue;
    const auto set = [](const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); };
    set("INGOT_TEST_CACHE_DIR",
        fmt::format("{}/emulated/{}-{}", shared_cache_options().cache_dir, name_of(target), nvrtc.build_id));
    set("INGOT_DRIVER", INGOT_EMULATOR);
    set("INGOT_FAKE_GPU", fmt::format("{}.{}", device / 10, device % 10));
    ::setenv("INGOT_FAKE_SMS", "16", 0);  // few, unless the caller has set more
    set("INGOT_NVRTC", INGOT_EMULATOR_NVRTC);
    set("INGOT_EMULATOR_NVRTC", path);
    set("INGOT_EMULATOR_TARGET", std::string(name_of(target)));
    // The real libraries need a real driver.
    for (const char* library : {"INGOT_CUBLASLT", "INGOT_CUDNN", "INGOT_NCCL"})
      set(library, "/absent/library.so");
    return true;
  }
  return false;
}

std::optional<Target> emulated_target() {
  return target_named(environment_variable("INGOT_EMULATOR_TARGET"));
}

}  // namespace ingot::test
