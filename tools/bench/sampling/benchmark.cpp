#include "tools/bench/benchmark.h"

#include "tools/bench/sampling/problem.h"

namespace ingot::bench {
namespace {

// A step reads a bitmask and counts for the penalties, and reports five log-probabilities. The mask allows
// every token and the counts are 0, so that the tokens are those of sample().
class StepArrays {
 public:
  StepArrays(const Gpu& gpu, const SamplingShape& shape)
      : batch_(shape.step ? shape.batch : 0),
        bitmask_(gpu, batch_ * ((shape.vocabulary + 31) / 32) * sizeof(std::int32_t)),
        counts_(gpu, batch_ * shape.vocabulary * sizeof(std::int32_t)),
        ids_(gpu, batch_ * (1 + kTop) * sizeof(std::int32_t)),
        logs_(gpu, batch_ * (1 + kTop) * sizeof(float)) {
    if (batch_ == 0) return;
    bitmask_.fill(0xFF);
    counts_.fill(0);
  }

  [[nodiscard]] std::size_t bytes_read() const { return bitmask_.bytes() + counts_.bytes(); }

  [[nodiscard]] StepArgs args(const Distribution& from, std::int32_t* tokens, std::uint64_t seed) const {
    return {.from = from,
            .batch = from.rows,
            .tokens = tokens,
            .seed = {seed},
            .edits = {.bitmask = bitmask_.data<std::int32_t>(),
                      .output_counts = counts_.data<std::int32_t>(),
                      .repetition_penalty = {1.1F},
                      .frequency_penalty = {0.1F},
                      .presence_penalty = {0.1F}},
            .log_probabilities = logs_.data<float>(),
            .ranks = ids_.data<std::int32_t>(),
            .top_count = kTop,
            .top_tokens = ids_.data<std::int32_t>() + batch_,
            .top_log_probabilities = logs_.data<float>() + batch_};
  }

 private:
  static constexpr std::size_t kTop = 5;

  std::size_t batch_;
  Buffer bitmask_;
  Buffer counts_;
  Buffer ids_;
  Buffer logs_;
};

struct SamplingOperands {
  const void* input;
  const void* drafts;
  const std::int32_t* draft_tokens;
  void* output;
  const StepArrays& step;
};

// Calls `visit` with the shape's arguments, its two public functions, and the pointers
// that a prepared launch would replace.
template <class Visit>
auto visit_call(const SamplingShape& shape, const SamplingOperands& on, std::uint64_t seed,
                const Visit& visit) {
  using ops::sampling::Input;
  const auto batch = static_cast<std::int64_t>(shape.batch);
  const auto vocabulary = static_cast<std::int64_t>(shape.vocabulary);
  if (shape.input == Input::drafts) {
    auto* tokens = static_cast<std::int32_t*>(on.output);
    const ChainArgs args{.batch = batch,
                         .drafts = static_cast<std::int64_t>(shape.drafts),
                         .vocabulary = vocabulary,
                         .draft_probabilities = on.drafts,
                         .draft_tokens = on.draft_tokens,
                         .target_probabilities = on.input,
                         .tokens = tokens,
                         .input_type = shape.type,
                         .seed = {seed}};
    return visit(args, sample_chain, prepare_sample_chain,
                 ChainPointers{on.drafts, on.draft_tokens, on.input, tokens});
  }
  const Distribution from{.rows = batch,
                          .vocabulary = vocabulary,
                          .input = on.input,
                          .scores = shape.input == Input::logits ? Scores::logits : Scores::probabilities,
                          .input_type = shape.type,
                          .temperature = {shape.filters.temperature},
                          .top_k = {shape.filters.top_k},
                          .top_p = {shape.filters.top_p},
                          .min_p = {shape.filters.min_p},
                          .order = shape.joint ? FilterOrder::joint : FilterOrder::top_k_first};
  if (shape.step) {
    auto* tokens = static_cast<std::int32_t*>(on.output);
    return visit(on.step.args(from, tokens, seed), sample_step, prepare_sample_step,
                 StepPointers{on.input, tokens});
  }
  if (shape.output == SamplingShape::Output::token) {
    return visit(SampleArgs{.from = from, .tokens = on.output, .seed = {seed}}, sample, prepare_sample,
                 SamplePointers{on.input, on.output});
  }
  const bool masks = shape.output == SamplingShape::Output::masked_logits;
  const FilterArgs args{.from = from,
                        .output = on.output,
                        .output_type = shape.output_type(),
                        .output_scores = masks ? Scores::logits : Scores::probabilities};
  return visit(args, filter_tokens, prepare_filter_tokens, FilterPointers{on.input, on.output});
}

// Uploads the first `period` rows, and repeats them on the GPU until the buffer is full.
template <class RowAt>
void fill_with_rows(const Buffer& buffer, std::size_t period, const RowAt& row_at) {
  std::vector<std::uint8_t> rows;
  for (std::size_t row = 0; row < period && rows.size() < buffer.bytes(); ++row)
    rows.insert(rows.end(), row_at(row).bytes.begin(), row_at(row).bytes.end());
  buffer.upload_repeated(rows);
}

class SamplingTrial final : public Trial {
 public:
  SamplingTrial(Gpu& gpu, Runtime& runtime, const SamplingShape& shape, RowSource& source)
      : runtime_(runtime),
        seed_(source.seed()),
        problem_(shape, source),
        input_(gpu, shape.input_rows() * shape.row_bytes()),
        drafts_(gpu, shape.batch * shape.drafts * shape.row_bytes()),
        draft_tokens_(gpu, problem_.draft_tokens()),
        output_(gpu, shape.output_bytes()),
        step_(gpu, shape) {
    fill_with_rows(input_, kDistinctRows, std::bind_front(&SamplingProblem::input_row, &problem_));
    fill_with_rows(drafts_, kDistinctRows * shape.drafts,
                   std::bind_front(&SamplingProblem::draft_row, &problem_));
  }

