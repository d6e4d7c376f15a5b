#include "tests/emulator/grid.h"

#include <algorithm>
#include <utility>

namespace ingot::emulator {
namespace {

constexpr u32 kRoundsPerRun = 256;
constexpr u32 kLateStartRounds = 64;
constexpr u32 kShortestTurn = 128;

// Some are far slower than the rest, so that each waits for each other in some cluster.
u32 random_pace(std::minstd_rand& random) { return std::array{1U, 4U, 16U, 16U}[random() % 4]; }

template <class Step>
auto at_place(const Warp& warp, const u32& pc, Step step) {
  try {
    return step();
  } catch (const Fault& fault) {
    throw Fault(fault.what() + ("\n  at " + warp.place(pc)));
  }
}

}  // namespace

bool Barrier::settle(u32 live_warps) {
  if (arrived == 0 || arrived < (expected != 0 ? expected : live_warps)) return false;
  *this = {.phase = phase + 1, .any = votes != 0, .all = votes == voters};
  return true;
}

Block::Block(Cluster& of_cluster, u32 of_index)
    : cluster(of_cluster),
      launch(cluster.grid.launch),
      machine(cluster.grid.machine),
      index(of_index),
      rank(index % launch.cluster),
      shared(launch.program->dynamic_shared_start + launch.shared_bytes, kPoison),
      live_warps(round_up(volume(launch.threads), kWarpSize) / kWarpSize) {
  for (u32 warp = 0; warp < live_warps; ++warp) warps.emplace_back(*this, warp);
}

void Block::note_exit() {
  --live_warps;
  for (Barrier& barrier : barriers) barrier.settle(live_warps);
  cluster.barrier.settle(cluster.live_warps());
  if (live_warps != 0) return;
  tensor_memory.check_freed();
  cluster.grid.release_next(*this);
}

Cluster::Cluster(Grid& of_grid, u32 first_block, u32 seed)
    : grid(of_grid), random_(seed), pace_(random_pace(random_)) {
  for (u32 rank = 0; rank < grid.launch.cluster; ++rank) {
    for (Warp& warp : blocks.emplace_back(*this, first_block + rank).warps) warp.pace = random_pace(random_);
    if (grid.launch.cluster > 1 && random_() % 4 == 0) blocks.back().delay = kLateStartRounds;
  }
}

u32 Cluster::live_warps() const {
  u32 count = 0;
  for (const Block& block : blocks) count += block.live_warps;
  return count;
}

void Cluster::defer(Warp& warp, std::function<void()> work, bool in_order) {
  deferred_.push_back({&warp, warp.pc, in_order, std::move(work)});
}

void Cluster::finish_some_work() {
  auto chosen = deferred_.begin() + static_cast<std::ptrdiff_t>(random_() % deferred_.size());
  if (chosen->in_order) {
    chosen = std::ranges::find_if(
        deferred_, [&](const Deferred& each) { return each.in_order && each.warp == chosen->warp; });
  }
  const Deferred taken = std::move(*chosen);
  if (!taken.in_order && !deferred_.back().in_order) {
    std::iter_swap(chosen, deferred_.end() - 1);
    chosen = deferred_.end() - 1;
  }
  deferred_.erase(chosen);
  at_place(*taken.warp, taken.pc, taken.work);
}

Progress Cluster::run() {
  const u64 earlier_events = events;
  bool worked = false;
  for (u32 round = 0; round < kRoundsPerRun; ++round) {
    bool any_ready = false;
    for (Block& block : blocks) {
      if (block.delay != 0) {
        --block.delay;
        any_ready = true;
        continue;
      }
      for (Warp& warp : block.warps) {
        if (!warp.ready()) continue;
        any_ready = true;
        if (random_() % 16 >= warp.pace) continue;
        const u32 turn = kShortestTurn + static_cast<u32>(random_() % 512);
        worked = at_place(warp, warp.pc, [&] { return warp.run(turn); }) || worked;
      }
    }
    if (!any_ready && deferred_.empty()) return stand_still(worked || events != earlier_events);
    if (!deferred_.empty() && (!any_ready || random_() % 16 < pace_)) finish_some_work();
  }
  wake();
  return Progress::working;
}

bool Cluster::wake() {
  bool any = false;
  for (Block& block : blocks) {
    for (Warp& warp : block.warps) any = warp.wake() || any;
  }
  return any;
}

// No warp is ready, and no work is deferred.
Progress Cluster::stand_still(bool worked) {
  if (live_warps() == 0) return Progress::done;
  if (wake() || !grid.is_first()) return worked ? Progress::working : Progress::waiting;
  std::string report = "deadlock";
  for (const Block& block : blocks) {
    for (const Warp& warp : block.warps) report += warp.places();
  }
  throw Fault(report);
}

Grid::Grid(Machine& of_machine, Launch of_launch, u32 seed)
    : machine(of_machine), launch(std::move(of_launch)), seeds_(seed) {}

void Grid::release_next(Block& block) { released_ += std::exchange(block.has_released, true) ? 0U : 1U; }

Progress Grid::run(bool first) {
  if (first && !std::exchange(first_, true)) {
    for (Cluster& cluster : resident_) ++cluster.events;
  }
  // No more run side by side than the kernel's launch bounds promise, and grids do not compete for the SMs.
  const Program& program = *launch.program;
  const u32 room = launch.sms * program.blocks_per_sm * (program.max_threads / volume(launch.threads));
  bool worked = false;
  if (started_ < volume(launch.blocks) &&
      (resident_.empty() || (resident_.size() + 1) * launch.cluster <= room)) {
    resident_.emplace_back(*this, started_, static_cast<u32>(seeds_()));
    started_ += launch.cluster;
    worked = true;
  }
  resident_.remove_if([&](Cluster& cluster) {
    const Progress progress = cluster.run();
    worked = worked || progress != Progress::waiting;
    return progress == Progress::done;
  });
  if (resident_.empty() && started_ == volume(launch.blocks)) return Progress::done;
  return worked ? Progress::working : Progress::waiting;
}

}  // namespace ingot::emulator
