// The fused epilogue, against the contract applied on the host to the checked output of a plain program.
#include "tests/gpu/gemm_specs.h"
#include "tools/bench/fp8_quantize/reference.h"

namespace ingot::test {
namespace {

constexpr std::uint8_t kUnwritten = 0xFF;

// The device's exponential is approximate, so a value this near to a BF16 tie may round either way.
std::array<float, 2> swiglu_candidates(std::uint16_t gate_bits, std::uint16_t up_bits) {
  constexpr double kSlack = 2e-5;
  const double exact = bench::fp8::exact_swiglu(from_bf16(gate_bits), from_bf16(up_bits));
  return {bench::nearest(InputType::bf16, exact * (1 - kSlack)),
          bench::nearest(InputType::bf16, exact * (1 + kSlack))};
}

class FusedCall {
 public:
  FusedCall(const bench::Gpu& gpu, const GemmProblem& problem, const GemmSpec& spec)
      : args(problem.args),
        spec_(spec),
        h_(static_cast<std::size_t>(spec.n / 2)),
        stride_(h_ + (spec.gaps ? 16 : 0)),
        scales_(row_scales_of(spec, h_ / 128)),
        codes_on_device_(gpu, spec.labels.size() * stride_),
        scales_on_device_(gpu, scales_.words) {
    args.epilogue = Epilogue::swiglu;
    args.d = codes_on_device_.data();
    args.d_row_stride = static_cast<std::int64_t>(stride_);
    args.d_scales = scales_on_device_.data();
    args.d_scale_layout = spec.a_scale_layout;
    args.d_scale_stride = static_cast<std::int64_t>(scales_.stride);
    if (spec.layout == GroupLayout::masked)
      args.d_scale_group_stride = static_cast<std::int64_t>(scales_.group_stride);
  }

  void run(const Subject& subject, int max_sms, std::uint8_t before = kUnwritten) {
    codes_on_device_.fill(before);
    scales_on_device_.fill(before);
    subject.run(args, max_sms);
    codes = codes_on_device_.download<std::uint8_t>();
    scales_.words = scales_on_device_.download<std::uint32_t>();
  }

  [[nodiscard]] float scale(std::size_t row, std::size_t block) const { return scales_.get(row, block); }

  // Wrong codes and scales, and anything written that should not have been.
  [[nodiscard]] std::size_t faults(const Output& plain, std::size_t plain_stride) const {
    std::size_t faults = 0;
    ScaleArray wanted = row_scales_of(spec_, h_ / 128);
    for (std::size_t row = 0; row < spec_.labels.size(); ++row) {
      const std::size_t written = spec_.labels[row] < 0 ? 0 : h_;
      for (std::size_t x = written; x < stride_; ++x)
        faults += codes[row * stride_ + x] != kUnwritten ? 1U : 0U;
      for (std::size_t block = 0; block < written / 128; ++block) {
        if (block % 4 == 0 || !wanted.packed) wanted.words[wanted.index(row, block)] = 0;
        wanted.set(row, block, scale(row, block));
        faults += faults_in_group(&plain[row * plain_stride + block * 128],
                                  &codes[row * stride_ + block * 128], scale(row, block));
      }
    }
    return faults + (wanted.words != scales_.words ? 1 : 0);
  }

  GroupedFp8GemmArgs args;
  std::vector<std::uint8_t> codes;

 private:
  [[nodiscard]] std::size_t faults_in_group(const std::uint16_t* gate, const std::uint8_t* found,
                                            float found_scale) const {
    std::size_t faults = 0;
    std::array<float, 2> largest{};
    for (std::size_t x = 0; x < 128; ++x) {
      const auto [low, high] = swiglu_candidates(gate[x], gate[h_ + x]);
      largest = {std::max(largest[0], std::abs(low)), std::max(largest[1], std::abs(high))};
      faults += found[x] != bench::fp8::code_of(low, found_scale) &&
                        found[x] != bench::fp8::code_of(high, found_scale)
                    ? 1U
                    : 0U;
    }
    const bool right = found_scale == bench::fp8::scale_of(largest[0], 1e-10F, scales_.packed) ||
                       found_scale == bench::fp8::scale_of(largest[1], 1e-10F, scales_.packed);
    return faults + (right ? 0 : 1);
  }

