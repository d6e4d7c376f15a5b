#include "tools/bench/allreduce/problem.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "runtime/comm/group.h"
#include "runtime/ops/allreduce_fusion/epilogue.h"
#include "tools/bench/number_formats.h"

namespace ingot::bench {
namespace allreduce {
namespace {

using ops::allreduce_fusion::Quantizer;

template <class T>
T element_at(const Bytes& bytes, std::size_t index) {
  T value{};
  std::memcpy(&value, &bytes.at(index * sizeof(T)), sizeof(T));
  return value;
}

float value_at(InputType type, const Bytes& bytes, std::size_t index) {
  return type == InputType::fp32 ? element_at<float>(bytes, index)
                                 : value_of(type, element_at<std::uint16_t>(bytes, index));
}

bool same(float x, float y) {
  return std::isnan(x) ? std::isnan(y) : std::bit_cast<std::uint32_t>(x) == std::bit_cast<std::uint32_t>(y);
}

class Judge {
 public:
  Judge(const AllreduceProblem& problem, const AllreduceOutputs& got)
      : problem_(problem), args_(problem.args), got_(got) {}

  std::string first_fault() {
    const std::size_t rows = problem_.residual.size() / hidden_;
    for (row_ = 0; row_ < rows && fault_.empty(); ++row_) check_row();
    for (const Bytes* array : {&got_.sum, &got_.residual, &got_.norm, &got_.codes}) {
      const auto period = static_cast<std::ptrdiff_t>(array->size() / tokens_ * rows);
      if (fault_.empty() && !std::equal(array->begin() + period, array->end(), array->begin())) {
        fault_ = "equal tokens have different results";
      }
    }
    if (fault_.empty() && quantizer_ == Quantizer::kGroupFp8 && got_.scales != packed_scales_)
      fault_ = "wrong group scales";
    return fault_;
  }

 private:
  void expect(bool holds, std::string_view what, std::size_t column, double got, double wanted) {
    if (!holds && fault_.empty())
      fault_ = fmt::format("{}[{}, {}] is {}, not {}", what, row_, column, got, wanted);
  }

  Floats row_of(const Bytes& array) const {
    Floats values(hidden_);
    for (std::size_t i = 0; i < hidden_; ++i) values[i] = value_at(args_.type, array, row_ * hidden_ + i);
    return values;
  }

  void check_row() {
    const Floats sum = row_of(got_.sum);
    for (std::size_t i = 0; i < hidden_; ++i) {
      float wanted = -0.0F;
      for (const Floats& input : problem_.inputs) {
        wanted += input[row_ * hidden_ + i];
        if (!args_.fp32_acc) wanted = nearest(args_.type, wanted);
      }
      wanted = nearest(args_.type, wanted);
      expect(same(sum[i], wanted), "sum", i, sum[i], wanted);
    }
    if (args_.pattern == AllreducePattern::sum) return;
    const Floats residual = row_of(got_.residual);
    double squares = 0;
    for (std::size_t i = 0; i < hidden_; ++i) {
      const float wanted = nearest(args_.type, sum[i] + problem_.residual[row_ * hidden_ + i]);
      expect(same(residual[i], wanted), "residual", i, residual[i], wanted);
      squares += static_cast<double>(wanted) * wanted;
    }
    const Floats norm = row_of(got_.norm);
    const double factor = 1 / std::sqrt(squares / static_cast<double>(hidden_) + args_.eps);
    for (std::size_t i = 0; i < hidden_; ++i) {
      const double wanted = residual[i] * factor * (args_.weight_bias + problem_.gamma[i]);
      const double slack = std::abs(wanted) * 0x1p-20;
      const bool close =
          norm[i] >= nearest(args_.type, wanted - slack) && norm[i] <= nearest(args_.type, wanted + slack);
      expect(std::isnan(wanted) ? std::isnan(norm[i]) : close, "norm", i, norm[i], wanted);
    }
    check_fp8(norm);
  }

  void check_code(std::size_t column, float quotient) {
    const std::uint32_t wanted = bits_of(InputType::e4m3, nearest(InputType::e4m3, quotient));
    const std::uint32_t code = got_.codes.at(row_ * hidden_ + column);
    expect(code == wanted, "code", column, code, wanted);
  }

