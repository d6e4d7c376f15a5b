// Every fp8_quantize program against the host's reference, bit for bit. Whole buffers are compared, so gaps
// and padding must keep their poison.
#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/gpu/testbed.h"
#include "tools/bench/fp8_quantize/reference.h"

namespace ingot::test::quantize {
namespace {

using namespace bench::fp8;
using bench::Buffer;
using bench::Bytes;
using bench::encode;
using bench::Floats;
using bench::nearest;
using bench::to_size;
using std::size_t;

constexpr std::array kWideTypes = {InputType::bf16, InputType::fp16, InputType::fp32};
constexpr std::array kLayouts = {ScaleLayout::k_major, ScaleLayout::mn_major};

size_t parts(size_t size, size_t part) { return (size + part - 1) / part; }

template <class T>
void check_same(const char* what, const std::vector<T>& got, const std::vector<T>& wanted) {
  REQUIRE(got.size() == wanted.size());
  const auto [mine, theirs] = std::mismatch(got.begin(), got.end(), wanted.begin());
  if (mine == got.end()) return;
  INFO(what << "[" << mine - got.begin() << "]");
  CHECK(+*mine == +*theirs);
}

// The whole GPU, and one SM, where every loop goes round many times.
std::array<Launch, 2> wide_and_narrow(const Testbed& testbed) {
  Launch narrow = testbed.gpu.launch();
  narrow.max_sms = 1;
  narrow.pdl = true;
  return {testbed.gpu.launch(), narrow};
}

Floats random_values(InputType type, size_t count) {
  return bench::random_values(type, count, {.block = 128, .lowest = -20, .binades = 30, .specials = true});
}

// `x` is dense. With a `gap`, every stride is that many times its least step too long.
Quantized check_tokens(Testbed& testbed, QuantizeFp8Args args, const Floats& x, std::int64_t gap = 0,
                       const std::vector<std::int32_t>& labels = {}) {
  const std::int64_t width = std::ssize(x) / args.m;
  const std::int64_t words =
      args.scale_format == ScaleFormat::ue8m0 ? (args.k + 511) / 512 : (args.k + 127) / 128;
  args.x_row_stride = width + 8 * gap;
  args.q_row_stride = args.k + 16 * gap;
  args.scale_stride = (args.scale_layout == ScaleLayout::k_major ? words : args.m) + gap;
  Floats spaced(to_size(args.m * args.x_row_stride), INFINITY);
  for (std::int64_t row = 0; row < args.m; ++row) {
    std::copy_n(x.begin() + row * width, width, spaced.begin() + row * args.x_row_stride);
  }

  const Quantized wanted = quantized_tokens(args, x, labels);
  const Buffer input(testbed.gpu, encode(args.input_type, spaced));
  const Buffer q(testbed.gpu, wanted.q.size());
  const Buffer scales(testbed.gpu, wanted.scales.size() * 4);
  std::optional<Buffer> m_indices;
  if (!labels.empty()) args.m_indices = m_indices.emplace(testbed.gpu, labels).data<std::int32_t>();
  Quantized got;
  for (const Launch& launch : wide_and_narrow(testbed)) {
    INFO("m " << args.m << ", k " << args.k << ", input " << static_cast<int>(args.input_type) << ", format "
              << static_cast<int>(args.scale_format) << ", layout " << static_cast<int>(args.scale_layout)
              << ", max_sms " << launch.max_sms);
    q.fill(kPoisonByte);
    scales.fill(kPoisonByte);
    prepare_quantize_fp8(testbed.runtime, args, launch)
        .launch(launch.stream, {input.data(), q.data(), scales.data()});
    got = {q.download<std::uint8_t>(), scales.download<std::uint32_t>()};
    check_same("q", got.q, wanted.q);
    check_same("scales", got.scales, wanted.scales);
  }
  testbed.vouch_for_loaded_programs();
  return got;
}

void check_scale_forms(Testbed& testbed, QuantizeFp8Args args, const Floats& x,
                       const std::vector<std::int32_t>& labels = {}) {
  std::int64_t gap = 0;
  for (const ScaleLayout layout : kLayouts) {
    for (const int form : {0, 1, 2}) {
      args.scale_layout = layout;
      args.power_of_two = form == 1;
      args.scale_format = form == 2 ? ScaleFormat::ue8m0 : ScaleFormat::fp32;
      check_tokens(testbed, args, x, gap++ % 2 * 3, labels);
    }
  }
}

Bytes first_of(const Bytes& bytes, std::ptrdiff_t count) { return {bytes.begin(), bytes.begin() + count}; }

// `x_scales` is empty unless the input is E4M3, which is also requantised in place.
void check_blocks(Testbed& testbed, QuantizeFp8BlocksArgs args, const Floats& x, const Floats& x_scales) {
  const Quantized wanted = quantized_blocks(args, x, x_scales);
  const Bytes encoded = encode(args.input_type, x);
  for (const Launch& launch : wide_and_narrow(testbed)) {
    INFO("n " << args.n << ", k " << args.k << ", input " << static_cast<int>(args.input_type) << ", max_sms "
              << launch.max_sms);
    const Buffer input(testbed.gpu, encoded);
    const auto run = [&](const Buffer& q, const Buffer& scales) {
      args.x = input.data();
      args.q = q.data();
      args.scales = scales.data<float>();
      quantize_fp8_blocks(testbed.runtime, args, launch);
      check_same("q", q.download<std::uint8_t>(), wanted.q);
      check_same("scales", scales.download<std::uint32_t>(), wanted.scales);
    };
    std::optional<Buffer> old_scales;
    if (!x_scales.empty()) args.x_scales = old_scales.emplace(testbed.gpu, x_scales).data<float>();
    run(Buffer(testbed.gpu, Bytes(x.size(), kPoisonByte)),
        Buffer(testbed.gpu, Words(wanted.scales.size(), kPoisonWord)));
    if (old_scales) run(input, *old_scales);
  }
  testbed.vouch_for_loaded_programs();
}

// The words, and the status word, which starts with another operator's bit.
std::pair<Words, std::uint32_t> run_pack(Testbed& testbed, PackUe8m0Args args, const Floats& scales,
                                         size_t words, const Launch& launch) {
  const Buffer input(testbed.gpu, scales);
  const Buffer packed(testbed.gpu, Words(words, kPoisonWord));
  const Buffer status(testbed.gpu, Words{1});
  args.scales = input.data<float>();
  args.packed = packed.data();
  args.status = status.data<std::uint32_t>();
  pack_ue8m0(testbed.runtime, args, launch);
  return {packed.download<std::uint32_t>(), status.download<std::uint32_t>().front()};
}

void check_packing(Testbed& testbed, size_t k_blocks, size_t repeats, ScaleLayout layout, bool transposed) {
  constexpr size_t kGroups = 3;
  constexpr size_t kRows = 301;
  const size_t scale_rows = parts(kRows, repeats);
  const size_t row_step = transposed ? 1 : 2 * k_blocks + 1;
  const size_t block_step = transposed ? scale_rows + 2 : 2;
  const size_t group_step = scale_rows * row_step + k_blocks * block_step;
  const bool k_major = layout == ScaleLayout::k_major;
  const size_t stride = k_major ? parts(k_blocks, 4) + (transposed ? 1 : 0) : kRows + 3;
  const size_t group_stride = (k_major ? kRows : parts(k_blocks, 4)) * stride + 5;

  Floats scales(kGroups * group_step, NAN);
  Words wanted(kGroups * group_stride, kPoisonWord);
  for (size_t i = 0; i < kGroups * kRows * k_blocks; ++i) {
    const size_t group = i / k_blocks / kRows;
    const size_t row = i / k_blocks % kRows;
    const size_t block = i % k_blocks;
    const size_t source = group * group_step + row / repeats * row_step + block * block_step;
    const auto code = static_cast<std::uint32_t>(source * 7 % 255);
    scales[source] = std::ldexp(1.0F, static_cast<int>(code) - 127);
    std::uint32_t& word =
        wanted[group * group_stride + (k_major ? row * stride + block / 4 : block / 4 * stride + row)];
    word = (block % 4 == 0 ? 0 : word) | code << block % 4 * 8;
  }

  const auto wide = [](size_t value) { return static_cast<std::int64_t>(value); };
  const PackUe8m0Args args{.groups = kGroups,
                           .rows = kRows,
                           .k_blocks = wide(k_blocks),
                           .rows_per_scale = static_cast<std::int32_t>(repeats),
                           .packed_layout = layout,
                           .packed_stride = wide(stride),
                           .packed_group_stride = wide(group_stride),
                           .scale_group_stride = wide(group_step),
                           .scale_row_stride = wide(row_step),
                           .scale_block_stride = wide(block_step)};
  for (const Launch& launch : wide_and_narrow(testbed)) {
    INFO(k_blocks << " blocks, " << repeats << " repeats, k_major " << k_major << ", transposed "
                  << transposed);
    const auto [words, status] = run_pack(testbed, args, scales, wanted.size(), launch);
    check_same("packed", words, wanted);
    CHECK(status == 1);
  }
  testbed.vouch_for_loaded_programs();
}

}  // namespace

TEST_CASE("quantize: the golden values come out", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Floats block = {3, -1, 0.5, 0.09375};
  block.resize(128);
  for (const InputType type : kWideTypes) {
    const Quantized plain = check_tokens(*testbed, {.m = 1, .k = 128, .input_type = type}, block);
    CHECK(plain.scales == Words{0x3BDB6DB7});
    CHECK(first_of(plain.q, 5) == Bytes{0x7E, 0xF1, 0x69, 0x56, 0});
    const Quantized packed = check_tokens(
        *testbed, {.m = 1, .k = 128, .input_type = type, .scale_format = ScaleFormat::ue8m0}, block);
    CHECK(packed.scales == Words{120});
    CHECK(first_of(packed.q, 5) == Bytes{0x7C, 0xF0, 0x68, 0x54, 0});
  }

  Floats rows(size_t{5} * 640);
  for (size_t i = 0; i < 5; ++i) rows[(10 + i) * 128] = std::array{3.0F, 448.0F, 450.0F, 0.0F, 3.5F}[i];
  QuantizeFp8Args args{
      .m = 5, .k = 640, .scale_format = ScaleFormat::ue8m0, .scale_layout = ScaleLayout::mn_major};
  CHECK(check_tokens(*testbed, args, rows, 3).scales[8] == 94);
  args.amax_floor = 1e-4F;
  const Words words = check_tokens(*testbed, args, rows, 3).scales;
  CHECK(words[2] == 0x69807F78);
  CHECK(words[10] == 0x78);

  Floats gate_up(256);
  for (size_t i = 0; i < 3; ++i) {
    gate_up[i] = nearest(InputType::bf16, std::array{1.003, -2.0, 4.01}[i]);
    gate_up[128 + i] = nearest(InputType::bf16, std::array{2.005, 3.0, 0.5}[i]);
  }
  const Quantized fused = check_tokens(*testbed, {.m = 1, .k = 128, .swiglu = true}, gate_up);
  CHECK(fused.scales == Words{0x3B8F6DB7});
  CHECK(first_of(fused.q, 4) == Bytes{0x7A, 0xF2, 0x7E, 0});
}

TEST_CASE("quantize: rows are right in every type, scale format and layout", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const auto& [m, k] : {std::pair{1, 16}, {301, 144}, {67, 384}, {33, 1136}, {3, 18432}}) {
    for (const InputType type : kWideTypes) {
      check_scale_forms(*testbed, {.m = m, .k = k, .input_type = type},
                        random_values(type, to_size(m) * to_size(k)));
    }
    check_scale_forms(*testbed, {.m = m, .k = k, .swiglu = true},
                      random_gates_and_ups(to_size(m), to_size(k)));
  }
}

