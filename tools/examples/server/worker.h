// One thread's share of the serving: a stream, buffers for the largest batch, and graphs for the small ones.
// All workers share the runtime and the weights.
#pragma once

#include <algorithm>
#include <map>
#include <random>

#include "model.h"

class Worker {
 public:
  static constexpr std::int64_t kLargestBatch = 96;
  static constexpr std::int64_t kLargestGraph = 8;
  static constexpr std::int64_t kCallsPerStep = 4;

  Worker(ingot::Runtime& runtime, const Model& model, std::uint64_t seed)
      : runtime_(runtime), model_(model), seed_(seed), random_(seed) {
    for (std::int64_t batch = 1; batch <= kLargestGraph; ++batch)
      graphs_[batch] = capture(stream_.get(), [&] { enqueue(batch); });
  }

  // Serves batches until it has made that many calls, and returns how many more it replayed in graphs.
  std::int64_t serve(std::int64_t calls) {
    std::int64_t replayed = 0;
    while (calls > 0) {
      const std::int64_t batch = 1 + below(below(4) == 0 ? kLargestGraph : kLargestBatch);
      const Requests requests = admit(batch);
      if (batch <= kLargestGraph) {
        check(cudaGraphLaunch(graphs_.at(batch).get(), stream_.get()));
        replayed += kCallsPerStep;
      } else {
        enqueue(batch);
        calls -= kCallsPerStep;
      }
      verify(requests);
    }
    return replayed;
  }

 private:
  struct Requests {
    std::vector<std::int64_t> tokens;
    std::vector<std::int32_t> experts;
  };

  // The whole step. After preload(), each call only checks its arguments, routes and launches.
  void enqueue(std::int64_t batch) const {
    const ingot::Launch launch{.stream = stream_.get(), .pdl = true};
    ingot::MoeLayerArgs experts = experts_for(batch);
    experts.workspace = workspace_.get();
    experts.workspace_bytes = workspace_bytes_;
    ingot::moe_layer(runtime_, experts, launch);

    ingot::quantize_fp4(runtime_,
                        {.m = batch,
                         .k = kWidth,
                         .x = hidden_.get(),
                         .q = codes_.get(),
                         .scales = scales_.get(),
                         .global_scale = model_.global_scale.get(),
                         .scale_layout = Model::kLayout,
                         .scale_bytes = Model::scale_bytes(batch)},
                        launch);
    ingot::MmFp4Args head = head_for(batch);
    head.workspace = workspace_.get();
    head.workspace_bytes = workspace_bytes_;
    ingot::mm_fp4(runtime_, head, launch);

    // The offsets advance on the device, so that a graph's replays draw afresh.
    ingot::sample(runtime_,
                  {.from = {.rows = batch,
                            .vocabulary = kWidth,
                            .input = logits_.get(),
                            .scores = ingot::Scores::logits,
                            .input_type = ingot::InputType::bf16,
                            .temperature = {kTemperature},
                            .top_k = {kTopK}},
                   .tokens = drawn_.get(),
                   .seed = {seed_},
                   .offset = {.words = offsets_.get(), .per_token = true},
                   .advance_offsets = true,
                   .log_probabilities = log_probabilities_.get()},
                  launch);
  }

  [[nodiscard]] ingot::MoeLayerArgs experts_for(std::int64_t batch) const {
    return {.tokens = batch,
            .hidden = kWidth,
            .intermediate = kWidth,
            .experts = kExperts,
            .top_k = kTopK,
            .x = hidden_.get(),
            .topk_ids = expert_ids_.get(),
            .topk_weights = router_weights_.get(),
            .gate_up = model_.gate_up.get(),
            .gate_up_scales = model_.expert_scales.get(),
            .down = model_.down.get(),
            .down_scales = model_.expert_scales.get(),
            .out = hidden_.get()};
  }

  [[nodiscard]] ingot::MmFp4Args head_for(std::int64_t batch) const {
    return {.m = batch,
            .n = kWidth,
            .k = kWidth,
            .a = {codes_.get(), scales_.get(), Model::kLayout, Model::scale_bytes(batch)},
            .b = {model_.head.get(), model_.head_scales.get(), Model::kLayout, Model::scale_bytes(kWidth)},
            .d = logits_.get()};
  }

  // Calls on one stream can share a workspace. The FP4 GEMM's need follows its route, not its size.
  [[nodiscard]] std::int64_t most_workspace_bytes() const {
    std::int64_t bytes = ingot::moe_layer_workspace_bytes(experts_for(kLargestBatch));
    for (std::int64_t batch = 1; batch <= kLargestBatch; ++batch)
      bytes = std::max(bytes, ingot::mm_fp4_workspace_bytes(runtime_, head_for(batch)));
    return bytes;
  }

  // In place of the scheduler, the embedding and the router.
  Requests admit(std::int64_t batch) {
    Requests requests;
    std::vector<std::uint16_t> embedded(batch * kWidth);
    std::vector<float> weights;
    for (std::int64_t row = 0; row < batch; ++row) {
      embedded[row * kWidth + requests.tokens.emplace_back(below(kWidth))] = kBf16Sixteen;
      const std::int32_t first = below(kExperts);
      const std::int32_t second = first + 1 + below(kExperts - 1);
      requests.experts.insert(requests.experts.end(), {first, second % std::int32_t{kExperts}});
      weights.insert(weights.end(), kRouterWeights.begin(), kRouterWeights.end());
    }
    hidden_.upload(embedded, stream_.get());
    expert_ids_.upload(requests.experts, stream_.get());
    router_weights_.upload(weights, stream_.get());
    return requests;
  }

  void verify(const Requests& requests) const {
    const auto drawn = drawn_.download(requests.tokens.size(), stream_.get());
    const auto log_probabilities = log_probabilities_.download(drawn.size(), stream_.get());
    for (std::size_t row = 0; row < drawn.size(); ++row) {
      const auto came_from = [&](std::size_t choice) {
        return drawn[row] == moved(requests.tokens[row], requests.experts[row * kTopK + choice]) &&
               std::abs(log_probabilities[row] - log_probability_of(choice)) < 1e-3;
      };
      if (!came_from(0) && !came_from(1))
        throw std::runtime_error("a wrong answer in a batch of " + std::to_string(drawn.size()));
    }
  }

  std::int32_t below(std::int64_t bound) { return static_cast<std::int32_t>(random_() % bound); }

  ingot::Runtime& runtime_;
  const Model& model_;
  std::uint64_t seed_;
  std::mt19937 random_;
  Stream stream_ = new_stream();
  DeviceArray<std::uint16_t> hidden_{kLargestBatch * kWidth};
  DeviceArray<std::int32_t> expert_ids_{kLargestBatch * kTopK};
  DeviceArray<float> router_weights_{kLargestBatch * kTopK};
  DeviceArray<std::uint8_t> codes_{kLargestBatch * kWidth / 2};
  DeviceArray<std::uint8_t> scales_{static_cast<std::size_t>(Model::scale_bytes(kLargestBatch))};
  DeviceArray<std::uint16_t> logits_{kLargestBatch * kWidth};
  DeviceArray<std::uint64_t> offsets_{std::vector<std::uint64_t>(kLargestBatch)};
  DeviceArray<std::int32_t> drawn_{kLargestBatch};
  DeviceArray<float> log_probabilities_{kLargestBatch};
  std::int64_t workspace_bytes_ = most_workspace_bytes();
  DeviceArray<std::uint8_t> workspace_{static_cast<std::size_t>(workspace_bytes_)};
  std::map<std::int64_t, Graph> graphs_;
};
