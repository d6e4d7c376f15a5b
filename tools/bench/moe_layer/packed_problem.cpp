#include "tools/bench/moe_layer/packed_problem.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "tools/bench/fp8_quantize/reference.h"

namespace ingot::bench::moe {
namespace {

using Doubles = std::vector<double>;
using kernels::ceil_div;

bool is_mx(WeightFormat format) { return format == WeightFormat::mxfp4 || format == WeightFormat::mxfp8; }

ScaleType usual_scale_type(const PackedExperts& experts) {
  if (is_mx(experts.weights)) return ScaleType::e8m0;
  if (experts.weights == WeightFormat::int4) return static_cast<ScaleType>(experts.token_type);
  return experts.weights == WeightFormat::nvfp4 ? ScaleType::e4m3 : ScaleType::fp32;
}

// Appends the codes of a row, and their values. Any code is as likely as another, but for NaN.
void draw_codes(const PackedExperts& experts, std::size_t columns, std::mt19937& random, Bytes& codes,
                Floats& values) {
  constexpr std::array<float, 8> kE2m1 = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const std::int64_t bytes = code_bytes(experts.weights, static_cast<std::int64_t>(columns));
  if (experts.weights == WeightFormat::bf16) {
    const Floats row =
        random_values(experts.token_type, columns, {columns, 0, 1}, static_cast<unsigned>(random()));
    std::ranges::copy(row, std::back_inserter(values));
    std::ranges::copy(encode(experts.token_type, row), std::back_inserter(codes));
    return;
  }
  for (std::int64_t i = 0; i < bytes; ++i) {
    auto byte = static_cast<std::uint8_t>(random());
    if (to_size(bytes) == columns) {
      if ((byte & 0x7F) == 0x7F) byte &= 0x80;
      values.push_back(value_of(InputType::e4m3, byte));
    } else {
      for (const int code : {byte & 15, byte >> 4}) {
        values.push_back(experts.weights == WeightFormat::int4
                             ? static_cast<float>(code - 8)
                             : (code < 8 ? 1.0F : -1.0F) * kE2m1.at(to_size(code % 8)));
      }
    }
    codes.push_back(byte);
  }
}

PackedExperts with_bytes(PackedExperts experts) {
  experts.expert_bytes = packed_expert_bytes(experts);
  return experts;
}

}  // namespace

RandomMatrices::RandomMatrices(const PackedExperts& experts, std::size_t of_rows, std::size_t of_columns,
                               const Saving& saving, unsigned seed)
    : rows(of_rows),
      columns(of_columns),
      experts_(experts),
      saving_(saving),
      scale_type_(saving.scale_type.value_or(usual_scale_type(experts))),
      distinct_rows_(std::min(to_size(experts.experts) * rows, saving.period)) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> around_one(0.5, 1.5);
  for (std::size_t row = 0; row < distinct_rows_; ++row) draw_codes(experts, columns, random, codes, values_);

