// What a GPU is (its architecture) and what code is compiled for (a target).
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/version.h"

namespace ingot {

enum class Architecture { sm_90, sm_100, sm_103, sm_107 };
enum class Target { sm_90a, sm_100a, sm_103a, sm_107a, sm_100f };

inline constexpr std::array kArchitectures = {Architecture::sm_90, Architecture::sm_100, Architecture::sm_103,
                                              Architecture::sm_107};
inline constexpr std::array kTargets = {Target::sm_90a, Target::sm_100a, Target::sm_103a, Target::sm_107a,
                                        Target::sm_100f};

// The first NVRTC with family targets and --no-cache.
inline constexpr Version kOldestNvrtc{12, 8};
// The first with family targets, and so with code for every architecture.
inline constexpr Version kFamilyNvrtc{12, 9};
// What one block may use on every supported architecture.
inline constexpr int kMaxSharedBytes = 232448;
// What it may use on sm_107, in the oversized mode, which leaves 8 KiB of L1.
inline constexpr int kOversizedSharedBytes = 334848;

constexpr int max_shared_bytes(Architecture architecture) {
  return architecture == Architecture::sm_107 ? kOversizedSharedBytes : kMaxSharedBytes;
}
constexpr int max_shared_bytes(Target target) {
  return target == Target::sm_107a ? kOversizedSharedBytes : kMaxSharedBytes;
}

std::string_view name_of(Architecture architecture);
std::string_view name_of(Target target);
std::optional<Target> target_named(std::string_view name);

// 103 for sm_103a.
int number_of(Target target);
Version nvrtc_needed_for(Target target);

// The targets whose code runs on the architecture, best first.
std::span<const Target> targets_of(Architecture architecture);

// Throws Error(unsupported_device), naming the GPU, if it has none of Ingot's architectures.
Architecture architecture_of(int major, int minor, std::string_view gpu_name);

// What --arch names: a device, which takes its best target, or exactly one target.
struct Platform {
  std::string_view name;
  std::vector<Architecture> devices;  // all that it stands for; never empty
  std::span<const Target> targets;
  bool names_target = false;

  static Platform of(Architecture architecture);
  static Platform of(Target target);
  // Takes sm_100a, SM100A, 100a, 10.0a and compute_100a alike.
  static Platform parse(std::string_view text);
  // Separated by commas, semicolons or spaces; repeats are dropped.
  static std::vector<Platform> parse_list(std::string_view text);
};

}  // namespace ingot
