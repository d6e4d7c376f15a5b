#include "tools/bench/timer.h"

#include <algorithm>
#include <thread>

#include "runtime/base/error.h"
#include "tools/bench/kernels/params.h"
#include "tools/bench/number_formats.h"

namespace ingot::bench {
namespace {

constexpr std::size_t kEvictionBytes = std::size_t{256} << 20;
constexpr std::string_view kEvictionKernel = "ingot_bench_evict";
// A GPU at its power limit lowers its clock, so without a rest each time would depend on what ran before.
constexpr std::chrono::milliseconds kRest{100};

void read_all(Gpu& gpu, std::string_view program, const Buffer& buffer) {
  const kernels::bench::ReadParams params{buffer.data(), buffer.bytes(), buffer.data<kernels::u32>()};
  gpu.run_helper(program, &params);
}

// Random, since memory moves zeros with less power.
void randomise(const Buffer& buffer) {
  constexpr std::size_t kCount = 1 << 16;
  buffer.upload_repeated(encode(
      InputType::e4m3, random_values(InputType::e4m3, kCount, {.block = kCount, .lowest = 7, .binades = 1})));
}

}  // namespace

Spread Spread::of(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return {(samples[samples.size() / 2] + samples[(samples.size() - 1) / 2]) / 2, samples.front(),
          samples.back()};
}

ColdTimer::ColdTimer(Gpu& gpu, int repeats) : gpu_(gpu), repeats_(repeats), eviction_(gpu, kEvictionBytes) {
  randomise(eviction_);
  try {
    log_.emplace(gpu.settings().search);
  } catch (const Error& error) {
    fallback_reason_ = error.what();
  }
}

void ColdTimer::evict() { read_all(gpu_, "evict", eviction_); }

Spread ColdTimer::measure(const std::function<void()>& enqueue) {
  gpu_.synchronize();
  std::this_thread::sleep_for(kRest);
  return measure_at_once(enqueue);
}

Spread ColdTimer::measure_at_once(const std::function<void()>& enqueue) {
  evict();
  enqueue();
  gpu_.synchronize();
  return Spread::of(samples_of(enqueue, repeats_));
}

std::vector<double> ColdTimer::measure_in_turns(const std::vector<std::function<void()>>& calls,
                                                std::size_t rounds) {
  const auto call_at = [&](std::size_t step) { return (step + step / calls.size()) % calls.size(); };
  // The first call is not counted: it finds the GPU idle, so the gaps between its launches would be.
  std::size_t next = calls.size() - 1;
  gpu_.synchronize();
  const std::vector<double> samples =
      samples_of([&] { calls[call_at(next++)](); }, static_cast<int>(rounds * calls.size() + 1));
  std::vector<std::vector<double>> by_call(calls.size());
  for (std::size_t i = 1; i < samples.size(); ++i)
    by_call[call_at(calls.size() - 1 + i)].push_back(samples[i]);
  std::vector<double> medians(calls.size());
  std::ranges::transform(by_call, medians.begin(), [](const auto& own) { return Spread::of(own).median; });
  return medians;
}

std::vector<double> ColdTimer::samples_of(const std::function<void()>& enqueue, int count) {
  return log_ ? samples_from_log(enqueue, count) : samples_from_events(enqueue, count);
}

Spread ColdTimer::measure_read(std::size_t bytes, int calls) {
  if (const auto known = reads_.find({bytes, calls}); known != reads_.end()) return known->second;
  const Buffer buffer(gpu_, bytes);
  randomise(buffer);
  return reads_[{bytes, calls}] = measure([&] {
           for (int call = 0; call < calls; ++call) read_all(gpu_, "read", buffer);
         });
}

std::vector<double> ColdTimer::samples_from_log(const std::function<void()>& enqueue, int count) {
  log_->take();
  for (int repeat = 0; repeat < count; ++repeat) {
    evict();
    enqueue();
  }
  gpu_.synchronize();

  std::vector<double> samples;
  std::optional<std::uint64_t> call_start;
  for (const Activity& activity : log_->take()) {
    if (activity.kernel == kEvictionKernel) {
      samples.push_back(0);
      call_start.reset();
    } else if (!samples.empty()) {
      if (!call_start) call_start = activity.start_ns;
      samples.back() = std::max(samples.back(), static_cast<double>(activity.end_ns - *call_start) / 1e3);
    }
  }
  if (std::ssize(samples) != count) {
    fail(ErrorCode::driver_failed, "CUPTI recorded {} of {} calls; is another profiler attached?",
         samples.size(), count);
  }
  return samples;
}

std::vector<double> ColdTimer::samples_from_events(const std::function<void()>& enqueue, int count) {
  const auto make_event = [&] {
    CUevent event = nullptr;
    INGOT_CUDA(gpu_, cuEventCreate, &event, CU_EVENT_DEFAULT);
    return std::shared_ptr<CUevent_st>(event, INGOT_SYMBOL(gpu_.driver().library, cuEventDestroy));
  };
  const auto start = make_event();
  const auto end = make_event();
  std::vector<double> samples;
  for (int repeat = 0; repeat < count; ++repeat) {
    evict();
    INGOT_CUDA(gpu_, cuEventRecord, start.get(), gpu_.stream());
    enqueue();
    INGOT_CUDA(gpu_, cuEventRecord, end.get(), gpu_.stream());
    gpu_.synchronize();
    float milliseconds = 0;
    INGOT_CUDA(gpu_, cuEventElapsedTime, &milliseconds, start.get(), end.get());
    samples.push_back(milliseconds * 1e3);
  }
  return samples;
}

}  // namespace ingot::bench