  const std::size_t group = to_size(scale_columns(experts.weights, experts.group_size));
  if (group != 0) {
    const std::size_t groups = ceil_div(columns, group);
    const std::size_t blocks = ceil_div(rows, saving.block_rows);
    const auto type = static_cast<InputType>(scale_type_);
    Floats all(std::min(to_size(experts.experts) * blocks, saving.period) * groups);
    for (float& scale : all) {
      // E4M3's subnormals are among them.
      const int exponent = -static_cast<int>(random() % 8);
      scale = std::ldexp(1.0F, exponent);
      if (scale_type_ == ScaleType::e8m0) scales.push_back(static_cast<std::uint8_t>(127 + exponent));
      if (scale_type_ == ScaleType::e8m0 || is_mx(experts.weights)) continue;
      scale = nearest(experts.weights == WeightFormat::nvfp4 ? InputType::e4m3 : type,
                      scale * around_one(random));
    }
    if (scale_type_ != ScaleType::e8m0) scales = encode(type, all);
    scale_bytes_ = scales.size() / all.size() * to_size(experts.experts) * blocks * groups;
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const std::size_t row = i / columns;
      const float scale =
          all[(row / rows * blocks + row % rows / saving.block_rows) * groups + i % columns / group];
      values_[i] *= nearest(experts.token_type, scale);
    }
  }
  for (const float value : values_) rounded_values_.push_back(nearest(experts.token_type, value));

  // So that results are of the size of the inputs.
  const double squares = std::inner_product(values_.begin(), values_.end(), values_.begin(), 0.0);
  const auto norm = static_cast<float>(std::sqrt(squares / static_cast<double>(distinct_rows_)));
  factor_rows_ = experts.weights == WeightFormat::fp8_channel ? 1 : rows / saving.factors;
  for (std::size_t i = 0; i < std::min(to_size(experts.experts) * rows / factor_rows_, saving.period); ++i)
    factors.push_back(around_one(random) / norm);
  for (std::size_t i = 0; experts.biased && i < distinct_rows_; ++i) biases.push_back(around_one(random) - 1);
}

ExpertMatrices RandomMatrices::upload(const Gpu& gpu, std::deque<Buffer>& held) const {
  const auto repeated = [&]<class T>(const std::vector<T>& distinct, std::size_t bytes) -> const T* {
    if (distinct.empty()) return nullptr;
    const Buffer& all = held.emplace_back(gpu, bytes);
    all.upload_repeated(distinct);
    return all.data<T>();
  };
  const std::size_t all_rows = to_size(experts_.experts) * rows;
  return {.codes = repeated(codes, codes.size() / distinct_rows_ * all_rows),
          .scales = repeated(scales, scale_bytes_),
          .scale_type = scale_type_,
          .factors = repeated(factors, all_rows / factor_rows_ * 4),
          .factor_count = static_cast<std::int64_t>(rows / factor_rows_),
          .bias = repeated(biases, all_rows * 4)};
}

Doubles RandomMatrices::times(std::size_t expert, Doubles vector, bool quantized, double weight) const {
  if (quantized) {
    for (double& value : vector) value = nearest(experts_.token_type, value);
    const double largest =
        std::abs(std::ranges::max(vector, {}, [](double value) { return std::abs(value); }));
    const float scale = fp8::scale_of(static_cast<float>(largest), 0x1p-100F, false);
    for (double& value : vector)
      value = double{nearest(InputType::e4m3, static_cast<float>(value) / scale)} * scale;
  }
  const Floats& values = quantized ? values_ : rounded_values_;
  Doubles sums(std::min(rows, distinct_rows_));
  Doubles product(rows);
  for (std::size_t row = 0; row < rows; ++row) {
    const std::size_t index = expert * rows + row;
    if (row < sums.size())
      sums[row] =
          std::inner_product(vector.begin(), vector.end(), &values[index % distinct_rows_ * columns], 0.0);
    product[row] = weight * sums[row % sums.size()] * factors[index / factor_rows_ % factors.size()] +
                   (biases.empty() ? 0 : biases[index % distinct_rows_]);
  }
  return product;
}

RandomExperts::RandomExperts(const Gpu& gpu, const PackedExperts& sizes, const Saving& saving, unsigned seed)
    : packed(with_bytes(sizes)),
      gate_up(sizes, to_size(sizes.intermediate) * (sizes.no_gate ? 1 : 2), to_size(sizes.hidden), saving,
              seed),
      down(sizes, to_size(sizes.hidden), to_size(sizes.intermediate), saving, seed + 1),
      saving_(saving),
      data_(gpu, to_size(packed.experts * packed.expert_bytes)) {
  packed.data = data_.data();
}