  [[nodiscard]] Work work() const override { return {problem_.bytes_moved() + step_.bytes_read()}; }

  Outcome check(const Launch& launch) override {
    const auto run = [&](const auto& args, auto function, auto prepare, const auto& /*pointers*/) {
      const std::string program(prepare(runtime_, args, launch).program());
      const auto call = [this, function, args, launch] { function(runtime_, args, launch); };
      // As a token or in any type, this is neither a result nor a chain's -1.
      output_.fill(0xFE);
      call();
      const std::size_t wrong = problem_.count_wrong(output_.download<std::uint8_t>());
      return Outcome{program, wrong == 0, {{"wrong_rows", wrong}}, call};
    };
    return visit_call(
        problem_.shape(),
        {input_.data(), drafts_.data(), draft_tokens_.data<std::int32_t>(), output_.data(), step_}, seed_,
        run);
  }

 private:
  Runtime& runtime_;
  std::uint64_t seed_;
  SamplingProblem problem_;
  Buffer input_;
  Buffer drafts_;
  Buffer draft_tokens_;
  Buffer output_;
  StepArrays step_;
};

class SamplingBenchmark final : public Benchmark {
 public:
  explicit SamplingBenchmark(const Options& options) : Benchmark("sampling"), rows_(options.seed) {}

  void check(const Shape& shape) const override { sampling_shape_of(shape); }

  [[nodiscard]] bool concerns(const Shape& shape, const Program& program) const override {
    return std::ranges::all_of(program.limits, [&](const Condition& limit) {
      return limit.feature != ops::sampling::kInput || limit.holds(shape.values[limit.feature]);
    });
  }

  std::optional<HostCost> host_cost(Gpu& gpu, Runtime& runtime, const Shape& given, const Launch& launch,
                                    int batches) override {
    const SamplingShape shape = sampling_shape_of(given);
    // Equal positive values are valid in every type, and draft tokens of -1 leave the drafts unread.
    const Buffer rows(gpu, shape.input_rows() * shape.row_bytes());
    const Buffer draft_tokens(gpu, shape.input_rows() * sizeof(std::int32_t));
    const Buffer output(gpu, shape.output_bytes());
    const StepArrays step(gpu, shape);
    rows.fill(0x30);
    draft_tokens.fill(0xFF);
    gpu.synchronize();
    const auto measure = [&](const auto&... call) {
      return measure_host_cost(gpu, runtime, launch, batches, call...);
    };
    return visit_call(shape,
                      {rows.data(), rows.data(), draft_tokens.data<std::int32_t>(), output.data(), step}, 0,
                      measure);
  }

  std::unique_ptr<Trial> set_up(Gpu& gpu, Runtime& runtime, const Shape& shape) override {
    return std::make_unique<SamplingTrial>(gpu, runtime, sampling_shape_of(shape), rows_);
  }

 private:
  RowSource rows_;
};

}  // namespace

std::unique_ptr<Benchmark> sampling_benchmark(const Options& options) {
  return std::make_unique<SamplingBenchmark>(options);
}

}  // namespace ingot::bench
