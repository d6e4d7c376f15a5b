// A launch, its clusters and their blocks, and the order in which their warps and asynchronous work advance.
// That order is random, from a seed.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <random>

#include "tests/emulator/counts.h"
#include "tests/emulator/global_memory.h"
#include "tests/emulator/tensor_memory.h"
#include "tests/emulator/warp.h"

namespace ingot::emulator {

using Extent = std::array<u32, 3>;

inline u32 volume(const Extent& extent) { return extent[0] * extent[1] * extent[2]; }

struct Launch {
  std::shared_ptr<const Program> program;
  Extent blocks{1, 1, 1};
  Extent threads{1, 1, 1};
  u32 cluster = 1;
  u32 shared_bytes = 0;
  u32 sms = 1;
  bool dependent = false;  // it may start once the kernel before it says so
  std::vector<u8> params{};
};

// What all kernels share.
struct Machine {
  GlobalMemory memory;
  Counts counts;
  u64 nanoseconds = 0;
};

// That of bar.sync, or of a cluster. It counts warps.
struct Barrier {
  u32 arrived = 0;
  u32 expected = 0;  // or 0 for all that have not exited
  u32 phase = 0;
  u32 votes = 0;
  u32 voters = 0;
  bool any = false;  // of the last phase's votes
  bool all = false;

  // Ends the phase if it is complete.
  bool settle(u32 live_warps);
};

class Cluster;
class Grid;

struct Block {
  Block(Cluster& of_cluster, u32 of_index);

  void note_exit();

  Cluster& cluster;
  const Launch& launch;
  Machine& machine;
  const u32 index;
  const u32 rank;
  std::vector<u8> shared;
  TensorMemory tensor_memory;
  std::array<Barrier, 16> barriers{};
  std::deque<Warp> warps;
  u32 live_warps;
  u32 delay = 0;              // the rounds until it starts
  bool has_released = false;  // the next kernel
  bool has_multiplied = false;
};

enum class Progress { waiting, working, done };

class Cluster {
 public:
  Cluster(Grid& of_grid, u32 first_block, u32 seed);

  // For a while. Throws Fault.
  Progress run();
  // Work that ends at some later time, after any earlier work of the warp that is also `in_order`.
  void defer(Warp& warp, std::function<void()> work, bool in_order = false);
  [[nodiscard]] u32 live_warps() const;

  Grid& grid;
  std::deque<Block> blocks;
  Barrier barrier;
  u64 events = 1;  // counts all that may end a wait

 private:
  struct Deferred {
    Warp* warp;
    u32 pc;
    bool in_order;
    std::function<void()> work;
  };

  void finish_some_work();
  bool wake();
  Progress stand_still(bool worked);

  std::minstd_rand random_;
  u32 pace_;  // of deferred work, as a warp's
  std::vector<Deferred> deferred_;
};

class Grid {
 public:
  Grid(Machine& of_machine, Launch of_launch, u32 seed);

  // For a while. `first` once all before it in its stream has ended. Throws Fault.
  Progress run(bool first);
  void release_next(Block& block);
  [[nodiscard]] bool has_released_next() const { return released_ == volume(launch.blocks); }
  [[nodiscard]] bool is_first() const { return first_; }

  Machine& machine;
  Launch launch;

 private:
  std::mt19937 seeds_;
  std::list<Cluster> resident_;
  u32 started_ = 0;
  u32 released_ = 0;
  bool first_ = false;
};

}  // namespace ingot::emulator
