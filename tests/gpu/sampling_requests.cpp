#include "tests/gpu/sampling_requests.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <functional>
#include <numeric>
#include <span>

#include "kernels/sampling/philox.h"
#include "tools/bench/number_formats.h"

namespace ingot::test::sampling {
namespace {

// Keeps a call's arrays on the GPU.
class Arrays {
 public:
  explicit Arrays(Testbed& testbed) : testbed_(testbed) {}

  template <class T>
  T* put(const std::vector<T>& values) {
    return values.empty() ? nullptr : buffers_.emplace_back(testbed_.gpu, values).template data<T>();
  }

  template <class Item, class Get>
  auto* column(const std::vector<Item>& items, Get get) {
    std::vector<std::decay_t<std::invoke_result_t<Get, const Item&>>> values(items.size());
    std::ranges::transform(items, values.begin(), get);
    return put(values);
  }

  // Pads the lists to the longest, and returns its length.
  template <class Item, class T>
  std::int64_t table(const std::vector<Item>& items, std::vector<T> Item::*list, T padding, const T*& data) {
    std::size_t width = 0;
    for (const Item& item : items) width = std::max(width, (item.*list).size());
    std::vector<T> values(items.size() * width, padding);
    for (std::size_t i = 0; i < items.size(); ++i)
      std::ranges::copy(items[i].*list, values.data() + i * width);
    data = put(values);
    return static_cast<std::int64_t>(width);
  }

  template <class T>
  std::vector<T> get(const void* data) const {
    if (data == nullptr) return {};
    return std::ranges::find(buffers_, data,
                             [](const bench::Buffer& each) -> const void* { return each.data(); })
        ->template download<T>();
  }

 private:
  Testbed& testbed_;
  std::deque<bench::Buffer> buffers_;
};

bool has_bit(const Tokens& mask, std::size_t token) { return (mask[token / 32] >> token % 32 & 1) != 0; }

double unit(std::uint64_t bits) { return std::ldexp(static_cast<double>(bits), -64); }

using Doubles = std::vector<double>;
using Random = std::function<kernels::sampling::PhiloxBlock(std::uint64_t block)>;

Doubles target_of(Floats logits, const Filters& filters, FilterOrder order) {
  if (order == FilterOrder::min_p_first) {
    const Doubles kept =
        filtered(logits, true, {.temperature = filters.temperature, .min_p = filters.min_p}, false);
    for (std::size_t i = 0; i < kept.size(); ++i) logits[i] = kept[i] > 0 ? logits[i] : -INFINITY;
  }
  return filtered(logits, true, filters, order == FilterOrder::joint);
}

void check_race(const Doubles& weights, const Random& random, std::size_t token) {
  const auto pace = [&](std::size_t of) {
    const auto words = std::bit_cast<std::array<std::uint32_t, 4>>(random((1 << 20) + of / 4));
    return weights[of] / -std::log1p(-std::ldexp(words[of % 4] + 0.5, -32));
  };
  double best = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) best = weights[i] > 0 ? std::max(best, pace(i)) : best;
  CHECK(pace(token) > best * (1 - 1e-4));
}

// The token must be the first proposal that the filters keep. Rounding leaves each proposal a few neighbours.
void check_proposals(const Doubles& whole, const Doubles& target, const Random& random, std::size_t token) {
  for (std::uint64_t block = 0; block < 32; ++block) {
    const std::size_t first = token_at(whole, unit(random(block).low) - 1e-6);
    const std::size_t last = token_at(whole, unit(random(block).low) + 1e-6);
    if (token >= first && token <= last) return;
    CHECK(std::find(&target[first], &target[last] + 1, 0) != &target[last] + 1);
  }
  check_race(target, random, token);
}

void check_draw(const Floats& logits, const Filters& filters, const Doubles& target, const Random& random,
                std::size_t token) {
  CHECK(target[token] > 0);
  Doubles whole = filtered(logits, true, {.temperature = filters.temperature}, false);
  double of_maxima = 0;
  for (std::size_t first = 0; first < whole.size(); first += 16) {
    const std::span segment(&whole[first], std::min<std::size_t>(16, whole.size() - first));
    const auto top = static_cast<std::size_t>(std::ranges::max_element(segment) - segment.begin());
    of_maxima += segment[top];
    if (filters.min_p > 0 && target[first + top] == 0) std::ranges::fill(segment, 0);
  }
  const double sum = std::reduce(whole.begin(), whole.end());
  for (double& probability : whole) probability /= sum;
  const bool proposes =
      (filters.top_k <= 0 || filters.top_k >= std::ssize(logits)) &&
      (filters.min_p > 0 ? filters.top_p >= 1 : filters.top_p >= 0.75F || of_maxima < filters.top_p);
  proposes ? check_proposals(whole, target, random, token) : check_race(target, random, token);
}

// `possible` has zeros for the tokens that are to be left out.
void check_reports(Floats logits, double temperature, const std::vector<double>* possible, std::size_t place,
                   std::size_t top_count, const Reply& reply) {
  for (std::size_t i = 0; possible != nullptr && i < logits.size(); ++i) {
    if ((*possible)[i] == 0) logits[i] = -INFINITY;
  }
  const double maximum = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp((logit - maximum) / temperature);
  const auto check_log = [&](std::int32_t bits, float logit) {
    const double wanted = (logit - maximum) / temperature - std::log(sum);
    const float got = std::bit_cast<float>(bits);
    INFO(got << " for " << wanted);
    CHECK((std::isinf(wanted) ? got == wanted : std::abs(got - wanted) < 1e-5 * (1 - wanted)));
  };
  const float own = logits[static_cast<std::size_t>(reply.tokens[place])];
  check_log(reply.log_probabilities[place], own);
  CHECK(reply.ranks[place] == std::ranges::count_if(logits, [&](float logit) { return logit >= own; }));

  std::vector<std::pair<float, std::int32_t>> order(logits.size());
  for (std::size_t i = 0; i < logits.size(); ++i) order[i] = {-logits[i], static_cast<std::int32_t>(i)};
  std::ranges::partial_sort(order,
                            order.begin() + static_cast<std::ptrdiff_t>(std::min(top_count, order.size())));
  order.resize(top_count, {INFINITY, -1});
  for (std::size_t i = 0; i < top_count; ++i) {
    CHECK(reply.top_tokens[place * top_count + i] == order[i].second);
    check_log(reply.top_log_probabilities[place * top_count + i], -order[i].first);
  }
}

}  // namespace

