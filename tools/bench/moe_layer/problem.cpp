#include "tools/bench/moe_layer/problem.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <numbers>
#include <random>

#include "tools/bench/fp8_quantize/reference.h"
#include "tools/bench/scale_array.h"

namespace ingot::bench::moe {
namespace {

constexpr std::size_t kBlock = 128;
constexpr std::uint8_t kUntouched = 0xFF;

std::size_t blocks_of(std::size_t size) { return (size + kBlock - 1) / kBlock; }

std::vector<float> as_quantised(std::span<const float> row, ScaleFormat format) {
  const std::vector<float> scales = scales_of(row, format);
  std::vector<float> rounded(row.size());
  for (std::size_t i = 0; i < row.size(); ++i)
    rounded[i] = nearest(InputType::e4m3, row[i] / scales[i / kBlock]) * scales[i / kBlock];
  return rounded;
}

}  // namespace

Batch::Batch(std::size_t of_tokens, std::size_t of_hidden, std::size_t of_experts, std::size_t of_top_k,
             Load load, unsigned seed, std::size_t distinct_tokens)
    : tokens(of_tokens), hidden(of_hidden), experts(of_experts), top_k(of_top_k) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  for (std::size_t i = 0; i < std::min(tokens, distinct_tokens) * hidden; ++i)
    x.push_back(nearest(InputType::bf16, normal(random) * static_cast<float>(1 + i / 100 % 3)));
  const std::array<std::int64_t, 4> strays = {-1, -2, static_cast<std::int64_t>(experts), INT32_MAX};
  for (std::size_t slot = 0; slot < tokens * top_k; ++slot) {
    const std::size_t expert = load == Load::one_expert ? experts - 1
                               : load == Load::spread   ? slot
                                                        : random();
    ids.push_back(static_cast<std::int64_t>(expert % experts));
    // The first token has no expert at all, and only every third has ids that name none.
    if (load == Load::stray && (slot < top_k || random() % 3 == 0))
      ids.back() = slot / top_k % 3 == 2 ? strays[slot % strays.size()] : -1;
    weights.push_back(is_served(slot) ? 0.1F + std::abs(normal(random)) : names_no_expert(slot) ? 0 : NAN);
  }
}

void Batch::coarsen() {
  for (std::size_t i = 0; i < x.size(); ++i) {
    // A largest magnitude of 7 makes the scale a power of two.
    const float whole = i % hidden % kBlock == 0 ? 7 : std::clamp(std::round(x[i]), -7.0F, 7.0F);
    x[i] = std::ldexp(whole, -static_cast<int>((i / hidden + i % hidden / kBlock) % 3));
  }
}

bool Batch::is_served(std::size_t slot) const { return static_cast<std::size_t>(ids[slot]) < experts; }

std::vector<std::int32_t> Batch::rows(std::size_t alignment, std::vector<std::int32_t>& starts) const {
  std::vector<std::int32_t> of_slot(ids.size());
  for (std::size_t slot = 0; slot < ids.size(); ++slot) of_slot[slot] = names_no_expert(slot) ? -2 : -1;
  std::size_t next = 0;
  starts.clear();
  for (std::size_t expert = 0; expert <= experts; ++expert) {
    next = (next + alignment - 1) / alignment * alignment;
    starts.push_back(static_cast<std::int32_t>(next));
    for (std::size_t slot = 0; slot < ids.size() && expert < experts; ++slot) {
      if (static_cast<std::size_t>(ids[slot]) == expert) of_slot[slot] = static_cast<std::int32_t>(next++);
    }
  }
  return of_slot;
}

std::vector<std::uint8_t> Batch::ids_as(ExpertIdType type) const {
  const std::size_t width = type == ExpertIdType::int64 ? 8 : 4;
  std::vector<std::uint8_t> bytes(ids.size() * width);
  for (std::size_t slot = 0; slot < ids.size(); ++slot) {
    // Its low word alone would name an expert.
    const std::int64_t id = width == 8 && ids[slot] == INT32_MAX ? std::int64_t{1} << 32 : ids[slot];
    std::memcpy(&bytes[slot * width], &id, width);
  }
  return bytes;
}

