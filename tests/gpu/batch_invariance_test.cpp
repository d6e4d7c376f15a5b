// A few rows recur all through batches of many sizes, and each must always get the same bits.
//
// Rounding to 16 bits hides nearly all changes in the order of FP32 sums. So in every other 128 columns the
// second half of K cancels the first, and the result is nothing but the sums' rounding error.
#include <random>
#include <set>

#include "runtime/ops/mm_fp4/operator.h"
#include "tests/gpu/gemm_specs.h"
#include "tools/bench/mm_fp4/problem.h"

namespace ingot::test::batch_invariance {
namespace {

using bench::Buffer;
using bench::Fp4Problem;
using std::size_t;
using Bytes = std::vector<std::uint8_t>;

// A prime, so that each row comes to every place in a tile.
constexpr size_t kPeriod = 37;
constexpr std::uint8_t kPoison = 0xFF;

size_t to_size(std::int64_t value) { return static_cast<size_t>(value); }

bool cancels(size_t column) { return column / 128 % 2 == 1; }

// Rows of `width` values from `draw`, in which the first `half` come twice.
template <class T, class Draw>
std::vector<T> doubled_rows(size_t rows, size_t width, size_t half, Draw draw) {
  std::vector<T> values(rows * width);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t column = i % width;
    values[i] = column >= half && column < 2 * half ? values[i - half] : static_cast<T>(draw());
  }
  return values;
}

// Of weights from doubled_rows(). What follows the two halves becomes 0.
void make_cancel(Bytes& weights, size_t width, size_t half, std::uint8_t signs) {
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!cancels(i / width) || i % width < half) continue;
    weights[i] = i % width < 2 * half ? static_cast<std::uint8_t>(weights[i] ^ signs) : std::uint8_t{0};
  }
}

template <class T>
std::vector<T> repeated(const std::vector<T>& period, size_t rows) {
  std::vector<T> values;
  for (size_t row = 0; row < rows; row += kPeriod) values.insert(values.end(), period.begin(), period.end());
  return values;
}

std::string row_of(const Bytes& bytes, size_t row, size_t width) {
  return {reinterpret_cast<const char*>(&bytes[row * width]), width};
}

// The result that each row had when it was first seen.
class Ledger {
 public:
  // Whether it is that again.
  bool agrees(size_t row, const std::string& result) {
    return first_.try_emplace(row, result).first->second == result;
  }

  // Or else agreeing would be easy: the outputs might all be unwritten, or NaN.
  [[nodiscard]] bool tells_rows_apart() const {
    std::set<std::string> results;
    for (const auto& [row, result] : first_) results.insert(result);
    return results.size() == first_.size() && results.size() >= kPeriod;
  }

  // Of 16-bit results: whether any that should be 0 is not, so that they do show the order of the sums.
  [[nodiscard]] bool shows_rounding() const {
    return std::ranges::any_of(first_, [](const auto& each) {
      return each.second.substr(256, 256).find_first_not_of('\0') != std::string::npos;
    });
  }

 private:
  std::map<size_t, std::string> first_;
};

class GroupedBatches {
 public:
  GroupedBatches(const bench::Gpu& gpu, ScaleFormat format, Epilogue epilogue)
      : gpu_(gpu),
        format_(format),
        epilogue_(epilogue),
        a_(gpu, repeated(codes(kPeriod), kMostRows)),
        a_scales_(gpu, repeated(scales(kPeriod, 16), kMostRows)),
        b_(gpu, weights()),
        b_scales_(gpu, scales(kGroups * kN / 128, 3)) {}

  [[nodiscard]] GroupedFp8GemmArgs arguments() const {
    return {.m = kMostRows,
            .n = kN,
            .k = kK,
            .groups = kGroups,
            .a = a_.data(),
            .a_scales = a_scales_.data(),
            .b = b_.data(),
            .b_scales = b_scales_.data(),
            .scale_format = format_,
            .epilogue = epilogue_,
            .batch_invariant = true};
  }

