#include "runtime/engine/job_limit.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "ingot/error.h"

namespace ingot {
namespace {

Strings words_of(const fs::path& file) {
  try {
    return split(read_file(file), " \t\n");
  } catch (const Error&) {
    return {};
  }
}

// Nothing for a missing file, and for "max" and -1, which mean no limit.
std::optional<double> amount_in(const fs::path& file, std::size_t word = 0) {
  const Strings words = words_of(file);
  const std::optional<double> amount = word < words.size() ? parse_number(words[word]) : std::nullopt;
  return amount && *amount > 0 ? amount : std::nullopt;
}

std::optional<double> available_bytes(const fs::path& root) {
  const Strings words = words_of(root / "proc/meminfo");
  const auto label = std::find(words.begin(), words.end(), "MemAvailable:");
  if (label == words.end() || label + 1 == words.end()) return std::nullopt;
  return parse_number(label[1]).value_or(0) * 1024;
}

// Version 2's limits may be set on the process's group or on any group above it.
std::vector<fs::path> control_groups(const fs::path& root) {
  std::vector<fs::path> groups = {root / "sys/fs/cgroup"};
  for (const std::string& line : words_of(root / "proc/self/cgroup")) {
    if (!line.starts_with("0::")) continue;
    for (const std::string& name : split(line.substr(3), "/")) groups.push_back(groups.back() / name);
  }
  return groups;
}

}  // namespace

int compile_job_limit(int cpus, const fs::path& root) {
  double jobs = cpus;
  const auto limit_cpu = [&](std::optional<double> quota, std::optional<double> period) {
    if (quota && period) jobs = std::min(jobs, std::ceil(*quota / *period));
  };
  const auto limit_memory = [&](std::optional<double> bytes) {
    if (bytes) jobs = std::min(jobs, *bytes / kBytesPerCompile);
  };
  limit_memory(available_bytes(root));
  for (const fs::path& group : control_groups(root)) {
    limit_cpu(amount_in(group / "cpu.max"), amount_in(group / "cpu.max", 1));
    limit_memory(amount_in(group / "memory.max"));
  }
  const fs::path version1 = root / "sys/fs/cgroup";
  limit_cpu(amount_in(version1 / "cpu/cpu.cfs_quota_us"), amount_in(version1 / "cpu/cpu.cfs_period_us"));
  limit_memory(amount_in(version1 / "memory/memory.limit_in_bytes"));
  return std::max(1, static_cast<int>(jobs));
}

int usable_cpus() {
  cpu_set_t cpus;
  return ::sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
}

}  // namespace ingot