Matrices::Matrices(std::size_t experts, std::size_t of_rows, std::size_t of_columns, unsigned seed)
    : rows(of_rows), columns(of_columns) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  values.resize(experts * rows * columns);
  for (float& value : values) value = std::clamp(std::round(normal(random)), -4.0F, 4.0F);
  codes = encode(InputType::e4m3, values);
  scales.resize(experts * blocks_of(rows) * blocks_of(columns));
  for (float& scale : scales) scale = std::ldexp(1.0F, -4 - static_cast<int>(random() % 3));
}

std::vector<std::uint32_t> Matrices::scale_words(ScaleFormat format) const {
  const std::size_t blocks = blocks_of(columns);
  ScaleArray array(format, ScaleLayout::k_major, 1, scales.size() / blocks, blocks, false);
  for (std::size_t i = 0; i < scales.size(); ++i) array.set(i / blocks, i % blocks, scales[i]);
  return array.words;
}

std::vector<float> Matrices::times(std::size_t expert, std::span<const float> vector) const {
  std::vector<float> product(rows);
  for (std::size_t row = 0; row < rows; ++row) {
    const float* const of_row = &values[(expert * rows + row) * columns];
    const float* const row_scales = &scales[(expert * blocks_of(rows) + row / kBlock) * blocks_of(columns)];
    double sum = 0;
    for (std::size_t i = 0; i < columns; ++i) sum += double{of_row[i]} * row_scales[i / kBlock] * vector[i];
    product[row] = nearest(InputType::bf16, sum);
  }
  return product;
}

std::vector<float> scales_of(std::span<const float> row, ScaleFormat format) {
  std::vector<float> scales(blocks_of(row.size()));
  for (std::size_t i = 0; i < row.size(); ++i)
    scales[i / kBlock] = std::max(scales[i / kBlock], std::abs(row[i]));
  for (float& scale : scales) scale = fp8::scale_of(scale, 1e-10F, format == ScaleFormat::ue8m0);
  return scales;
}

double activated(const ActivationArgs& how, double gate, double up) {
  const bool oai = how.activation == Activation::swiglu_oai;
  if (how.activation == Activation::geglu_tanh)
    return up * gate / 2 *
           (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3))));
  if (const double limit = how.swiglu_limit != 0 ? how.swiglu_limit : oai ? 7 : 0; limit != 0) {
    gate = std::min(gate, limit);
    up = std::clamp(up, -limit, limit);
  }
  const double alpha = how.swiglu_alpha != 0 ? how.swiglu_alpha : oai ? 1.702 : 1;
  return (up + (oai ? 1 : 0)) * gate / (1 + std::exp(-alpha * gate));
}

Floats Experts::output(std::size_t expert, std::span<const float> token, ScaleFormat format,
                       const ActivationArgs& activation) const {
  const Floats both = gate_up.times(expert, as_quantised(token, format));
  Floats hidden(down.columns);
  for (std::size_t i = 0; i < hidden.size(); ++i)
    hidden[i] = nearest(InputType::bf16, activated(activation, both[i], both[hidden.size() + i]));
  return down.times(expert, as_quantised(hidden, format));
}