std::vector<Reply> run_step(Testbed& testbed, const std::vector<StepRequest>& requests,
                            const StepOptions& options, const Launch& launch) {
  const std::size_t batch = requests.size();
  const std::size_t vocabulary = requests[0].nodes[0].logits.size();
  std::vector<Node> nodes;
  Tokens offsets = {0};
  Tokens slots;
  Floats logits;
  Floats drafted_from;
  for (const StepRequest& request : requests) {
    for (const Node& node : request.nodes) {
      nodes.push_back(node);
      logits.insert(logits.end(), node.logits.begin(), node.logits.end());
      drafted_from.insert(drafted_from.end(), node.drafted_from.begin(), node.drafted_from.end());
    }
    offsets.push_back(static_cast<std::int32_t>(nodes.size()));
    slots.push_back(static_cast<std::int32_t>(batch - 1 - slots.size()));
  }

  Arrays arrays(testbed);
  const auto setting = [&](auto member) {
    return arrays.column(requests, [&](const StepRequest& request) { return request.filters.*member; });
  };
  const std::size_t places = batch * options.max_tokens;
  StepArgs args{.from = {.rows = std::ssize(nodes),
                         .vocabulary = static_cast<std::int64_t>(vocabulary),
                         .input = arrays.put(bench::encode(options.type, logits)),
                         .scores = Scores::logits,
                         .input_type = options.type,
                         .temperature = {1, setting(&Filters::temperature)},
                         .top_k = {0, setting(&Filters::top_k)},
                         .top_p = {1, setting(&Filters::top_p)},
                         .min_p = {0, setting(&Filters::min_p)},
                         .order = options.filter_order},
                .batch = std::ssize(requests),
                .max_tokens = static_cast<std::int64_t>(options.max_tokens),
                .tokens = arrays.put(Tokens(places, -2)),
                .seed = {0, arrays.column(requests, &StepRequest::seed), true},
                .offset = {0, arrays.column(requests, &StepRequest::offset), true},
                .advance_offsets = true,
                .draft = {.tokens = arrays.column(nodes, &Node::draft),
                          .offsets = arrays.put(options.offsets.empty() ? offsets : options.offsets),
                          .first_child = options.tree ? arrays.column(nodes, &Node::first_child) : nullptr,
                          .next_sibling = options.tree ? arrays.column(nodes, &Node::next_sibling) : nullptr,
                          .probabilities = arrays.put(drafted_from)},
                .accepted_counts = arrays.put(Tokens(batch, -2)),
                .source_rows = arrays.put(Tokens(places, -2)),
                .valid = options.takes_valid ? arrays.put(Flags(batch, 2)) : nullptr,
                .logprobs_mode = options.mode,
                .log_probabilities = arrays.put(Floats(places, 1)),
                .ranks = arrays.put(Tokens(places, -2)),
                .top_count = static_cast<std::int64_t>(options.top_count),
                .top_tokens = arrays.put(Tokens(places * options.top_count, -2)),
                .top_log_probabilities = arrays.put(Floats(places * options.top_count, 1))};
  LogitEdits& edits = args.edits;
  const std::vector<StepRequest> by_slot(requests.rbegin(), requests.rend());
  edits.slots = arrays.put(options.slots.empty() ? slots : options.slots);
  edits.slot_count = args.batch;
  edits.penalty_order = options.order;
  arrays.table(nodes, &Node::bitmask, -1, edits.bitmask);
  edits.max_banned = arrays.table(nodes, &Node::banned, -1, edits.banned_tokens);
  edits.max_biases = arrays.table(by_slot, &StepRequest::bias_tokens, -1, edits.bias_tokens);
  arrays.table(by_slot, &StepRequest::biases, NAN, edits.biases);
  arrays.table(by_slot, &StepRequest::prompt, 0, edits.prompt_mask);
  if (arrays.table(by_slot, &StepRequest::counts, 0, edits.output_counts) != 0) {
    edits.repetition_penalty.per_row = arrays.column(by_slot, &StepRequest::repetition);
    edits.frequency_penalty.per_row = arrays.column(by_slot, &StepRequest::frequency);
    edits.presence_penalty.per_row = arrays.column(by_slot, &StepRequest::presence);
  }
  sample_step(testbed.runtime, args, launch);

  std::vector<Reply> replies(batch);
  const auto deal = [&](const void* data, Tokens Reply::*member) {
    const Tokens all = arrays.get<std::int32_t>(data);
    const std::size_t each = all.size() / batch;
    for (std::size_t i = 0; i < batch; ++i)
      replies[i].*member = {all.data() + i * each, all.data() + (i + 1) * each};
  };
  deal(args.tokens, &Reply::tokens);
  deal(args.source_rows, &Reply::rows);
  deal(args.ranks, &Reply::ranks);
  deal(args.log_probabilities, &Reply::log_probabilities);
  deal(args.top_tokens, &Reply::top_tokens);
  deal(args.top_log_probabilities, &Reply::top_log_probabilities);
  const Tokens accepted = arrays.get<std::int32_t>(args.accepted_counts);
  const auto advanced = arrays.get<std::uint64_t>(args.offset.words);
  const Flags valid = arrays.get<std::uint8_t>(args.valid);
  for (std::size_t i = 0; i < batch; ++i) {
    for (std::int32_t& row : replies[i].rows) row -= row >= 0 ? offsets[i] : 0;
    replies[i].accepted = accepted[i];
    replies[i].offset = advanced[i];
    replies[i].valid = valid.empty() ? 1 : valid[i];
  }
  return replies;
}