  // With that many rows for each expert, in each layout.
  template <class Run>
  size_t changed_rows(std::int64_t rows, Ledger& ledger, Run run) const {
    size_t changed = 0;
    for (const GemmSpec& spec : layouts_of(rows)) {
      const size_t m = spec.labels.size();
      const bool fused = epilogue_ == Epilogue::swiglu;
      const size_t row_bytes = fused ? kN / 2 : kN * 2;
      const size_t scale_bytes = format_ == ScaleFormat::fp32 ? kN / 256 * 4 : 4;
      const Buffer indices(gpu_, bench::indices_of(spec.labels, spec.layout, spec.groups));
      const Buffer d(gpu_, m * row_bytes);
      const Buffer d_scales(gpu_, m * scale_bytes);
      d.fill(kPoison);
      d_scales.fill(kPoison);
      GroupedFp8GemmArgs args = arguments();
      args.m = std::ssize(spec.labels);
      args.valid_rows = rows * spec.groups;
      args.alignment = spec.alignment;
      args.layout = spec.layout;
      args.m_indices = indices.data<std::int32_t>();
      args.d = d.data();
      if (fused) args.d_scales = d_scales.data();
      run(args);

      const Bytes results = d.download<std::uint8_t>();
      const Bytes result_scales = d_scales.download<std::uint8_t>();
      for (size_t row = 0; row < m; ++row) {
        if (spec.labels[row] < 0) continue;
        const std::string result = row_of(results, row, row_bytes) + row_of(result_scales, row, scale_bytes);
        if (!ledger.agrees(to_size(spec.labels[row]) * kPeriod + row % kPeriod, result)) ++changed;
      }
    }
    return changed;
  }

 private:
  static constexpr size_t kMostRows = 1536;
  static constexpr size_t kGroups = 2;
  static constexpr size_t kN = 512;
  // An odd number of blocks, since thin tiles take two at a time.
  static constexpr size_t kBlocks = 9;
  static constexpr size_t kK = kBlocks * 128;
  static constexpr size_t kHalf = kBlocks / 2 * 128;

  static std::array<GemmSpec, 3> layouts_of(std::int64_t rows) {
    const Runs runs(kGroups, rows);
    const auto labels = [&](std::int64_t alignment) {
      return bench::contiguous_labels(runs, alignment, std::ssize(runs) * (rows + alignment));
    };
    return {{{.labels = labels(32), .groups = kGroups, .alignment = 32},
             masked_spec(runs, rows + 5),
             {.labels = labels(1), .groups = kGroups, .layout = GroupLayout::indptr}}};
  }

  Bytes codes(size_t rows) {
    return doubled_rows<std::uint8_t>(rows, kK, kHalf,
                                      [&] { return random_() % 0x7F + random_() % 2 * 0x80; });
  }

  Bytes weights() {
    Bytes values = codes(kGroups * kN);
    make_cancel(values, kK, kHalf, 0x80);
    return values;
  }

  std::vector<std::uint32_t> scales(size_t rows, unsigned binades) {
    ScaleArray array(format_, ScaleLayout::k_major, 1, rows, kBlocks, false);
    const auto values = doubled_rows<float>(rows, kBlocks, kBlocks / 2, [&] {
      const float mantissa = array.packed ? 1 : std::uniform_real_distribution<float>(1, 2)(random_);
      return std::ldexp(mantissa, 2 - static_cast<int>(random_() % binades));
    });
    for (size_t i = 0; i < values.size(); ++i) array.set(i / kBlocks, i % kBlocks, values[i]);
    return array.words;
  }

  const bench::Gpu& gpu_;
  std::mt19937 random_{1};
  ScaleFormat format_;
  Epilogue epilogue_;
  Buffer a_;
  Buffer a_scales_;
  Buffer b_;
  Buffer b_scales_;
};

class Fp4Batches {
 public:
  Fp4Batches(const bench::Gpu& gpu, Fp4Format format, Activations activations, size_t k)
      : gpu_(gpu),
        format_(format),
        activations_(activations),
        k_(k),
        a_(activations == Activations::fp4 ? Buffer(gpu, repeated(codes(kPeriod), kMostRows))
                                           : Buffer(gpu, repeated(sixteen_bits(), kMostRows))),
        a_scales_(gpu, repeated(scales(kPeriod), kMostRows)),
        b_(gpu, weights()),
        b_scales_(gpu, scales(kN)) {}

  // Those of the engine that the option admits.
  [[nodiscard]] Strings programs(const Engine& engine) const {
    namespace fp4 = ops::mm_fp4;
    const Operator& op = engine.registry().defined_by(fp4::kDefinition);
    FeatureValues values = unknown_features();
    values[fp4::kM] = 1;
    values[fp4::kN] = kN;
    values[fp4::kK] = static_cast<double>(k_);
    values[fp4::kFormat] = static_cast<int>(format_);
    values[fp4::kActivations] = static_cast<int>(activations_);
    values[fp4::kBatchInvariant] = 1;
    op.check_and_complete(values);
    Strings ids;
    for (const Program& program : op.manifest.programs) {
      if (can_run(program, gpu_.environment(), values)) ids.push_back(program.id);
    }
    REQUIRE_FALSE(ids.empty());
    return ids;
  }

