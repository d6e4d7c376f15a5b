// The heads' norm, the rotation and the cache write against their definition, worked out on the host.
#include "ingot/qk_norm_rope.h"

#include <cmath>
#include <numeric>
#include <random>

#include "tests/gpu/testbed.h"
#include "tools/bench/number_formats.h"

namespace ingot::test::rope {
namespace {

using bench::Buffer, bench::encode, bench::Floats, bench::to_size;
using Indices = std::vector<std::int64_t>;

// Rows have a gap, and the cache has each head's key and value side by side, as vLLM's does.
class Problem {
 public:
  Problem(const QkNormRopeArgs& sizes, bool normalises, std::mt19937& random)
      : args(sizes),
        size_(to_size(args.head_size)),
        kv_heads_(to_size(args.kv_heads)),
        rotated_heads_(to_size(args.q_heads) + kv_heads_),
        stride_((rotated_heads_ + kv_heads_) * size_ + 8) {
    const auto draw = [&](std::size_t count) {
      return bench::random_values(args.type, count, {.block = 48, .lowest = -2, .binades = 3},
                                  static_cast<unsigned>(random()));
    };
    args.max_positions = 9;
    args.cache_slots = args.tokens + 3;
    qkv = draw(to_size(args.tokens) * stride_);
    cos_sin_ = draw(to_size(args.max_positions * args.rotary_size));
    cache_ = draw(to_size(args.cache_slots) * kv_heads_ * 2 * size_);
    if (normalises) gammas_ = draw(2 * size_);
    for (std::int64_t token = 0; token < args.tokens; ++token)
      positions.push_back(static_cast<std::int64_t>(random() % 9));
    slots.resize(to_size(args.cache_slots));
    std::iota(slots.begin(), slots.end(), -1);
    std::ranges::shuffle(slots, random);
  }

  std::size_t wrong_values(Testbed& testbed, int max_sms = 0) {
    const bench::Gpu& gpu = testbed.gpu;
    const Buffer rows(gpu, encode(args.type, qkv));
    const Buffer cache(gpu, encode(args.type, cache_));
    const Buffer cos_sin(gpu, encode(args.type, cos_sin_));
    const Buffer gammas(gpu, encode(args.type, gammas_.empty() ? Floats(1) : gammas_));
    const Buffer positions_there(gpu, positions);
    const Buffer slots_there(gpu, slots);
    args.qkv = rows.data();
    args.qkv_row_stride = static_cast<std::int64_t>(stride_);
    args.positions = positions_there.data();
    args.cos_sin = cos_sin.data();
    if (!gammas_.empty()) {
      args.q_gamma = gammas.data();
      args.k_gamma = gammas.data<std::uint16_t>() + size_;
    }
    args.slots = slots_there.data();
    args.key_cache = cache.data();
    args.value_cache = cache.data<std::uint16_t>() + size_;
    args.key_head_stride = args.value_head_stride = 2 * args.head_size;
    args.key_slot_stride = args.value_slot_stride = 2 * args.head_size * args.kv_heads;
    Launch launch = gpu.launch();
    launch.max_sms = max_sms;
    qk_norm_rope(testbed.runtime, args, launch);

    const std::vector<std::uint16_t> found = rows.download<std::uint16_t>();
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < found.size(); ++i) {
      const auto [wanted, bound] = expected(i / stride_, i % stride_);
      const double value = bench::value_of(args.type, found[i]);
      wrong += (std::isnan(wanted) ? std::isnan(value) : std::abs(value - wanted) <= bound) ? 0U : 1U;
    }
    return wrong + (cache.download<std::uint16_t>() == cache_after(found) ? 0U : 1U);
  }

  QkNormRopeArgs args;
  Floats qkv;
  Indices positions;
  Indices slots;

 private:
  [[nodiscard]] std::int64_t slot_of(std::size_t token) const {
    return token < to_size(args.cached_tokens) ? slots[token] : -1;
  }