Floats edited(const StepRequest& request, const Node& node, const Tokens& accepted, PenaltyOrder order) {
  Floats logits = node.logits;
  const auto add_biases = [&] {
    for (std::size_t i = 0; i < request.biases.size(); ++i) {
      if (request.bias_tokens[i] >= 0)
        logits[static_cast<std::size_t>(request.bias_tokens[i])] += request.biases[i];
    }
  };
  if (order == PenaltyOrder::bias_first) add_biases();
  for (std::size_t token = 0; token < request.counts.size(); ++token) {
    const auto count = static_cast<float>(request.counts[token] +
                                          std::ranges::count(accepted, static_cast<std::int32_t>(token)));
    const float scale =
        count > 0 || (!request.prompt.empty() && has_bit(request.prompt, token)) ? request.repetition : 1;
    // Volatile, so that no product is fused with a sum.
    const volatile float for_frequency = request.frequency * count;
    const float for_presence = count > 0 ? request.presence : 0;
    float& logit = logits[token];
    if (order == PenaltyOrder::bias_first) {
      const volatile float scaled = logit * (logit > 0 ? 1 / scale : scale);
      logit = scaled - for_frequency - for_presence;
    } else {
      logit += -for_frequency - for_presence;
      logit = logit < 0 ? logit * scale : logit / scale;
    }
  }
  if (order == PenaltyOrder::bias_last) add_biases();
  for (const std::int32_t token : node.banned) {
    if (token >= 0) logits[static_cast<std::size_t>(token)] = -INFINITY;
  }
  for (std::size_t token = 0; !node.bitmask.empty() && token < logits.size(); ++token) {
    if (!has_bit(node.bitmask, token)) logits[token] = -INFINITY;
  }
  return logits;
}