  // Gives the scale.
  float check_group(const Floats& norm, std::size_t first, std::size_t end) {
    float largest = 0;
    for (std::size_t i = first; i < end; ++i) largest = std::fmax(largest, std::abs(norm[i]));
    const float scale =
        quantizer_ == Quantizer::kTokenFp8
            ? std::max(largest, 0x1p-9F) / 448
            : static_cast<float>(std::exp2(std::ceil(std::log2(std::max<double>(largest / 448, 1e-10F)))));
    for (std::size_t i = first; i < end; ++i) check_code(i, norm[i] / scale);
    return scale;
  }

  void check_fp8(const Floats& norm) {
    if (quantizer_ == Quantizer::kStaticFp8) {
      for (std::size_t i = 0; i < hidden_; ++i) check_code(i, norm[i] * (1 / problem_.scale_factor));
    } else if (quantizer_ == Quantizer::kTokenFp8) {
      const float scale = check_group(norm, 0, hidden_);
      for (std::size_t token = row_; token < tokens_; token += AllreduceProblem::kPeriod) {
        const auto got = element_at<float>(got_.scales, token);
        expect(got == scale, "scale", 0, got, scale);
      }
    } else if (quantizer_ == Quantizer::kGroupFp8) {
      const auto size = static_cast<std::size_t>(args_.group_size != 0 ? args_.group_size : 128);
      for (std::size_t group = 0; group * size < hidden_ || group % 4 != 0; ++group) {
        const std::size_t end = std::min((group + 1) * size, hidden_);
        const int code = group * size < end ? std::ilogb(check_group(norm, group * size, end)) + 127 : 0;
        for (std::size_t token = row_; token < tokens_; token += AllreduceProblem::kPeriod) {
          packed_scales_.at((group / 4 * ((tokens_ + 3) / 4 * 4) + token) * 4 + group % 4) =
              static_cast<std::uint8_t>(code);
        }
      }
    }
  }

  const AllreduceProblem& problem_;
  const AllreduceFusionArgs& args_;
  const AllreduceOutputs& got_;
  std::size_t tokens_ = static_cast<std::size_t>(args_.tokens);
  std::size_t hidden_ = static_cast<std::size_t>(args_.hidden);
  Quantizer quantizer_ = ops::allreduce_fusion::quantizer_of(args_.pattern);
  Bytes packed_scales_ = Bytes(static_cast<std::size_t>(args_.scale_bytes));
  std::size_t row_ = 0;
  std::string fault_;
};

}  // namespace
}  // namespace allreduce

AllreduceProblem::AllreduceProblem(const AllreduceFusionArgs& sizes, int world, std::uint64_t seed)
    : args(sizes),
      scale_factor(ops::allreduce_fusion::quantizer_of(sizes.pattern) == allreduce::Quantizer::kNvfp4
                       ? 431.7F
                       : 0.0113F) {
  args.scale_bytes = allreduce_scale_bytes(args);
  std::minstd_rand random(static_cast<std::minstd_rand::result_type>(seed));
  std::normal_distribution<float> normal;
  Floats pool(4096);
  for (float& value : pool) value = nearest(args.type, normal(random));
  const auto draw = [&](std::int64_t count) {
    Floats values(static_cast<std::size_t>(count));
    for (float& value : values) value = pool[random() % pool.size()];
    return values;
  };
  const std::int64_t count = std::min(args.tokens, kPeriod) * args.hidden;
  for (int rank = 0; rank < world; ++rank) inputs.push_back(draw(count));
  residual = draw(count);
  gamma = draw(args.hidden);
}

AllreduceProblem::Bytes AllreduceProblem::repeated(const Floats& rows) const {
  const Bytes period = encode(args.type, rows);
  Bytes all(static_cast<std::size_t>(args.tokens * args.hidden * comm::element_bytes(args.type)));
  for (std::size_t start = 0; start < all.size(); start += period.size()) {
    std::memcpy(&all[start], period.data(), std::min(period.size(), all.size() - start));
  }
  return all;
}

std::string AllreduceProblem::fault_in(const AllreduceOutputs& outputs) const {
  return allreduce::Judge(*this, outputs).first_fault();
}

}  // namespace ingot::bench