void RandomExperts::pack(const Gpu& gpu, Runtime& runtime) const {
  std::deque<Buffer> held;
  data_.fill(0xFF);
  moe_pack(runtime,
           {.packed = packed,
            .gate_up = gate_up.upload(gpu, held),
            .down = down.upload(gpu, held),
            .block_rows = static_cast<std::int64_t>(saving_.block_rows),
            .interleaved = saving_.interleaved},
           gpu.launch());
  gpu.synchronize();
}

Doubles RandomExperts::output(std::size_t expert, const Doubles& token, const ActivationArgs& activation,
                              bool quantized, double weight) const {
  const Doubles both = gate_up.times(expert, token, quantized, weight);
  Doubles hidden(down.columns);
  for (std::size_t i = 0; i < hidden.size(); ++i) {
    hidden[i] = packed.no_gate        ? std::pow(std::max(both[i], 0.0), 2)
                : saving_.interleaved ? activated(activation, both[2 * i], both[2 * i + 1])
                                      : activated(activation, both[i], both[hidden.size() + i]);
  }
  return down.times(expert, hidden, quantized);
}

BlockProblem::BlockProblem(const Gpu& gpu, Runtime& runtime, const MoeBlockArgs& sizes, const Saving& saving,
                           unsigned seed)
    : BatchBuffers(gpu, sizes, sizes.routed, moe_block_workspace_bytes(sizes)),
      args(sizes),
      routed(gpu, sizes.routed, saving, seed),
      gate_on_gpu_(gpu, to_size(sizes.routed.hidden) * 2) {
  routed.pack(gpu, runtime);
  args.routed = routed.packed;
  if (sizes.shared.experts != 0) {
    shared.emplace(gpu, sizes.shared, Saving{.period = saving.period}, seed + 2).pack(gpu, runtime);
    args.shared = shared->packed;
  }
  point(args);
}

void BlockProblem::gate_shared_expert() {
  const std::size_t hidden = to_size(args.routed.hidden);
  gate_ = random_values(args.routed.token_type, hidden, {hidden, -5, 1});
  gate_on_gpu_.upload(encode(args.routed.token_type, gate_));
  args.shared_gate = gate_on_gpu_.data();
}

void BlockProblem::load(const Batch& batch) {
  args.tokens = static_cast<std::int64_t>(batch.tokens);
  upload(batch, args.routed.token_type);
}

std::pair<double, double> BlockProblem::error_and_bound(const Batch& batch, std::string_view program) const {
  const bool quantized = program.ends_with("fp8_rows");
  std::map<std::pair<std::size_t, std::size_t>, Doubles> outputs;  // of each distinct token and expert
  const InputType type = args.routed.token_type;
  const double error =
      worst_token_error(batch, out.download<std::uint16_t>(), type, [&](std::size_t token, const Adder& add) {
        const std::size_t first = token * batch.hidden % batch.x.size();
        Doubles values(batch.hidden);
        for (std::size_t i = 0; i < values.size(); ++i) values[i] = nearest(type, batch.x[first + i]);
        const auto known = [&](const RandomExperts& experts, std::size_t expert,
                               std::size_t key) -> const Doubles& {
          Doubles& output = outputs[{first, key}];
          if (output.empty()) output = experts.output(expert, values, args.act, quantized);
          return output;
        };
        for (std::size_t slot = token * batch.top_k; slot < (token + 1) * batch.top_k; ++slot) {
          if (!batch.is_served(slot)) continue;
          const std::size_t expert = to_size(batch.ids[slot]);
          if (args.weights_on_input) {
            add(1, routed.output(expert, values, args.act, quantized, batch.weights[slot]));
          } else {
            add(batch.weights[slot], known(routed, expert, expert));
          }
        }
        if (!shared) return;
        const double logit =
            gate_.empty() ? INFINITY : std::inner_product(gate_.begin(), gate_.end(), values.begin(), 0.0);
        add(1 / (1 + std::exp(-logit)), known(*shared, 0, SIZE_MAX));
      });
  return {error, quantized ? kMostTokenError : most_token_error(type)};
}

}  // namespace ingot::bench::moe
