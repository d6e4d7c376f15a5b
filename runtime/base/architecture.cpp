#include "runtime/base/architecture.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace ingot {
namespace {

struct TargetFacts {
  std::string_view name;
  int number;
  Version nvrtc;
};

constexpr std::array<TargetFacts, kTargets.size()> kTargetFacts = {{
    {"sm_90a", 90, kOldestNvrtc},
    {"sm_100a", 100, kOldestNvrtc},
    {"sm_103a", 103, kFamilyNvrtc},
    {"sm_107a", 107, {13, 4}},
    {"sm_100f", 100, kFamilyNvrtc},
}};

struct ArchitectureFacts {
  std::string_view name;
  std::array<Target, 2> targets;
  std::size_t target_count;
};

constexpr std::array<ArchitectureFacts, kArchitectures.size()> kArchitectureFacts = {{
    {"sm_90", {Target::sm_90a}, 1},
    {"sm_100", {Target::sm_100a, Target::sm_100f}, 2},
    {"sm_103", {Target::sm_103a, Target::sm_100f}, 2},
    {"sm_107", {Target::sm_107a, Target::sm_100f}, 2},
}};

const TargetFacts& facts(Target target) { return kTargetFacts[static_cast<std::size_t>(target)]; }

const ArchitectureFacts& facts(Architecture architecture) {
  return kArchitectureFacts[static_cast<std::size_t>(architecture)];
}

template <class Items>
std::string listed(const Items& items) {
  return join(names_of(items, [](auto item) { return name_of(item); }));
}

std::string canonical_name(std::string_view text) {
  std::string name = lower_case(text);
  for (const std::string_view prefix : {"compute", "sm", "_"}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  // Only the point before a one-digit minor version goes: 10.0 is sm_100, but 1.00 is nothing.
  const std::size_t digits_end = std::min(name.find_first_not_of("0123456789."), name.size());
  if (digits_end >= 3 && name[digits_end - 2] == '.') name.erase(digits_end - 2, 1);
  return "sm_" + name;
}

}  // namespace

std::string_view name_of(Architecture architecture) { return facts(architecture).name; }
std::string_view name_of(Target target) { return facts(target).name; }
int number_of(Target target) { return facts(target).number; }
Version nvrtc_needed_for(Target target) { return facts(target).nvrtc; }

std::optional<Target> target_named(std::string_view name) {
  for (const Target target : kTargets) {
    if (name_of(target) == name) return target;
  }
  return std::nullopt;
}

std::span<const Target> targets_of(Architecture architecture) {
  return {facts(architecture).targets.data(), facts(architecture).target_count};
}

Architecture architecture_of(int major, int minor, std::string_view gpu_name) {
  const std::string name = fmt::format("sm_{}{}", major, minor);
  for (const Architecture architecture : kArchitectures) {
    if (name_of(architecture) == name) return architecture;
  }
  fail(ErrorCode::unsupported_device, "{} is {}, which Ingot does not support (supported: {})", gpu_name,
       name, listed(kArchitectures));
}

Platform Platform::of(Architecture architecture) {
  return {name_of(architecture), {architecture}, targets_of(architecture), false};
}

Platform Platform::of(Target target) {
  Platform platform{name_of(target), {}, {&kTargets[static_cast<std::size_t>(target)], 1}, true};
  for (const Architecture architecture : kArchitectures) {
    const auto targets = targets_of(architecture);
    if (std::find(targets.begin(), targets.end(), target) != targets.end()) {
      platform.devices.push_back(architecture);
    }
  }
  return platform;
}

Platform Platform::parse(std::string_view text) {
  const std::string name = canonical_name(text);
  for (const Architecture architecture : kArchitectures) {
    if (name_of(architecture) == name) return of(architecture);
  }
  if (const std::optional<Target> target = target_named(name)) return of(*target);
  refuse("arch", "names {}, which Ingot does not support (devices: {}; targets: {})", text,
         listed(kArchitectures), listed(kTargets));
}

std::vector<Platform> Platform::parse_list(std::string_view text) {
  std::vector<Platform> platforms;
  for (const std::string& piece : split(text, ",; \t\r\n")) {
    Platform platform = parse(piece);
    const auto same = [&](const Platform& other) { return other.name == platform.name; };
    if (std::none_of(platforms.begin(), platforms.end(), same)) platforms.push_back(std::move(platform));
  }
  if (platforms.empty()) refuse("arch", "names no architecture (devices: {})", listed(kArchitectures));
  return platforms;
}

}  // namespace ingot