  // Each size starts at another row of the period. `run` gets arguments with no workspace.
  template <class Run>
  size_t changed_rows(std::int64_t m, Ledger& ledger, Run run) const {
    constexpr auto kLinear = Fp4ScaleLayout::linear;
    const size_t first = to_size(m) % kPeriod;
    const Buffer d(gpu_, to_size(m) * kN * 2);
    d.fill(kPoison);
    MmFp4Args args{.m = m,
                   .n = kN,
                   .k = static_cast<std::int64_t>(k_),
                   .a = {a_.data<std::uint8_t>() + first * k_ * 2},
                   .b = {b_.data(), b_scales_.data(), kLinear, static_cast<std::int64_t>(b_scales_.bytes())},
                   .d = d.data(),
                   .format = format_,
                   .activations = activations_,
                   .batch_invariant = true};
    if (activations_ == Activations::fp4) {
      args.a = {a_.data<std::uint8_t>() + first * k_ / 2, a_scales_.data<std::uint8_t>() + first * blocks(),
                kLinear, fp4_scale_bytes(format_, kLinear, m, args.k)};
    }
    run(args);
    const Bytes results = d.download<std::uint8_t>();
    size_t changed = 0;
    for (size_t row = 0; row < to_size(m); ++row) {
      if (!ledger.agrees((first + row) % kPeriod, row_of(results, row, kN * 2))) ++changed;
    }
    return changed;
  }

 private:
  static constexpr size_t kMostRows = 4300;
  static constexpr size_t kN = 264;

  [[nodiscard]] size_t blocks() const { return k_ / (format_ == Fp4Format::mxfp4 ? 32 : 16); }

  Bytes codes(size_t rows) {
    return doubled_rows<std::uint8_t>(rows, k_ / 2, k_ / 4, [&] { return random_(); });
  }

  Bytes weights() {
    Bytes values = codes(kN);
    make_cancel(values, k_ / 2, k_ / 4, 0x88);
    return values;
  }

  // Over so many binades that FP32 cannot hold the sums exactly.
  Bytes scales(size_t rows) {
    return doubled_rows<std::uint8_t>(rows, blocks(), blocks() / 2, [&] {
      return format_ == Fp4Format::mxfp4 ? 117 + random_() % 16 : 0x08 + random_() % 0x50;
    });
  }

  // From 2^-7 to 8, of either sign.
  std::vector<std::uint16_t> sixteen_bits() {
    const bool fp16 = activations_ == Activations::fp16;
    return doubled_rows<std::uint16_t>(kPeriod, k_, k_ / 2, [&] {
      return (fp16 ? 0x2000 + random_() % 0x2800 : 0x3C00 + random_() % 0x500) + random_() % 2 * 0x8000;
    });
  }

  const bench::Gpu& gpu_;
  std::mt19937 random_{1};
  Fp4Format format_;
  Activations activations_;
  size_t k_;
  Buffer a_;
  Buffer a_scales_;
  Buffer b_;
  Buffer b_scales_;
};

// On both sides of the tiles' heights, and of the places where the routes change.
Runs expert_rows() {
  return sized(Runs{1, 8, 16, 17, 24, 25, 32, 33, 64, 65, 128, 129, 176, 177, 192, 193, 599, 600},
               {1, 33, 130});
}
Runs token_counts() {
  return sized(Runs{1, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 257, 1025, 4224, 4225}, {1, 33, 130});
}

size_t changed_fp4_rows(Testbed& testbed, const Fp4Batches& batches, Ledger& ledger, const Launch& launch,
                        bool batch_invariant) {
  size_t changed = 0;
  for (const std::int64_t m : token_counts()) {
    changed += batches.changed_rows(m, ledger, [&](MmFp4Args args) {
      args.batch_invariant = batch_invariant;
      args.workspace_bytes = mm_fp4_workspace_bytes(testbed.runtime, args, launch);
      const Buffer workspace(testbed.gpu, to_size(args.workspace_bytes));
      args.workspace = workspace.data();
      mm_fp4(testbed.runtime, args, launch);
      testbed.gpu.synchronize();
    });
  }
  return changed;
}

}  // namespace

