// Times GPU work with a cold L2.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "tools/bench/activity_log.h"
#include "tools/bench/gpu.h"

namespace ingot::bench {

struct Spread {
  double median = 0;
  double min = 0;
  double max = 0;

  // There must be at least one sample.
  static Spread of(std::vector<double> samples);
};

class ColdTimer {
 public:
  ColdTimer(Gpu& gpu, int repeats);

  // Why times come from events, which add a few microseconds; empty if they come from CUPTI.
  [[nodiscard]] const std::string& fallback_reason() const { return fallback_reason_; }

  // Microseconds from the start of the first thing that `enqueue` puts on the stream to the end of the last.
  Spread measure(const std::function<void()>& enqueue);
  // Without the rest beforehand, for work that draws too little power to lower the clock.
  Spread measure_at_once(const std::function<void()>& enqueue);

  // The median of each. Every round makes each call once, in an order that turns, so that all meet the same
  // clocks.
  std::vector<double> measure_in_turns(const std::vector<std::function<void()>>& calls, std::size_t rounds);

  // The same as measure(), for a kernel that only reads that many bytes, `calls` times over. Each is timed
  // once.
  Spread measure_read(std::size_t bytes, int calls = 1);

 private:
  void evict();
  std::vector<double> samples_of(const std::function<void()>& enqueue, int count);
  std::vector<double> samples_from_log(const std::function<void()>& enqueue, int count);
  std::vector<double> samples_from_events(const std::function<void()>& enqueue, int count);

  Gpu& gpu_;
  int repeats_;
  Buffer eviction_;
  std::optional<ActivityLog> log_;
  std::string fallback_reason_;
  std::map<std::pair<std::size_t, int>, Spread> reads_;
};

}  // namespace ingot::bench
