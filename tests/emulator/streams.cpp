#include "tests/emulator/streams.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

namespace ingot::emulator {

void Streams::enqueue(Handle stream, Command command) {
  Stream& queue = streams_[stream];
  if (queue.capture) return queue.capture->push_back(std::move(command));
  Entry& entry = queue.entries.emplace_back();
  if (Launch* launch = std::get_if<Launch>(&command)) {
    entry.grid = std::make_unique<Grid>(machine, std::move(*launch), static_cast<u32>(seeds_()));
  } else {
    entry.step = std::get<1>(std::move(command));
  }
}

std::function<bool()> Streams::mark(Handle stream) {
  const Stream& queue = streams_[stream];
  return [&queue, count = queue.retired + queue.entries.size()] { return queue.retired >= count; };
}

Progress Streams::run(Entry& entry, bool first) {
  try {
    if (!entry.grid) return entry.step() ? Progress::done : Progress::waiting;
    const Progress progress = entry.grid->run(first);
    if (progress == Progress::done) kernels_run.insert(entry.grid->launch.program->name);
    return progress;
  } catch (const Fault& caught) {
    if (fault.empty()) fault = (entry.grid ? entry.grid->launch.program->name + ": " : "") + caught.what();
    return Progress::done;
  }
}

bool Streams::advance(Stream& stream) {
  bool worked = false;
  const Entry* before = nullptr;
  for (Entry& entry : stream.entries) {
    if (before != nullptr &&
        !(entry.grid && entry.grid->launch.dependent && before->grid && before->grid->has_released_next())) {
      break;
    }
    if (!entry.done) {
      const Progress progress = run(entry, before == nullptr);
      entry.done = progress == Progress::done;
      worked = worked || progress != Progress::waiting;
    }
    before = &entry;
  }
  for (; !stream.entries.empty() && stream.entries.front().done; ++stream.retired) stream.entries.pop_front();
  return worked;
}

// The kernels' clock keeps the host's time only while they all wait, so slow emulation is no timeout.
void Streams::wait(Lock& lock, std::optional<Handle> stream) {
  constexpr u64 kNanosecondsPerRound = 2000;
  constexpr u32 kIdleRoundsBeforeSleep = 4;
  std::vector<std::function<bool()>> marks;
  for (const auto& [handle, queue] : streams_) {
    if (stream.value_or(handle) == handle && !queue.entries.empty()) marks.push_back(mark(handle));
  }
  while (!std::ranges::all_of(marks, [](const auto& reached) { return reached(); })) {
    ++idle_rounds_;
    for (auto& [handle, queue] : streams_) idle_rounds_ = advance(queue) ? 0 : idle_rounds_;
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::nanoseconds passed = now - std::exchange(last_round_, now);
    const bool idle = idle_rounds_ >= kIdleRoundsBeforeSleep;
    machine.nanoseconds += idle ? static_cast<u64>(passed.count()) : kNanosecondsPerRound;
    if (!idle) continue;
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    lock.lock();
  }
}

}  // namespace ingot::emulator
