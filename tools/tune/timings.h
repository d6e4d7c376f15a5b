// What the tuner knows of one shape. Its candidates are programs, or launch shapes where an operator has
// those.
#pragma once

#include <map>

#include "runtime/inspect/shape_file.h"

namespace ingot::tune {

// Microseconds, by expert load and then by seed. Entries at one place were timed together. A candidate that
// was far behind has only the first.
using Samples = std::vector<std::vector<double>>;

struct Standing {
  double us = 0;
  double regret = 0;  // 0.05 is 5% slower than the best
  double noise = 0;   // of the regret

  [[nodiscard]] double regret_beyond_noise() const { return std::max(regret - noise, 0.0); }
};

struct Timings {
  Shape shape;
  std::map<std::string, Samples> samples;  // by ID
  Strings wrong;                           // those whose result was, which have no samples

  // Each load counts equally, by its median over the seeds.
  [[nodiscard]] std::map<std::string, Standing> standings() const;
  // Empty if there are no samples.
  [[nodiscard]] std::string best() const;
};

// Times in one setting can be compared with one another.
struct Setting {
  Architecture architecture{};
  std::string gpu;
  int sm_count = 0;
  Conditions versions;  // as in a rule's evidence
  std::string code;     // Registry::code_of() the operator
  int seeds = 0;
  int repeats = 0;
};

// The device and the libraries of a setting, for routing without them.
class RecordedEnvironment final : LibraryProbe {
 public:
  RecordedEnvironment(const Setting& setting, const Features& features);
  RecordedEnvironment(const RecordedEnvironment&) = delete;  // the environment points to it
  RecordedEnvironment& operator=(const RecordedEnvironment&) = delete;

  [[nodiscard]] const Environment& get() const { return environment_; }

 private:
  const LibraryStatus& status(Library library) override {
    return statuses_.at(static_cast<std::size_t>(library));
  }

  std::array<LibraryStatus, kLibraries.size()> statuses_;
  Environment environment_;
};

std::span<const Program> candidates_of(const Operator& op);

}  // namespace ingot::tune
