// The dense layer against its definition, worked out on the host.
#include "ingot/linear.h"

#include <cmath>
#include <random>

#include "tests/gpu/testbed.h"
#include "tools/bench/fp8_quantize/reference.h"
#include "tools/bench/moe_layer/problem.h"

namespace ingot::test::linear {
namespace {

using bench::Buffer, bench::encode, bench::Floats, bench::nearest, bench::to_size;

Floats decoded(InputType type, const Buffer& buffer) {
  if (type == InputType::fp32) return buffer.download<float>();
  Floats values;
  for (const std::uint16_t bits : buffer.download<std::uint16_t>())
    values.push_back(bench::value_of(type, bits));
  return values;
}

// `sizes` has the sizes, types and numbers. Rows of `x` and `out` have gaps, which hold NaN.
class Problem {
 public:
  Problem(Testbed& testbed, const LinearArgs& sizes, bool biased, bool normalises, bool adds)
      : args(sizes), testbed_(testbed), m_(to_size(args.m)), n_(to_size(args.n)), k_(to_size(args.k)) {
    x = draw(args.type, m_ * (k_ + 8), 1);
    for (std::size_t row = 0; row < m_; ++row) std::fill_n(&x[row * (k_ + 8) + k_], 8, NAN);
    args.x_row_stride = args.k + 8;
    args.out_row_stride = args.n + 1;
    args.weight = upload(args.weight_type, weight_ = draw(args.weight_type, n_ * k_, 2));
    if (args.weight_type == InputType::e4m3) {
      scales_ = draw(InputType::fp32, (n_ + 127) / 128 * ((k_ + 127) / 128), 3);
      args.weight_scales = static_cast<const float*>(upload(InputType::fp32, scales_));
    }
    if (biased) args.bias = upload(args.type, bias_ = draw(args.type, n_, 4));
    if (normalises) {
      args.gamma = upload(args.type, gamma_ = draw(args.type, k_, 5));
      args.residual_out = sum_.data();
      args.norm_out = normalised_.data();
    }
    if (adds) args.residual = upload(args.type, residual_ = draw(args.type, m_ * k_, 6));
    args.out = out_.data();
  }

  void run(int max_sms = 0) {
    args.x = upload(args.type, x);
    out_.fill(0xFF);
    Launch launch = testbed_.gpu.launch();
    launch.max_sms = max_sms;
    ingot::linear(testbed_.runtime, args, launch);
  }

  [[nodiscard]] Floats out() const { return decoded(args.out_type, out_); }

  // The product is judged on the norm that the kernel gave, whose last bit may tip a rounding to E4M3.
  void check() const {
    const Floats found = out();
    const Floats normalised = args.gamma != nullptr ? checked_norm() : Floats();
    std::size_t wrong = 0;
    for (std::size_t row = 0; row < m_; ++row) {
      const std::vector<double> input = multiplied(
          args.gamma != nullptr ? std::span(&normalised[row * k_], k_) : std::span(&x[row * (k_ + 8)], k_));
      for (std::size_t column = 0; column < n_; ++column) {
        double sum = bias_.empty() ? 0 : bias_[column];
        double magnitude = std::abs(sum);
        for (std::size_t i = 0; i < k_; ++i) {
          const double scale = scales_.empty() ? 1 : scales_[column / 128 * ((k_ + 127) / 128) + i / 128];
          const double term = input[i] * weight_[column * k_ + i] * scale;
          sum += term;
          magnitude += std::abs(term);
        }
        const double bound = std::abs(sum) * half_step(args.out_type) + magnitude * 0x1p-20;
        wrong += std::abs(found[row * (n_ + 1) + column] - sum) <= bound ? 0U : 1U;
      }
      wrong += std::isnan(found[row * (n_ + 1) + n_]) ? 0U : 1U;
    }
    CHECK(wrong == 0);
  }

  LinearArgs args;
  Floats x;

 private:
  static double half_step(InputType type) {
    return type == InputType::bf16 ? 0x1p-8 : type == InputType::fp16 ? 0x1p-11 : 0x1p-24;
  }

  static Floats draw(InputType type, std::size_t count, unsigned seed) {
    return bench::random_values(type, count, {.block = 48, .lowest = -2, .binades = 3}, seed);
  }

  const void* upload(InputType type, const Floats& values) {
    return buffers_.emplace_back(testbed_.gpu, encode(type, values)).data();
  }