TEST_CASE("quantize: ties round as the quotient does") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // Each BF16 significand as the largest, over all smaller BF16 that do not round to zero.
  Floats pairs;
  for (std::uint32_t largest = 0x3F80; largest < 0x4000; ++largest) {
    for (std::uint32_t below = 0; below < 20 * 128; ++below) {
      if (pairs.size() % 128 == 0) pairs.push_back(std::bit_cast<float>(largest << 16));
      pairs.push_back(std::bit_cast<float>((largest - below) << 16 | below << 31));
    }
    pairs.resize(parts(pairs.size(), 128) * 128);
  }
  for (const bool power_of_two : {false, true}) {
    check_tokens(*testbed, {.m = std::ssize(pairs) / 128, .k = 128, .power_of_two = power_of_two}, pairs);
  }

  // FP32 that lands on, or next to, each midpoint between two codes.
  Floats midpoints;
  for (int row = 0; row < 1500; ++row) {
    const float largest = 1 + static_cast<float>(row) / 1499;
    midpoints.push_back(largest);
    for (int code = 0; code < 126; ++code) {
      const double midpoint =
          code < 8 ? std::ldexp(code + 0.5, -9) : std::ldexp(code % 8 + 8.5, code / 8 - 10);
      const auto value = static_cast<float>(midpoint * (largest / 448));
      midpoints.push_back(std::nextafter(value, value * static_cast<float>(row % 3)));
    }
    midpoints.push_back(0);
  }
  check_tokens(*testbed, {.m = 1500, .k = 128, .input_type = InputType::fp32}, midpoints);
}