void check_reply(const StepRequest& request, const StepOptions& options, const Reply& reply) {
  const std::vector<Node>& nodes = request.nodes;
  const Filters& filters = request.filters;
  const bool greedy = filters.temperature == 0 || filters.top_k == 1;
  const bool has_probabilities =
      options.max_tokens > 1 && nodes.size() > 1 && nodes[1].draft >= 0 && !nodes[1].drafted_from.empty();
  Tokens path;
  for (std::size_t row = 0; row < nodes.size();) {
    const std::size_t place = path.size();
    INFO("place " << place << ", row " << row);
    const Floats logits = edited(request, nodes[row], path, options.order);
    const auto token = static_cast<std::size_t>(reply.tokens[place]);
    CHECK(token < logits.size());
    if (token >= logits.size()) return;
    CHECK(reply.rows[place] == static_cast<std::int32_t>(row));
    const bool may_accept = place + 1 < options.max_tokens;

    std::vector<double> target(logits.size());
    if (greedy) target[static_cast<std::size_t>(std::ranges::max_element(logits) - logits.begin())] = 1;
    if (!greedy) target = target_of(logits, filters, options.filter_order);
    const Random random = [&](std::uint64_t block) {
      return kernels::sampling::philox(
          request.seed, {request.offset + place, (block + (has_probabilities ? 1U << 31 : 0)) << 32});
    };
    if (greedy) {
      CHECK(target[token] == 1);
    } else if (has_probabilities && may_accept && row + 1 < nodes.size() && nodes[row + 1].draft >= 0) {
      const Floats& drafted = nodes[row + 1].drafted_from;
      const auto draft = static_cast<std::size_t>(nodes[row + 1].draft);
      Doubles residual(target.size());
      std::ranges::transform(target, drafted, residual.begin(), std::minus{});
      const bool accepted = unit(random(32).low) * drafted[draft] < target[draft];
      CHECK((token == draft) == accepted);
      if (!accepted) check_race(residual, random, token);
    } else {
      check_draw(logits, filters, target, random, token);
    }
    const bool processed = options.mode == LogprobsMode::processed && filters.temperature != 0;
    const bool raw = options.mode == LogprobsMode::raw;
    check_reports(raw ? nodes[row].logits : logits, raw || filters.temperature == 0 ? 1 : filters.temperature,
                  processed ? &target : nullptr, place, options.top_count, reply);

    path.push_back(reply.tokens[place]);
    if (!may_accept) break;
    row = options.tree ? static_cast<std::size_t>(nodes[row].first_child) : row + 1;
    while (row < nodes.size() && nodes[row].draft != path.back())
      row = options.tree ? static_cast<std::size_t>(nodes[row].next_sibling) : nodes.size();
  }
  CHECK(reply.accepted == std::ssize(path) - 1);
  CHECK(reply.offset == request.offset + path.size());
  CHECK(reply.valid == 1);
  for (std::size_t place = path.size(); place < options.max_tokens; ++place) {
    CHECK((reply.tokens[place] == -1 && reply.rows[place] == -1 && reply.ranks[place] == 0));
    CHECK(std::isnan(std::bit_cast<float>(reply.log_probabilities[place])));
    for (std::size_t i = place * options.top_count; i < (place + 1) * options.top_count; ++i)
      CHECK((reply.top_tokens[i] == -1 && std::isnan(std::bit_cast<float>(reply.top_log_probabilities[i]))));
  }
}

}  // namespace ingot::test::sampling