  GemmSpec spec_;
  std::size_t h_;
  std::size_t stride_;
  ScaleArray scales_;
  bench::Buffer codes_on_device_;
  bench::Buffer scales_on_device_;
};

// How split-K programs sum depends on their tiles, so only exact sums are sure to equal their plain twin's.
void check_fused_programs(Testbed& testbed, GemmSpec spec, bool split_k) {
  spec.small_integers = split_k;
  // So that the gate is a few units either side of 0, where silu bends.
  spec.scale_exponent = (split_k ? 1 : -7) - static_cast<int>(std::log2(static_cast<double>(spec.k)) / 4);
  for (const ScaleFormat format : kScaleFormats) {
    spec.scale_format = format;
    const GemmProblem problem(testbed.gpu, spec);
    const std::vector<Subject> plain_subjects = testbed.subjects(problem.args);
    FusedCall fused(testbed.gpu, problem, spec);
    for (const Subject& subject : testbed.subjects(fused.args)) {
      if (subject.id().starts_with("split_k") != split_k) continue;
      // Programs of one template sum in the same order.
      const auto twin = std::find_if(plain_subjects.begin(), plain_subjects.end(), [&](const Subject& plain) {
        return plain.program->source == subject.program->source;
      });
      const Output plain = problem.run(*twin);
      CHECK(problem.judge(plain).all_right());
      for (const int max_sms : {0, 5}) {
        INFO(subject.id() << " on " << max_sms << " SMs: m " << spec.labels.size() << ", n " << spec.n
                          << ", k " << spec.k << ", format " << static_cast<int>(format) << ", layout "
                          << static_cast<int>(spec.layout));
        fused.run(subject, max_sms);
        CHECK(fused.faults(plain, static_cast<std::size_t>(problem.args.d_row_stride)) == 0);
      }
    }
  }
}

void check_fused_programs(Testbed& testbed, const GemmSpec& spec) {
  check_fused_programs(testbed, spec, false);
  if (std::ranges::count(testbed.programs(), "split_k") != 0) check_fused_programs(testbed, spec, true);
  testbed.vouch_for_loaded_programs();
}

}  // namespace

TEST_CASE("SwiGLU is right on runs of any length, in each layout") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  GemmSpec unaligned = spec_of({5, 200, 33, 1, 70}, 1);
  unaligned.alignment = 128;
  for (GemmSpec spec : {spec_of(kAwkwardRuns, 128, 70), unaligned, spec_of({5, 200, 33, 1}, 96),
                        masked_spec({70, 0, 3, 201}, 201), indptr_spec({4, 201, 0, 3}, 3)}) {
    spec.n = 512;
    spec.k = 272;
    check_fused_programs(*testbed, spec);
  }
}

TEST_CASE("SwiGLU is right on so few tiles that blocks share their K") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const Runs& runs : {Runs{1}, {0, 61}, {9, 0, 128}, {2, 5, 3}}) {
    GemmSpec spec = spec_of(runs);
    spec.k = runs.size() == 1 ? 4112 : 2048;
    check_fused_programs(*testbed, spec);
  }
}

TEST_CASE("SwiGLU writes each count of scales in each layout, and clears the rest of a packed word") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (std::int64_t blocks = 1; blocks <= 6; ++blocks) {
    GemmSpec spec = blocks % 3 == 0 ? masked_spec({9, 2, 41}, 41) : spec_of({9, 0, 41});
    spec.n = 256 * blocks;
    spec.k = 128 * (7 - blocks);
    spec.a_scale_layout = blocks % 2 == 0 ? ScaleLayout::mn_major : ScaleLayout::k_major;
    spec.gaps = blocks > 2;
    check_fused_programs(*testbed, spec);
  }
}

