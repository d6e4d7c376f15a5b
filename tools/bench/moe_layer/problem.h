// A mixture-of-experts layer and its batches, and what each step should make of them, worked out on the host.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ingot/moe.h"
#include "tools/bench/gpu.h"
#include "tools/bench/number_formats.h"

namespace ingot::bench::moe {

enum class Load {
  even,
  one_expert,  // every slot of every token
  spread,      // as many experts as can be, which wastes the most rows
  stray,       // some slots are served elsewhere, and some name no expert at all
};

struct Batch {
  Batch(std::size_t of_tokens, std::size_t of_hidden, std::size_t of_experts, std::size_t of_top_k,
        Load load = Load::even, unsigned seed = 1, std::size_t distinct_tokens = SIZE_MAX);

  // Leaves values whose quantising, and whose products with Matrices, are exact even in a tensor core's short
  // sums. Otherwise a last bit that differs can tip an activation's rounding to E4M3.
  void coarsen();

  [[nodiscard]] bool is_served(std::size_t slot) const;
  [[nodiscard]] bool names_no_expert(std::size_t slot) const { return ids[slot] != -1 && !is_served(slot); }
  // Each slot's row, -1 or -2. `starts` gets each expert's first row, and then the end.
  std::vector<std::int32_t> rows(std::size_t alignment, std::vector<std::int32_t>& starts) const;
  [[nodiscard]] std::vector<std::uint8_t> ids_as(ExpertIdType type) const;

  std::size_t tokens;
  std::size_t hidden;
  std::size_t experts;
  std::size_t top_k;
  std::vector<float> x;  // values that BF16 holds, of the distinct tokens; later ones repeat them
  std::vector<std::int64_t> ids;
  std::vector<float> weights;  // NaN where a slot is served elsewhere
};

// [experts, rows, columns], with a power-of-two scale for each 128 x 128.
struct Matrices {
  Matrices(std::size_t experts, std::size_t of_rows, std::size_t of_columns, unsigned seed);

  [[nodiscard]] std::vector<std::uint32_t> scale_words(ScaleFormat format) const;
  // Rounded to BF16.
  [[nodiscard]] std::vector<float> times(std::size_t expert, std::span<const float> vector) const;

  std::size_t rows;
  std::size_t columns;
  std::vector<float> values;  // small whole numbers
  Bytes codes;
  std::vector<float> scales;
};

// Of each 128 of a row's values.
std::vector<float> scales_of(std::span<const float> row, ScaleFormat format);

// Of an activation that has a gate.
double activated(const ActivationArgs& how, double gate, double up);

// A layer that has more experts than these repeats them.
struct Experts {
  Experts(std::size_t of_count, std::size_t hidden, std::size_t intermediate, unsigned seed = 1)
      : count(of_count),
        gate_up(count, 2 * intermediate, hidden, seed),
        down(count, hidden, intermediate, seed + 1) {}

  [[nodiscard]] Floats output(std::size_t expert, std::span<const float> token, ScaleFormat format,
                              const ActivationArgs& activation = {}) const;

  std::size_t count;
  Matrices gate_up;
  Matrices down;
};

// The GPU's approximate sigmoid puts a rare activation across a step of E4M3. A wrong expert, row, scale or
// weight gives an error near 1.
inline constexpr double kMostTokenError = 0.04;

// `definition(token, add)` adds up what a token should become.
using Adder = std::function<void(double weight, std::span<const double> row)>;
using Definition = std::function<void(std::size_t token, const Adder& add)>;

// The greatest distance of a token's row of `result` from its definition, over that row's length. A token
// with an id that names no expert must be NaN throughout.
double worst_token_error(const Batch& batch, std::span<const std::uint16_t> result, InputType type,
                         const Definition& definition);

// All of a call's operands but the weights, with room for a batch of up to `sizes.tokens`.
class BatchBuffers {
 public:
  // Fills the output and the workspace with NaN.
  void poison() const;

  Buffer x;
  Buffer ids;
  Buffer weights;
  Buffer out;

 protected:
  BatchBuffers(const Gpu& gpu, const auto& sizes, const auto& layer, std::int64_t workspace_bytes)
      : x(gpu, to_size(sizes.tokens * layer.hidden) * 2),
        ids(gpu, to_size(sizes.tokens * sizes.top_k) * 4),
        weights(gpu, ids.bytes()),
        out(gpu, x.bytes()),
        workspace_(gpu, to_size(workspace_bytes) + kGuardBytes) {
    if (sizes.router.scoring != Scoring::none)
      logits_.emplace(gpu, to_size(sizes.tokens * layer.experts) * 4);
  }

  void point(auto& args) const {
    args.x = x.data();
    if (logits_) {
      args.router.logits = logits_->data();
      args.router.logit_type = InputType::fp32;
    } else {
      args.topk_ids = ids.data();
      args.topk_weights = weights.data<float>();
    }
    args.out = out.data();
    args.workspace = workspace_.data();
    args.workspace_bytes = static_cast<std::int64_t>(workspace_.bytes() - kGuardBytes);
  }

  // Also poisons. For a layer with a softmax router, each token's experts must differ and be served here, and
  // its weights must sum to 1.
  void upload(const Batch& batch, InputType type) const;
  // Whether all of the workspace that lies beyond has kept its poison.
  [[nodiscard]] bool kept_within(std::int64_t bytes) const;

 private:
  static constexpr std::size_t kGuardBytes = 4096;

  std::optional<Buffer> logits_;
  Buffer workspace_;
};

class LayerProblem : public BatchBuffers {
 public:
  LayerProblem(const Gpu& gpu, const MoeLayerArgs& sizes, std::shared_ptr<const Experts> experts);

  // The batch must be coarse.
  void load(const Batch& batch);
  [[nodiscard]] double worst_token_error(const Batch& batch, std::span<const std::uint16_t> result) const;
  [[nodiscard]] bool kept_within_workspace() const { return kept_within(moe_layer_workspace_bytes(args)); }

  MoeLayerArgs args;

 private:
  std::shared_ptr<const Experts> experts_;
  std::deque<Buffer> matrices_;
};

}  // namespace ingot::bench::moe