TEST_CASE("R8: a batch-invariant grouped GEMM gives a row the same bits in any batch and program",
          "[large]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // The tuned table may well take one program for all of these batches.
  const Scratch scratch;
  RuntimeOptions options = shared_cache_options();
  options.route_files = {scratch.write("table.json", R"({"schema": 1, "op": "grouped_fp8_gemm", "rules": [
      {"id": "few", "env": {"device": ["sm_90"]}, "when": {"rows_per_group": {"max": 32}},
       "use": ["few_rows_n64", "swiglu_few_rows_n64"]},
      {"id": "many", "env": {"device": ["sm_90"]}, "use": ["many_rows", "swiglu_many_rows"]}]})")};
  Runtime crossing(options);
  for (const ScaleFormat format : kScaleFormats) {
    for (const Epilogue epilogue : {Epilogue::none, Epilogue::swiglu}) {
      INFO("format " << static_cast<int>(format) << ", epilogue " << static_cast<int>(epilogue));
      const GroupedBatches batches(testbed->gpu, format, epilogue);
      Ledger ledger;
      std::set<std::string> routed;
      for (const std::int64_t rows : expert_rows()) {
        INFO("routed, with " << rows << " rows");
        for (Runtime* runtime : {&testbed->runtime, &crossing}) {
          CHECK(batches.changed_rows(rows, ledger, [&](const GroupedFp8GemmArgs& args) {
            const auto call = prepare_grouped_fp8_gemm(*runtime, args, testbed->gpu.launch());
            routed.emplace(call.program());
            call.launch(testbed->gpu.stream());
          }) == 0);
        }
      }
      if (testbed->is_hopper()) CHECK(routed.size() > 1);

      const auto subjects = testbed->subjects(batches.arguments());
      if (testbed->is_hopper()) CHECK(subjects.size() > 1);
      for (const Subject& subject : subjects) {
        for (const std::int64_t rows : expert_rows()) {
          INFO(subject.id() << " with " << rows << " rows");
          const int max_sms = rows % 2 == 0 ? 4 : 0;
          CHECK(batches.changed_rows(
                    rows, ledger, [&](const GroupedFp8GemmArgs& args) { subject.run(args, max_sms); }) == 0);
        }
        CHECK(ledger.tells_rows_apart());
        if (epilogue == Epilogue::none) CHECK(ledger.shows_rounding());
      }
    }
  }
  CHECK(testbed->runtime.counters().fallbacks == 0);
}

TEST_CASE("R8: a batch-invariant FP4 GEMM gives a row the same bits in any batch and program",
          "[fp4][large]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const Fp4Format format : {Fp4Format::nvfp4, Fp4Format::mxfp4}) {
    for (const Activations activations : {Activations::fp4, Activations::bf16, Activations::fp16}) {
      INFO("format " << static_cast<int>(format) << ", activations " << static_cast<int>(activations));
      const Fp4Batches batches(testbed->gpu, format, activations, 4096);
      Ledger ledger;
      Launch routed = testbed->gpu.launch();
      for (const int max_sms : {0, 6}) {
        routed.max_sms = max_sms;
        CHECK(changed_fp4_rows(*testbed, batches, ledger, routed, true) == 0);
      }
      for (const std::string& program : batches.programs(engine_of(testbed->runtime))) {
        INFO(program);
        CHECK(changed_fp4_rows(*testbed, batches, ledger, testbed->pinned(program), true) == 0);
      }
      CHECK(ledger.tells_rows_apart());
      CHECK(ledger.shows_rounding());
    }
  }
  CHECK(testbed->runtime.counters().fallbacks == 0);
}

TEST_CASE("R8: without the option an FP4 row's bits do depend on its batch", "[fp4][large]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Fp4Batches batches(testbed->gpu, Fp4Format::nvfp4, Activations::fp4, 4096);
  Ledger routed;
  CHECK(changed_fp4_rows(*testbed, batches, routed, testbed->gpu.launch(), false) > 0);
  if (!testbed->is_hopper()) return;
  // Even within a program that the option admits, which otherwise splits K for small batches.
  Ledger pinned;
  CHECK(changed_fp4_rows(*testbed, batches, pinned, testbed->pinned("many_nvfp4_fp16_m32_n128"), false) > 0);
}

TEST_CASE("a batch-invariant FP4 product is right where K would otherwise be split", "[fp4]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Fp4Problem problem(testbed->gpu, {.m = 3, .n = 200, .k = 4208});
  problem.args.batch_invariant = true;
  const Launch launch = testbed->gpu.launch();
  mm_fp4(testbed->runtime, problem.fresh_args(mm_fp4_workspace_bytes(testbed->runtime, problem.args, launch)),
         launch);
  check_none(problem.fault());
}

}  // namespace ingot::test::batch_invariance