TEST_CASE("M3: with SwiGLU, a row with no sound expert has NaN for its codes and its scales") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Labels rows = {0, -1, 9, 9, 2, -1};
  for (GemmSpec spec : {GemmSpec{.labels = rows, .scale_format = ScaleFormat::ue8m0},
                        {.labels = rows,
                        .groups = 3,
                        .a_scale_layout = ScaleLayout::mn_major,
                        .gaps = true,
                        .layout = GroupLayout::masked,
                        .indices = {1, 3, 1}}}) {
    spec.n = 1280;
    const GemmProblem problem(testbed->gpu, spec);
    FusedCall fused(testbed->gpu, problem, spec);
    for (const Subject& subject : testbed->subjects(fused.args)) {
      INFO(subject.id());
      fused.run(subject, 0, 0);
      CHECK_FALSE(complaint_of(*subject.engine).empty());
      for (std::size_t row = 0; row < rows.size(); ++row) {
        const auto codes = fused.codes.begin() + static_cast<std::int64_t>(row) * fused.args.d_row_stride;
        CHECK(std::count(codes, codes + 640, 0xFF) == (rows[row] == 9 ? 640 : 0));
        for (std::size_t block = 0; block < 5; ++block)
          CHECK(std::isfinite(fused.scale(row, block)) == (rows[row] != 9));
      }
    }
  }
}

TEST_CASE("SwiGLU is right where every ring wraps", "[races][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  GemmSpec spec = spec_of({3, 200, 20, 1});
  spec.n = 1024;
  spec.k = 256;
  check_fused_programs(*testbed, spec);
}

TEST_CASE("SwiGLU rounds the gate and the up value to BF16 first, as the golden values do") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // Row 0 of A is 1 at the start of each K block, so B's scales can carry one wanted value each.
  const std::vector<float> gate_then_up = {1.003F, -2, 4.01F, 2.005F, 3, 0.5F};
  constexpr std::size_t kK = std::size_t{3} * 128;
  constexpr std::uint8_t kOne = 0x38;
  std::vector<std::uint8_t> a(kK);
  std::vector<std::uint8_t> b(256 * kK);
  for (std::size_t i = 0; i < 3; ++i) a[i * 128] = b[i * kK + i * 128] = b[(128 + i) * kK + i * 128] = kOne;
  const bench::Gpu& gpu = testbed->gpu;
  const bench::Buffer a_on_device(gpu, a);
  const bench::Buffer b_on_device(gpu, b);
  const bench::Buffer a_scales(gpu, std::vector<float>(3, 1));
  const bench::Buffer b_scales(gpu, gate_then_up);
  const bench::Buffer label(gpu, Labels{0});
  const bench::Buffer codes(gpu, 128);
  const bench::Buffer scale(gpu, sizeof(float));
  const GroupedFp8GemmArgs args{.m = 1,
                                .n = 256,
                                .k = kK,
                                .groups = 1,
                                .a = a_on_device.data(),
                                .a_scales = a_scales.data(),
                                .b = b_on_device.data(),
                                .b_scales = b_scales.data(),
                                .m_indices = label.data<std::int32_t>(),
                                .d = codes.data(),
                                .epilogue = Epilogue::swiglu,
                                .d_scales = scale.data()};
  std::vector<std::uint8_t> wanted = {0x7A, 0xF2, 0x7E};
  wanted.resize(128);
  for (const Subject& subject : testbed->subjects(args)) {
    INFO(subject.id());
    codes.fill(kUnwritten);
    scale.fill(kUnwritten);
    subject.run(args);
    CHECK(codes.download<std::uint8_t>() == wanted);
    CHECK(scale.download<std::uint32_t>().front() == 0x3B8F6DB7);
  }
}

}  // namespace ingot::test
