// Requests for sample_step, and the rule that it must follow, worked out on the host.
#pragma once

#include "tests/gpu/sampling_batch.h"

namespace ingot::test::sampling {

struct Node {
  Floats logits;
  std::int32_t draft = -1;
  std::int32_t first_child = -1;
  std::int32_t next_sibling = -1;
  Floats drafted_from{};
  Tokens bitmask{};  // all are allowed if it is empty
  Tokens banned{};
};

struct StepRequest {
  std::vector<Node> nodes;
  Filters filters{};
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  Tokens bias_tokens{};
  Floats biases{};
  Tokens counts{};
  Tokens prompt{};
  float repetition = 1;
  float frequency = 0;
  float presence = 0;
};

struct StepOptions {
  LogprobsMode mode = LogprobsMode::temperature;
  PenaltyOrder order = PenaltyOrder::bias_first;
  InputType type = InputType::fp32;
  FilterOrder filter_order = FilterOrder::top_k_first;
  bool tree = false;
  bool takes_valid = false;
  std::size_t max_tokens = 1;
  std::size_t top_count = 20;
  // These replace the right ones.
  Tokens offsets{};
  Tokens slots{};
};

// One request's outputs, with floats as their bits. Rows count from the request's first.
struct Reply {
  Tokens tokens;
  Tokens rows;
  Tokens ranks;
  Tokens log_probabilities;
  Tokens top_tokens;
  Tokens top_log_probabilities;
  std::int32_t accepted;
  std::uint64_t offset;
  std::uint8_t valid;

  bool operator==(const Reply&) const = default;
};

std::vector<Reply> run_step(Testbed& testbed, const std::vector<StepRequest>& requests,
                            const StepOptions& options, const Launch& launch);

// A node's logits once the drafts in `accepted` have been generated.
Floats edited(const StepRequest& request, const Node& node, const Tokens& accepted, PenaltyOrder order);

// For a request with no bad data.
void check_reply(const StepRequest& request, const StepOptions& options, const Reply& reply);

}  // namespace ingot::test::sampling
