// The device's queues. Nothing runs until a host thread waits, and that thread then runs all streams in turn.
// So a test that reads a result without waiting fails, and one with a single thread repeats exactly.
#pragma once

#include <chrono>
#include <mutex>
#include <set>
#include <variant>

#include "tests/emulator/grid.h"

namespace ingot::emulator {

// A step of the host's is tried until it returns true.
using Command = std::variant<Launch, std::function<bool()>>;
using Graph = std::vector<Command>;
using Lock = std::unique_lock<std::mutex>;

// Its caller holds `mutex`.
class Streams {
 public:
  using Handle = const void*;

  explicit Streams(u32 seed) : seeds_(seed) {}

  void enqueue(Handle stream, Command command);
  // Until what is now in that stream, or in all, has ended. Other threads may take the lock meanwhile.
  void wait(Lock& lock, std::optional<Handle> stream);
  // A step that is done once what is now in the stream has ended.
  std::function<bool()> mark(Handle stream);
  std::optional<Graph>& capture(Handle stream) { return streams_[stream].capture; }

  std::mutex mutex;
  Machine machine;
  // The first since it was last cleared. A fault ends its own kernel, and the others go on.
  std::string fault;
  std::set<std::string> kernels_run;

 private:
  struct Entry {
    std::unique_ptr<Grid> grid;
    std::function<bool()> step;
    bool done = false;
  };

  struct Stream {
    std::deque<Entry> entries;
    u64 retired = 0;
    std::optional<Graph> capture;
  };

  // Whether anything did more than wait.
  bool advance(Stream& stream);
  Progress run(Entry& entry, bool first);

  std::map<Handle, Stream> streams_;
  std::mt19937 seeds_;
  u32 idle_rounds_ = 0;
  std::chrono::steady_clock::time_point last_round_;
};

}  // namespace ingot::emulator
