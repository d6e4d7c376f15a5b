// Ranks as threads over the fake driver.
#pragma once

#include <optional>

#include "ingot/allreduce_fusion.h"
#include "kernels/allreduce_fusion/params.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"
#include "tests/support/fake_nccl.h"
#include "tests/support/scratch.h"
#include "tools/bench/allreduce/rendezvous.h"

namespace ingot::test::on_host {

inline FakeDriver& two_fake_gpus() {
  FakeDriver& driver = reset_fake_driver();
  driver.gpus.emplace_back();
  driver.params_bytes = sizeof(kernels::allreduce_fusion::Params);
  return driver;
}

// Never read: the fake driver runs nothing. They are 4 GiB apart.
template <class T = void>
T* array(std::uintptr_t number) {
  return reinterpret_cast<T*>(number << 32);  // NOLINT(performance-no-int-to-ptr)
}

inline AllreduceFusionArgs norm_of(std::int64_t tokens, std::int64_t hidden = 7168) {
  return {.pattern = AllreducePattern::norm,
          .tokens = tokens,
          .hidden = hidden,
          .pointers = {.input = array(1),
                       .residual_in = array(2),
                       .gamma = array(3),
                       .residual_out = array(4),
                       .norm_out = array(5)}};
}

inline kernels::allreduce_fusion::Params last_params() {
  return last_fake_launch().params_as<kernels::allreduce_fusion::Params>();
}

struct Group {
  // `adjust` may change a rank's options, and give it another runtime.
  using Adjust = std::function<void(CommunicatorOptions&, Runtime*&)>;

  Group(Runtime& runtime, int world, const Adjust& adjust = {})
      : ranks(static_cast<std::size_t>(world)),
        rendezvous(world),
        thrown(rendezvous.run_threads([&](int rank) {
          CommunicatorOptions options = rendezvous.joined(
              rank, {.max_tokens = 200, .hidden = 7168, .device = rank % 2, .no_preload = true});
          Runtime* own = &runtime;
          if (adjust) adjust(options, own);
          ranks[static_cast<std::size_t>(rank)].emplace(*own, options);
        })) {}

  const Communicator& operator[](std::size_t rank) const {
    if (thrown.at(rank)) std::rethrow_exception(thrown[rank]);
    return ranks[rank].value();
  }

  [[nodiscard]] Error error(std::size_t rank) const {
    return error_of([&] { (*this)[rank]; });
  }

  std::vector<std::optional<Communicator>> ranks;
  bench::Rendezvous rendezvous;
  std::vector<std::exception_ptr> thrown;
};

// Communicators of the fake NCCL for a Group, which record what they are asked to sum.
struct FakeNccl {
  explicit FakeNccl(int world) {
    for (int rank = 0; rank < world; ++rank) {
      comms.push_back(
          {rank, world, [this](const void* input, void* output, std::size_t count, int type, CUstream) {
             sums.emplace_back(input, output, count, type);
             return result;
           }});
    }
  }

  Group::Adjust give() {
    return [this](CommunicatorOptions& options, Runtime*&) {
      options.nccl_comm = &comms.at(static_cast<std::size_t>(options.rank));
    };
  }

  std::vector<ncclComm> comms;
  std::vector<std::tuple<const void*, void*, std::size_t, int>> sums;
  int result = 0;
};

struct Fixture {
  FakeDriver& driver = two_fake_gpus();
  Runtime runtime = runtime_with_nccl(INGOT_FAKE_NCCL, fake_options());
};

}  // namespace ingot::test::on_host