  [[nodiscard]] std::vector<double> multiplied(std::span<const float> row) const {
    std::vector<double> values(row.begin(), row.end());
    if (scales_.empty()) return values;
    const Floats scales = bench::moe::scales_of(row, ScaleFormat::fp32);
    for (std::size_t i = 0; i < k_; ++i)
      values[i] = double{bench::value_of(InputType::e4m3, bench::fp8::code_of(row[i], scales[i / 128]))} *
                  scales[i / 128];
    return values;
  }

  [[nodiscard]] Floats checked_norm() const {
    Floats sum(m_ * k_);
    for (std::size_t i = 0; i < sum.size(); ++i)
      sum[i] =
          nearest(args.type, double{x[i / k_ * (k_ + 8) + i % k_]} + (residual_.empty() ? 0 : residual_[i]));
    CHECK((decoded(args.type, sum_) == sum));
    Floats found = decoded(args.type, normalised_);
    std::size_t wrong = 0;
    for (std::size_t row = 0; row < m_; ++row) {
      double squares = 0;
      for (const double value : std::span(&sum[row * k_], k_)) squares += value * value;
      const double factor = 1 / std::sqrt(squares / static_cast<double>(k_) + args.eps);
      for (std::size_t i = 0; i < k_; ++i) {
        const double wanted = sum[row * k_ + i] * factor * (double{args.weight_bias} + gamma_[i]);
        const double bound = std::abs(wanted) * (half_step(args.type) + 0x1p-18) + 0x1p-25;
        wrong += std::abs(found[row * k_ + i] - wanted) <= bound ? 0U : 1U;
      }
    }
    CHECK(wrong == 0);
    return found;
  }

  Testbed& testbed_;
  std::size_t m_, n_, k_;
  Floats weight_, scales_, bias_, gamma_, residual_;
  std::deque<Buffer> buffers_;
  Buffer out_{testbed_.gpu, m_*(n_ + 1) * (args.out_type == InputType::fp32 ? 4 : 2)};
  Buffer sum_{testbed_.gpu, m_* k_ * 2};
  Buffer normalised_{testbed_.gpu, m_* k_ * 2};
};

TEST_CASE("a dense layer follows its definition for any sizes, types, options and SMs", "[races][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  std::mt19937 random(22);
  for (unsigned turn = 0; turn < sized(24U, 12U); ++turn) {
    const auto draw = [&](unsigned most) { return 1 + static_cast<std::int64_t>(random() % most); };
    const InputType type = turn % 3 == 2 ? InputType::fp16 : InputType::bf16;
    Problem problem(*testbed,
                    {.m = draw(20),
                     .n = draw(sized(700U, 300U)),
                     .k = 16 * draw(sized(150U, 50U)),
                     .type = type,
                     .weight_type = turn % 3 == 0 ? InputType::e4m3 : type,
                     .out_type = draw(2) == 1 ? InputType::fp32 : type,
                     .eps = turn % 5 == 0 ? 0.5F : 1e-6F,
                     .weight_bias = static_cast<float>(draw(2) - 1),
                     .constant_weights = draw(2) == 1},
                    draw(2) == 1, turn % 4 != 0, turn % 4 > 1);
    INFO("turn " << turn);
    problem.run(static_cast<int>(draw(3) - 1));
    problem.check();
  }
  CHECK(complaint_of(engine_of(testbed->runtime)).empty());
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("a dense layer takes its longest rows, and more fragments than a round holds") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const InputType weights : {InputType::e4m3, InputType::bf16}) {
    for (const auto& [m, n, k] : {std::array<std::int64_t, 3>{5, 40, 32768}, {2, 1100, 32}}) {
      INFO(n << " x " << k);
      Problem problem(*testbed, {.m = m, .n = n, .k = k, .weight_type = weights}, false, true, true);
      problem.run(1);
      problem.check();
    }
  }
}

TEST_CASE("a row that a dense layer cannot normalise is NaN and is counted, and spoils no other") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const InputType weights : {InputType::e4m3, InputType::bf16}) {
    Problem problem(*testbed, {.m = 3, .n = 40, .k = 528, .weight_type = weights}, false, true, true);
    problem.run();
    const Floats clean = problem.out();
    // The last is finite, but its square is not.
    for (const float bad : {NAN, INFINITY, 0x1p100F}) {
      problem.x[528 + 8 + 520] = bad;
      problem.run();
      const Floats found = problem.out();
      for (std::size_t i = 0; i < found.size(); ++i) {
        if (i % 41 != 40) CHECK((i / 41 == 1 ? std::isnan(found[i]) : found[i] == clean[i]));
      }
      CHECK(contains(complaint_of(engine_of(testbed->runtime)), "NaN or infinite"));
    }
  }
}

}  // namespace
}  // namespace ingot::test::linear
