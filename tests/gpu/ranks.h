// Ranks for tests: threads or processes, dealt to the GPUs in turn.
#pragma once

#include <fmt/core.h>

#include "tests/gpu/testbed.h"
#include "tools/bench/allreduce/operands.h"
#include "tools/bench/allreduce/rendezvous.h"

namespace ingot::test {

// Allocating, freeing and loading can wait for every kernel of the GPU. So a rank does them only while no
// other is waiting for it in a kernel, which a barrier before each launch ensures.
class Rank {
 public:
  Rank(Runtime& of_runtime, const bench::Rendezvous& rendezvous, int of_index);

  // With a share of the GPU that leaves room for a dependent launch on every rank. Other operators' programs
  // are loaded only on request, since a test vouches for all that are.
  [[nodiscard]] Communicator join(CommunicatorOptions options, bool preload = false) const;
  // Once this rank's stream is idle.
  void barrier() const;
  // While the others do nothing: a capture forbids them to synchronise.
  void take_turns(const std::function<void()>& action) const;
  // Makes the call with poisoned outputs, and waits for it.
  void run(const Communicator& communicator, const bench::AllreduceOperands& operands,
           const AllreduceFusionArgs& args, Launch launch = {}) const;
  // Also judges the outputs, which must be the same on every rank.
  bench::AllreduceOutputs run_and_judge(const Communicator& communicator,
                                        const bench::AllreduceOperands& operands,
                                        const Launch& launch = {}) const;

  Runtime& runtime;
  int index;
  int world;
  bench::Gpu gpu;

 private:
  const bench::Rendezvous& rendezvous_;
};

// Catch's macros are for one thread, so a rank fails by throwing. Like CHECK, it is for values, and a dry run
// goes on.
void require(bool holds, std::string_view what);

using RankBody = void (*)(Rank&);

// Fails the test with what each rank threw.
void run_as_threads(Runtime& runtime, int world, const std::function<void(Rank&)>& body);
// Gives each exit status, or minus the signal. `body` must be one of process_bodies().
std::vector<int> run_as_processes(int world, RankBody body);

std::span<const RankBody> process_bodies();

// What a process of run_as_processes() does, if those are its arguments.
std::optional<int> serve_as_rank(std::span<char*> arguments);

}  // namespace ingot::test
