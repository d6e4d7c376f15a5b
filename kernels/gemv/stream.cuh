// A warp's span, which it loads into a ring of stages of its own and multiplies. It meets no other warp.
//
// `Weights` is a layout, with place(matrix, fragment, step) and with_format(matrix, body), which runs
// `body(format)`. A format has:
//   load(matrix, place, step, stage), which starts the copies of a step;
//   multiply(matrix, step, stage, tokens, pair), which gives StepSums. `tokens` is the step's input for
//   ldmatrix, and `pair` that of the lane's two tokens, all as offsets in shared memory.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/gemv/spans.cuh"

namespace ingot::kernels::gemv {

// The whole warp calls each function.
template <class Weights, bool kTwoProducts>
class Stream {
 public:
  __forceinline__ Stream(const Product* products, u32 count, Step step, u32 fragment)
      : count_(count),
        step_(step),
        fragment_(fragment),
        place_(Weights::place(products[product_of(step)].matrix, fragment, step.index)) {}

  // Unless this is called first, all steps are of expert 0.
  __forceinline__ void choose_experts(const Product* products, const Tile* tiles) {
    const Matrix& matrix = products[product_of(step_)].matrix;
    const u32 expert = tiles[step_.tile].expert;
    place_ = {place_.codes + expert * matrix.expert_bytes, place_.words + expert * matrix.expert_word_bytes};
  }

  // Asks for the first steps, and describes the units.
  __forceinline__ void start(const Product* products, const Pool& pool, Unit* units) const {
    with_formats(products, [&](auto formats) {
#pragma unroll 1
      for (u32 i = 0, stage = ring(pool); i < pool.stages; ++i, stage += pool.stage_bytes)
        ask(products, formats, i, stage);
    });
    const u32 own_partial = step_.unit + warp_index();
    if (lane_index() >= count_) return;
    Unit& unit = units[step_.unit];
    if (step_.ends_unit) unit.last_partial = own_partial;
    if (!step_.starts_unit) return;
    unit.first_partial = own_partial;
    unit.tile = step_.tile;
    unit.product = step_.product;
    unit.fragment = fragment_;
  }

  // Leaves the partials. A column's weight multiplies the input, or with `weighs_output` also the bias. With
  // `lead` steps left, it lets the next kernel start.
  __forceinline__ void multiply(const Product* products, const Pool& pool, const Tile* tiles,
                                bool weighs_output, u32 lead) const {
    with_formats(products,
                 [&](auto formats) { multiply(products, formats, pool, tiles, weighs_output, lead); });
  }

 private:
  static __forceinline__ u32 product_of(Step step) { return kTwoProducts ? step.product : 0; }

  static __forceinline__ u32 ring(const Pool& pool) {
    return pool.ring + warp_index() * pool.stages * pool.stage_bytes;
  }

  // Runs `body(formats)`, where `formats(matrix, take)` runs `take(format)`. Unless there is a second
  // product, the format is known throughout.
  static __forceinline__ void with_formats(const Product* products, auto body) {
    if constexpr (kTwoProducts) {
      if (products[1].matrix.fragments != 0)
        return body([](const Matrix& matrix, auto take)
                        INGOT_INLINED { Weights::with_format(matrix, take); });
    }
    Weights::with_format(products->matrix, [&](const auto& format) INGOT_INLINED {
      body([&](const Matrix& /*matrix*/, auto take) INGOT_INLINED { take(format); });
    });
  }

  __forceinline__ void multiply(const Product* products, auto formats, const Pool& pool, const Tile* tiles,
                                bool weighs_output, u32 lead) const {
    const u32 own = lane_index() % 4 * 2;
    const u32 first_stage = ring(pool);
    const u32 last_stage = first_stage + (pool.stages - 1) * pool.stage_bytes;
    const u32 warp = warp_index();
    u32 stage = first_stage;
    float2 totals[2] = {};
#pragma unroll 1
    for (u32 i = 0; i < count_; ++i) {
      if (count_ - i <= lead) release_next_kernel();
      const Step step = step_.of_lane(i);
      const Product& product = products[product_of(step)];
      const Column* const columns = tiles[step.tile].columns;
      // A column with no token multiplies the first row, which no other warp is writing.
      const auto input_of = [&](Column column) {
        return max(column.input, product.input.offset) + step.index * product.input.step_pitch;
      };
      const u32 tokens = input_of(columns[lane_index() % 8]);
      const Column pair[] = {columns[own], columns[own + 1]};
      pool.stages == 2 ? wait_for_copy_groups<1>() : wait_for_copy_groups<2>();
      __syncwarp();
      StepSums found;
      formats(product.matrix, [&](const auto& format) INGOT_INLINED {
        found = format.multiply(product.matrix, step.index, stage, tokens,
                                {input_of(pair[0]), input_of(pair[1])});
      });
      __syncwarp();
      ask(products, formats, i + pool.stages, stage);
      stage = stage == last_stage ? first_stage : stage + pool.stage_bytes;
#pragma unroll
      for (u32 token = 0; token < 2; ++token) {
        const auto [row, weight] = pair[token];
        float2 sum = plus_times(totals[token], found.of_token[token], weight);
        if constexpr (Weights::kBiased) sum = plus_times(sum, found.biases, weighs_output ? weight : 1);
        // Not by a weight of 0, since another token's expert may give NaN.
        totals[token] = row != 0 ? sum : totals[token];
      }
      if (!step.ends_unit && i + 1 != count_) continue;
#pragma unroll
      for (u32 token = 0; token < 2; ++token) {
        if (own + token < pool.tokens)
          partial(pool, step.unit + warp, own + token)[lane_index() / 4] = totals[token];
        totals[token] = {};
      }
    }
  }

  // A group may be empty, so that the oldest is always as far back.
  __forceinline__ void ask(const Product* products, auto formats, u32 i, u32 stage) const {
    if (i < count_) {
      const Step step = step_.of_lane(i);
      const auto of_lane = [&](const u8* own) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a shuffle moves only numbers
        return reinterpret_cast<const u8*>(from_lane(reinterpret_cast<u64>(own), i));
      };
      const Place from{of_lane(place_.codes), of_lane(place_.words)};
      const Matrix& matrix = products[product_of(step)].matrix;
      formats(matrix, [&](const auto& format) INGOT_INLINED {
        format.load(matrix, from, step, shared_address(shared_at(stage)));
      });
    }
    commit_copy_group();
  }

  u32 count_;
  Step step_;
  u32 fragment_;
  Place place_;
};

}  // namespace ingot::kernels::gemv
