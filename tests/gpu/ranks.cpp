#include "tests/gpu/ranks.h"

#include <spawn.h>
#include <unistd.h>

#include <algorithm>

#include "runtime/base/hash.h"
#include "tests/support/dry_run.h"

namespace ingot::test {
namespace {

constexpr std::string_view kRankFlag = "--as-rank";

std::string digest_of(const bench::AllreduceOutputs& outputs) {
  std::string all;
  for (const auto* bytes :
       {&outputs.sum, &outputs.residual, &outputs.norm, &outputs.codes, &outputs.scales}) {
    all += sha256({reinterpret_cast<const char*>(bytes->data()), bytes->size()});
  }
  return sha256(all);
}

}  // namespace

void require(bool holds, std::string_view what) {
  if (!holds && !is_dry_run()) throw std::runtime_error(std::string(what));
}

Rank::Rank(Runtime& of_runtime, const bench::Rendezvous& rendezvous, int of_index)
    : runtime(of_runtime),
      index(of_index),
      world(rendezvous.world()),
      gpu(Settings(shared_cache_options()), index % engine_of(runtime).driver().device_count),
      rendezvous_(rendezvous) {}

Communicator Rank::join(CommunicatorOptions options, bool preload) const {
  const int sharing = kernels::ceil_div(world, gpu.driver().device_count);
  options.device = gpu.launch().device;
  options.max_sms = static_cast<int>(gpu.environment().sm_count) / (2 * sharing);
  options.timeout_seconds = std::min(options.timeout_seconds, 3.0);
  options.no_preload = !preload;
  return {runtime, rendezvous_.joined(index, options)};
}

void Rank::barrier() const {
  gpu.synchronize();
  rendezvous_.barrier(index);
}

void Rank::take_turns(const std::function<void()>& action) const {
  barrier();
  for (int turn = 0; turn < world; ++turn) {
    if (turn == index) action();
    rendezvous_.barrier(index);
  }
}

void Rank::run(const Communicator& communicator, const bench::AllreduceOperands& operands,
               const AllreduceFusionArgs& args, Launch launch) const {
  operands.poison_outputs();
  barrier();
  launch.stream = gpu.stream();
  allreduce_fusion(communicator, args, launch);
  barrier();
  communicator.check();
}

bench::AllreduceOutputs Rank::run_and_judge(const Communicator& communicator,
                                            const bench::AllreduceOperands& operands,
                                            const Launch& launch) const {
  run(communicator, operands, operands.full_args(), launch);
  bench::AllreduceOutputs outputs = operands.outputs();
  const AllreduceFusionArgs& args = operands.problem.args;
  const std::string call = fmt::format(
      "world={} tokens={} hidden={} pattern={} type={} algorithm={}: ", world, args.tokens, args.hidden,
      static_cast<int>(args.pattern), static_cast<int>(args.type), static_cast<int>(args.algorithm));
  const std::string own = digest_of(outputs);
  std::string all(own.size() * static_cast<std::size_t>(world), '\0');
  rendezvous_.all_gather(index, own.data(), all.data(), own.size());
  require(all.starts_with(own), call + "this rank differs from rank 0");
  const std::string fault = index == 0 ? operands.fault_in(runtime, outputs) : "";
  require(fault.empty(), call + fault);
  return outputs;
}

void run_as_threads(Runtime& runtime, int world, const std::function<void(Rank&)>& body) {
  const bench::Rendezvous rendezvous(world);
  const auto thrown = rendezvous.run_threads([&](int index) {
    Rank rank(runtime, rendezvous, index);
    body(rank);
  });
  for (std::size_t rank = 0; rank < thrown.size(); ++rank) {
    INFO("rank " << rank << " of " << world);
    CHECK_NOTHROW(thrown[rank] ? std::rethrow_exception(thrown[rank]) : void());
  }
}

// A process that has used CUDA cannot fork, so each rank starts this program anew.
std::vector<int> run_as_processes(int world, RankBody body) {
  const Scratch scratch;
  const auto which = std::ranges::find(process_bodies(), body) - process_bodies().begin();
  std::vector<pid_t> children;
  for (int rank = 0; rank < world; ++rank) {
    Strings words = {fs::read_symlink("/proc/self/exe"),
                     std::string(kRankFlag),
                     std::to_string(which),
                     std::to_string(rank),
                     std::to_string(world),
                     scratch / "rendezvous"};
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    REQUIRE(::posix_spawn(&children.emplace_back(), argv[0], nullptr, nullptr, argv.data(), environ) == 0);
  }
  std::vector<int> statuses;
  std::ranges::transform(children, std::back_inserter(statuses), wait_for);
  return statuses;
}

std::optional<int> serve_as_rank(std::span<char*> arguments) {
  if (arguments.size() != 6 || arguments[1] != kRankFlag) return std::nullopt;
  const int index = std::stoi(arguments[3]);
  const bench::Rendezvous rendezvous(std::stoi(arguments[4]), arguments[5]);
  try {
    Runtime runtime(shared_cache_options());
    Rank rank(runtime, rendezvous, index);
    process_bodies()[std::stoul(arguments[2])](rank);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "rank {}: {}\n", index, error.what());
    rendezvous.leave(index);
    return 1;
  }
}

}  // namespace ingot::test
