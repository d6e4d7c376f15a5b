#include "tools/tune/timings.h"

#include <algorithm>

#include "tools/bench/timer.h"

namespace ingot::tune {
namespace {

// A few seeds can agree by chance.
constexpr double kLeastNoise = 0.01;

// Pairs each of `own` with the entry of `other` that was timed beside it.
Standing compare(const Samples& own, const Samples& other) {
  double log_us = 0;
  double log_ratio = 0;
  double noise = 0;
  const std::size_t loads = std::min(own.size(), other.size());
  for (std::size_t load = 0; load < loads; ++load) {
    std::vector<double> ratios(std::min(own[load].size(), other[load].size()));
    for (std::size_t seed = 0; seed < ratios.size(); ++seed)
      ratios[seed] = own[load][seed] / other[load][seed];
    const bench::Spread spread = bench::Spread::of(ratios);
    log_us += std::log(bench::Spread::of(own[load]).median);
    log_ratio += std::log(spread.median);
    // The nearer end, so that one disturbed seed does not hide a real difference.
    noise += ratios.size() > 2 ? std::min(spread.max - spread.median, spread.median - spread.min)
                               : spread.max - spread.median;
  }
  const auto count = static_cast<double>(loads);
  return {std::exp(log_us / count), std::exp(log_ratio / count) - 1, std::max(noise / count, kLeastNoise)};
}

}  // namespace

std::string Timings::best() const {
  const auto faster = [](const auto& x, const auto& y) { return compare(x.second, y.second).regret < 0; };
  return samples.empty() ? "" : std::ranges::min_element(samples, faster)->first;
}

std::map<std::string, Standing> Timings::standings() const {
  const std::string fastest = best();
  std::map<std::string, Standing> all;
  for (const auto& [id, own] : samples) {
    Standing& standing = all[id] = compare(own, samples.at(fastest));
    standing.regret = std::max(standing.regret, 0.0);
  }
  return all;
}

RecordedEnvironment::RecordedEnvironment(const Setting& setting, const Features& features)
    : environment_{setting.architecture, targets_of(setting.architecture),
                   static_cast<double>(setting.sm_count)} {
  environment_.libraries = this;
  for (const Condition& version : setting.versions) {
    if (version.feature == Features::kCudaVersion) environment_.cuda_version = version.min;
    if (version.library) {
      statuses_.at(static_cast<std::size_t>(*version.library)).version =
          Version::parse(features[version.feature].format(version.min));
    }
  }
}

std::span<const Program> candidates_of(const Operator& op) {
  return op.manifest.launch ? op.manifest.launch->shapes : op.manifest.programs;
}

}  // namespace ingot::tune