TEST_CASE("quantize: zeros, NaN, infinity and the ends of the range") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const InputType type : kWideTypes) {
    const double huge = type == InputType::fp16 ? 65504 : 3.38e38;
    Floats x;
    for (const double value :
         {0.0, -0.0, double{NAN}, -double{INFINITY}, huge, 1e-7, -1e-12, 1e-22, -1e-39}) {
      for (int i = 0; i < 128; ++i) x.push_back(nearest(type, value / (1 + i)));
    }
    x[3 * 128 + 1] = 1;
    for (const float floor : {1e-20F, 1e-10F, 1e-4F}) {
      check_scale_forms(*testbed, {.m = 3, .k = 384, .input_type = type, .amax_floor = floor}, x);
    }
  }
}

TEST_CASE("quantize: padding rows are left untouched") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  constexpr size_t kRows = 3203;
  std::vector<std::int32_t> labels(kRows, -1);
  const Floats x = random_gates_and_ups(kRows, 144);
  check_tokens(*testbed, {.m = kRows, .k = 144, .swiglu = true}, x, 0, labels);
  for (size_t row = 0; row < kRows; ++row) {
    if (row % 128 < row / 128 * 6 || row == 0) labels[row] = static_cast<std::int32_t>(row / 128);
  }
  labels[1] = INT32_MIN;
  check_scale_forms(*testbed, {.m = kRows, .k = 144, .swiglu = true}, x, labels);
  std::fill(labels.begin(), labels.end(), 0);
  for (const InputType type : kWideTypes)
    check_tokens(*testbed, {.m = kRows, .k = 288, .input_type = type}, x, 1, labels);
}