double worst_token_error(const Batch& batch, std::span<const std::uint16_t> result, InputType type,
                         const Definition& definition) {
  double worst = 0;
  std::vector<double> wanted(batch.hidden);
  for (std::size_t token = 0; token < batch.tokens; ++token) {
    std::ranges::fill(wanted, 0);
    definition(token, [&](double weight, std::span<const double> row) {
      for (std::size_t i = 0; i < wanted.size(); ++i) wanted[i] += weight * row[i];
    });
    bool invalid = false;
    for (std::size_t j = 0; j < batch.top_k; ++j)
      invalid = invalid || batch.names_no_expert(token * batch.top_k + j);
    double error = 0;
    double length = 0;
    for (std::size_t i = 0; i < batch.hidden; ++i) {
      const std::uint16_t bits = result[token * batch.hidden + i];
      const double got = type == InputType::bf16 ? from_bf16(bits) : value_of(type, bits);
      if (invalid && !std::isnan(got)) return INFINITY;
      if (invalid) continue;
      error += std::pow(got - wanted[i], 2);
      length += wanted[i] * wanted[i];
    }
    if (std::isnan(error)) return INFINITY;
    if (error != 0) worst = std::max(worst, std::sqrt(error / length));
  }
  return worst;
}

void BatchBuffers::upload(const Batch& batch, InputType type) const {
  Floats rounded(batch.x.size());
  std::ranges::transform(batch.x, rounded.begin(), [&](float value) { return nearest(type, value); });
  x.upload_repeated(encode(type, rounded));
  ids.upload(batch.ids_as(ExpertIdType::int32));
  weights.upload(batch.weights);
  if (logits_) {
    Floats logits(batch.tokens * batch.experts, -30);
    for (std::size_t slot = 0; slot < batch.ids.size(); ++slot)
      logits.at(slot / batch.top_k * batch.experts + to_size(batch.ids[slot])) =
          std::log(batch.weights[slot]);
    logits_->upload(logits);
  }
  poison();
}

void BatchBuffers::poison() const {
  out.fill(kUntouched);
  workspace_.fill(kUntouched);
}

bool BatchBuffers::kept_within(std::int64_t bytes) const {
  const Bytes rest = workspace_.download<std::uint8_t>(to_size(bytes));
  return std::ranges::count(rest, kUntouched) == std::ssize(rest);
}

LayerProblem::LayerProblem(const Gpu& gpu, const MoeLayerArgs& sizes, std::shared_ptr<const Experts> experts)
    : BatchBuffers(gpu, sizes, sizes, moe_layer_workspace_bytes(sizes)),
      args(sizes),
      experts_(std::move(experts)) {
  const auto for_all_experts = [&](const Bytes& distinct) {
    const Buffer& all =
        matrices_.emplace_back(gpu, distinct.size() / experts_->count * to_size(sizes.experts));
    all.upload_repeated(distinct);
    return all.data();
  };
  point(args);
  args.gate_up = for_all_experts(experts_->gate_up.codes);
  args.gate_up_scales = for_all_experts(as_bytes(experts_->gate_up.scale_words(sizes.scale_format)));
  args.down = for_all_experts(experts_->down.codes);
  args.down_scales = for_all_experts(as_bytes(experts_->down.scale_words(sizes.scale_format)));
}

void LayerProblem::load(const Batch& batch) {
  args.tokens = static_cast<std::int64_t>(batch.tokens);
  upload(batch, InputType::bf16);
}

double LayerProblem::worst_token_error(const Batch& batch, std::span<const std::uint16_t> result) const {
  std::map<std::pair<std::size_t, std::size_t>, std::vector<double>>
      outputs;  // of each distinct token and expert
  return moe::worst_token_error(batch, result, InputType::bf16, [&](std::size_t token, const Adder& add) {
    const std::size_t first = token * batch.hidden % batch.x.size();
    for (std::size_t slot = token * batch.top_k; slot < (token + 1) * batch.top_k; ++slot) {
      if (!batch.is_served(slot)) continue;
      const std::size_t expert = to_size(batch.ids[slot]) % experts_->count;
      std::vector<double>& output = outputs[{first, expert}];
      if (output.empty()) {
        const Floats row = experts_->output(expert, std::span(batch.x).subspan(first, batch.hidden),
                                            args.scale_format, args.act);
        output.assign(row.begin(), row.end());
      }
      add(batch.weights[slot], output);
    }
  });
}

}  // namespace ingot::bench::moe
