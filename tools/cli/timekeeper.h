// Where `ingot tune` gets its times: from their file, or else from the GPU.
#pragma once

#include "tools/cli/cases.h"
#include "tools/tune/contest.h"
#include "tools/tune/timings_file.h"

namespace ingot::cli {

// Empty if they are not to be kept.
std::string timings_path(const Arguments& arguments);

class Timekeeper {
 public:
  Timekeeper(const Arguments& arguments, Runtime& runtime);

  // Offline and with no --shapes, all that the file holds.
  [[nodiscard]] std::vector<Shape> given_shapes() const;

  // What follows concerns the operator that was last opened.
  void open(const Operator& op);

  [[nodiscard]] const tune::Setting& setting() const { return setting_; }
  [[nodiscard]] const Environment& environment() const { return environment_; }

  // Each once, as it will be run.
  [[nodiscard]] std::vector<Shape> distinct(const std::vector<Shape>& shapes) const;

  // Those that the benchmark can make, and offline those that the file has.
  [[nodiscard]] std::vector<Shape> boundaries_among(const std::vector<Shape>& shapes) const;

  std::vector<tune::Timings> times_of(const std::vector<Shape>& shapes);

 private:
  void open_file();

  void open_gpu();

  [[nodiscard]] bool can_time(const Shape& shape) const;

  const Arguments& arguments_;
  Runtime& runtime_;
  const Registry& registry_;
  bench::Benchmarks benchmarks_ = bench::all_benchmarks({});
  tune::TimingsFile file_;
  std::optional<tune::Contest> contest_;
  std::optional<tune::RecordedEnvironment> recorded_;
  const Operator* op_ = nullptr;
  tune::Setting setting_;
  Environment environment_;
};

}  // namespace ingot::cli