TEST_CASE("quantize: offsets pass 32 bits", "[hardware]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // The input, the output and the scales of row 2 all lie 4 GiB into one allocation.
  constexpr std::int64_t kStep = std::int64_t{1} << 31;
  const Buffer memory(testbed->gpu, 2 * kStep + 1024);
  memory.fill(0x40);
  auto* const base = memory.data<std::uint8_t>();
  quantize_fp8(testbed->runtime,
               {.m = 3,
                .k = 16,
                .x = base,
                .q = base + 256,
                .scales = base + 512,
                .scale_format = ScaleFormat::ue8m0,
                .scale_stride = kStep / 4,
                .x_row_stride = kStep / 2,
                .q_row_stride = kStep},
               testbed->gpu.launch());
  testbed->gpu.synchronize();
  Bytes tail(1024);
  INGOT_CUDA(testbed->gpu, cuMemcpyDtoH, tail.data(), reinterpret_cast<CUdeviceptr>(base + 2 * kStep),
             tail.size());
  Bytes wanted(1024, 0x40);  // as BF16, 3
  std::fill_n(&wanted[256], 16, 0x7C);
  std::fill_n(&wanted[512], 4, 0);
  wanted[512] = 120;
  check_same("row 2", tail, wanted);
}

TEST_CASE("quantize: weights are right in blocks, and requantise in place", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const auto& [groups, n, k] : {std::tuple{1, 1, 16}, {3, 136, 272}, {2, 256, 128}}) {
    const size_t count = to_size(groups) * to_size(n) * to_size(k);
    for (const bool power_of_two : {false, true}) {
      QuantizeFp8BlocksArgs args{.groups = groups, .n = n, .k = k, .power_of_two = power_of_two};
      for (const InputType type : kWideTypes) {
        args.input_type = type;
        check_blocks(*testbed, args, random_values(type, count), {});
      }
      Floats old_scales(to_size(groups) * parts(to_size(n), 128) * parts(to_size(k), 128));
      for (size_t i = 0; i < old_scales.size(); ++i)
        old_scales[i] = 0.0137F * static_cast<float>((i + 1) % 7);
      args.input_type = InputType::e4m3;
      args.amax_floor = 1e-4F;
      check_blocks(*testbed, args, random_values(InputType::e4m3, count), old_scales);
    }
  }
}

TEST_CASE("quantize: scales pack from any strides into either layout", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const size_t k_blocks : {1U, 3U, 8U, 14U}) {
    for (const size_t repeats : {1U, 128U}) {
      for (const ScaleLayout layout : kLayouts) {
        for (const bool transposed : {false, true})
          check_packing(*testbed, k_blocks, repeats, layout, transposed);
      }
    }
  }
}

TEST_CASE("quantize: a scale that no code means packs as NaN, and is reported") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const float scale : {-2.0F, 1.5F, std::nextafter(1.0F, 2.0F), 0x1p-128F, 0x1.8p-127F, INFINITY, NAN}) {
    INFO(scale);
    const auto [words, status] =
        run_pack(*testbed, {.rows = 1, .k_blocks = 3}, {1, scale, 0x1p127F}, 1, testbed->gpu.launch());
    CHECK(words == Words{0x00FEFF7F});
    CHECK(status == (1 | kStatusScaleNotPowerOfTwo));
    CHECK(contains(complaint_of(engine_of(testbed->runtime)), "UE8M0 cannot hold"));
  }
  const auto [words, status] =
      run_pack(*testbed, {.rows = 1, .k_blocks = 3}, {0.0F, 1, -0.0F}, 1, testbed->gpu.launch());
  CHECK((words == Words{0x00007F00} && status == 1));
  CHECK(complaint_of(engine_of(testbed->runtime)).empty());
}

}  // namespace ingot::test::quantize
