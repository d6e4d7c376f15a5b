#include "tools/bench/exact_benchmark.h"

#include <deque>
#include <numeric>

#include "runtime/base/error.h"

namespace ingot::bench {
namespace {

// Of one group. Only its first three bands and its last rows are distinct, which keeps the reference quick.
ExactArrays arrays_of_group(const ExactProblem& problem) {
  constexpr std::size_t kPeriod = std::size_t{3} * 128;
  ExactArrays all;
  const auto append = [&](std::size_t rows, std::size_t copies) {
    if (rows * copies == 0) return;
    const ExactArrays piece = problem.arrays_of(rows);
    for (const auto side : {&ExactArrays::inputs, &ExactArrays::outputs}) {
      (all.*side).resize((piece.*side).size());
      for (std::size_t i = 0; i < (piece.*side).size() * copies; ++i) {
        Bytes& array = (all.*side)[i / copies];
        array.insert(array.end(), (piece.*side)[i / copies].begin(), (piece.*side)[i / copies].end());
      }
    }
  };
  append(kPeriod, to_size(problem.rows) / kPeriod);
  append(to_size(problem.rows) % kPeriod, 1);
  return all;
}

class ExactTrial final : public Trial {
 public:
  ExactTrial(const Gpu& gpu, Runtime& runtime, Shape shape, ExactProblem problem)
      : runtime_(runtime), shape_(std::move(shape)), problem_(std::move(problem)) {
    ExactArrays group = arrays_of_group(problem_);
    for (const Bytes& input : group.inputs)
      inputs_.emplace_back(gpu, input.size() * to_size(problem_.groups)).upload_repeated(input);
    for (const Bytes& output : group.outputs)
      outputs_.emplace_back(gpu, output.size() * to_size(problem_.groups));
    wanted_ = std::move(group.outputs);
    for (const auto* buffers : {&inputs_, &outputs_}) {
      for (const Buffer& buffer : *buffers) {
        arrays_.push_back(buffer.data());
        bytes_ += buffer.bytes();
      }
    }
  }

  [[nodiscard]] Work work() const override { return {bytes_}; }

  Outcome check(const Launch& launch) override {
    const auto call = [this, launch] { problem_.call(runtime_, arrays_, launch); };
    for (const Buffer& output : outputs_) output.fill(0xA5);
    call();
    std::size_t wrong = 0;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Bytes got = outputs_[i].download<std::uint8_t>();
      for (auto group = got.begin(); group != got.end(); group += std::ssize(wanted_[i]))
        wrong = std::inner_product(wanted_[i].begin(), wanted_[i].end(), group, wrong, std::plus(),
                                   std::not_equal_to());
    }
    return {program_for(runtime_, shape_, launch), wrong == 0, {{"wrong_bytes", wrong}}, call};
  }

 private:
  Runtime& runtime_;
  Shape shape_;
  ExactProblem problem_;
  std::deque<Buffer> inputs_;
  std::deque<Buffer> outputs_;
  std::vector<void*> arrays_;
  std::vector<Bytes> wanted_;  // of each group
  std::size_t bytes_ = 0;
};

class ExactBenchmark final : public Benchmark {
 public:
  ExactBenchmark(std::string op, std::function<ExactProblem(const Shape&)> problem_of)
      : Benchmark(std::move(op)), problem_of_(std::move(problem_of)) {}

  void check(const Shape& shape) const override {
    if (problem_of_(shape).rows == 0) refuse("m", "must be above 0 for a benchmark");
  }

  [[nodiscard]] bool concerns(const Shape& shape, const Program& program) const override {
    return first_unmet(program.limits, completed(shape)) == nullptr;
  }

  std::unique_ptr<Trial> set_up(Gpu& gpu, Runtime& runtime, const Shape& shape) override {
    return std::make_unique<ExactTrial>(gpu, runtime, shape, problem_of_(shape));
  }

 private:
  std::function<ExactProblem(const Shape&)> problem_of_;
};

}  // namespace

std::unique_ptr<Benchmark> exact_benchmark(std::string op,
                                           std::function<ExactProblem(const Shape&)> problem_of) {
  return std::make_unique<ExactBenchmark>(std::move(op), std::move(problem_of));
}

}  // namespace ingot::bench