  // And the bound of its error.
  [[nodiscard]] std::pair<double, double> expected(std::size_t token, std::size_t column) const {
    const std::size_t head = column / size_;
    const float* const x = &qkv[token * stride_ + head * size_];
    const std::size_t i = column % size_;
    if (head >= rotated_heads_) return {x[i], 0};
    const std::int64_t position = positions[token];
    const double mean = std::inner_product(x, x + size_, x, 0.0) / static_cast<double>(size_) + args.eps;
    if (position < 0 || position >= args.max_positions || slot_of(token) < -1 ||
        slot_of(token) >= args.cache_slots || !(mean < 0x1p128))
      return {NAN, 0};
    const auto y = [&](std::size_t j) -> double {
      if (gammas_.empty()) return x[j];
      return x[j] / std::sqrt(mean) *
             (double{args.weight_bias} + gammas_[(head < to_size(args.q_heads) ? 0 : size_) + j]);
    };
    double own = y(i);
    double other = 0;
    if (const std::size_t half = to_size(args.rotary_size) / 2; i < 2 * half) {
      const float* const cos =
          &cos_sin_[to_size(position) * 2 * half + (args.interleaved ? i / 2 : i % half)];
      const std::size_t j = args.interleaved ? i ^ 1 : (i + half) % (2 * half);
      own *= *cos;
      other = y(j) * cos[half] * (i < j ? -1 : 1);
    }
    const double half_step = args.type == InputType::bf16 ? 0x1p-8 : 0x1p-11;
    return {own + other,
            std::abs(own + other) * half_step + (std::abs(own) + std::abs(other)) * 0x1p-19 + 0x1p-25};
  }

  [[nodiscard]] std::vector<std::uint16_t> cache_after(const std::vector<std::uint16_t>& rows) const {
    std::vector<std::uint16_t> cache;
    for (const float value : cache_)
      cache.push_back(static_cast<std::uint16_t>(bench::bits_of(args.type, value)));
    for (std::size_t token = 0; token < positions.size(); ++token) {
      if (slot_of(token) < 0 || slot_of(token) >= args.cache_slots) continue;
      for (std::size_t head = 0; head < 2 * kv_heads_; ++head) {
        std::copy_n(&rows[token * stride_ + (to_size(args.q_heads) + head) * size_], size_,
                    &cache[((to_size(slot_of(token)) * kv_heads_ + head % kv_heads_) * 2 + head / kv_heads_) *
                           size_]);
      }
    }
    return cache;
  }

  std::size_t size_, kv_heads_, rotated_heads_, stride_;
  Floats cos_sin_, gammas_, cache_;
};

TEST_CASE("the heads are normalised, rotated and cached as defined, for any sizes and options",
          "[races][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  std::mt19937 random(22);
  const auto draw = [&](std::int64_t most) { return 1 + static_cast<std::int64_t>(random()) % most; };
  for (unsigned turn = 0; turn < 24; ++turn) {
    INFO("turn " << turn);
    QkNormRopeArgs sizes{
        .tokens = draw(sized(100, 12)), .q_heads = draw(9), .kv_heads = draw(3), .head_size = 32 << turn % 4};
    sizes.rotary_size = draw(2) == 1 ? sizes.head_size : 16 * draw(sizes.head_size / 16);
    sizes.cached_tokens = turn % 3 == 0 ? sizes.tokens : turn % 3 == 1 ? draw(sizes.tokens) : 0;
    sizes.type = draw(2) == 1 ? InputType::bf16 : InputType::fp16;
    sizes.interleaved = draw(2) == 1;
    sizes.eps = turn % 5 == 0 ? 0.5F : 1e-6F;
    sizes.weight_bias = static_cast<float>(draw(2) - 1);
    CHECK(Problem(sizes, draw(4) != 1, random).wrong_values(*testbed, static_cast<int>(draw(2) - 1)) == 0);
  }
  CHECK(complaint_of(engine_of(testbed->runtime)).empty());
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("a bad position, slot or head gives NaN and is counted, and spoils nothing else") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  using Change = void (*)(Problem&);
  const auto [change, cause] = GENERATE(table<Change, std::string>({
      {[](Problem& problem) { problem.positions[1] = -1; }, "names no row"},
      {[](Problem& problem) { problem.positions[1] = problem.args.max_positions; }, "names no row"},
      {[](Problem& problem) { problem.slots[1] = -2; }, "names no row"},
      {[](Problem& problem) { problem.slots[1] = problem.args.cache_slots; }, "names no row"},
      {[](Problem& problem) { problem.qkv[70] = NAN; }, "NaN or infinite"},
      {[](Problem& problem) { problem.qkv[140] = 0x1p100F; }, "NaN or infinite"},
  }));
  std::mt19937 random(1);
  Problem problem(
      {.tokens = 3, .q_heads = 2, .kv_heads = 1, .head_size = 64, .rotary_size = 32, .cached_tokens = 3},
      true, random);
  change(problem);
  CHECK(problem.wrong_values(*testbed) == 0);
  CHECK(contains(complaint_of(engine_of(testbed->runtime)), cause));
}

}  // namespace
}  // namespace ingot::test::rope
