// Every fp4_quantize program against the host's reference, bit for bit. Whole buffers are compared, so gaps
// and what follows the outputs must keep their poison.
#include "ingot/fp4_quantize.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <random>

#include "tests/gpu/testbed.h"
#include "tools/bench/fp4_quantize/reference.h"

namespace ingot::test::fp4_quantize {
namespace {

using namespace bench::fp4;
using bench::Buffer;
using bench::Bytes;
using bench::Floats;
using std::size_t;

// NaN as a scale, and as a wide value.
constexpr std::uint8_t kPoison = 0xFF;
constexpr size_t kGuardBytes = 1024;
constexpr std::array kFormats = {Fp4Format::nvfp4, Fp4Format::mxfp4};
constexpr std::array kTypes = {InputType::bf16, InputType::fp16, InputType::fp32};
constexpr std::array kLayouts = {Fp4ScaleLayout::tiles_128x4, Fp4ScaleLayout::tiles_8x4,
                                 Fp4ScaleLayout::linear};
constexpr std::array kTies = {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5.0F};

std::int64_t to_signed(size_t size) { return static_cast<std::int64_t>(size); }
size_t bytes_of(InputType type) { return type == InputType::fp32 ? 4 : 2; }

// Rows with `gap` bytes of poison after each, and more at the end.
Bytes spaced(const Bytes& dense, size_t rows = 1, size_t gap = 0) {
  const size_t width = dense.size() / rows;
  Bytes bytes(rows * (width + gap) + kGuardBytes, kPoison);
  for (size_t row = 0; row < rows; ++row)
    std::copy_n(&dense[row * width], width, &bytes[row * (width + gap)]);
  return bytes;
}

void check_same(const char* what, const Buffer& buffer, const Bytes& wanted) {
  const Bytes got = buffer.download<std::uint8_t>();
  const auto [mine, theirs] = std::mismatch(got.begin(), got.end(), wanted.begin());
  INFO(what << "[" << mine - got.begin() << "]");
  CHECK((mine == got.end() ? 0 : *mine) == (mine == got.end() ? 0 : *theirs));
}

// The whole GPU, and one SM, where every loop goes round many times.
std::array<Launch, 2> wide_and_narrow(const Testbed& testbed) {
  Launch narrow = testbed.gpu.launch();
  narrow.max_sms = 1;
  narrow.pdl = true;
  return {testbed.gpu.launch(), narrow};
}

struct Spec {
  Fp4Format format = Fp4Format::nvfp4;
  InputType type = InputType::fp32;
  Fp4ScaleLayout layout = Fp4ScaleLayout::linear;
  size_t m = 1;
  std::optional<float> global_scale{};
  bool inverse = false;
  bool gaps = false;
};

std::string describe(const Spec& s, size_t k) {
  return fmt::format("format {}, type {}, layout {}, {} x {}, global scale {}, inverse {}",
                     static_cast<int>(s.format), static_cast<int>(s.type), static_cast<int>(s.layout), s.m, k,
                     s.global_scale.value_or(1), s.inverse);
}

template <class Args>
Args args_for(const Spec& spec, size_t k, const Buffer& x, const Buffer& q, const Buffer& scales,
              const Buffer& global_scale) {
  const bool required = std::is_same_v<Args, QuantizeFp4Args> && spec.format == Fp4Format::nvfp4;
  return {.m = to_signed(spec.m),
          .k = to_signed(k),
          .x = x.data(),
          .q = q.data(),
          .scales = scales.data(),
          .global_scale = spec.global_scale || required ? global_scale.data<float>() : nullptr,
          .format = spec.format,
          .scale_layout = spec.layout,
          .scale_bytes = to_signed(scales.bytes() - kGuardBytes),
          .x_row_stride = spec.gaps ? to_signed(k + 16 / bytes_of(spec.type)) : 0,
          .q_row_bytes = spec.gaps ? to_signed(k / 2 + 8) : 0,
          .inverse_global_scale = spec.inverse};
}

// bench::encode() drops the sign of a NaN.
Bytes encode_with_signs(InputType type, const Floats& values) {
  Bytes bytes = bench::encode(type, values);
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::signbit(values[i])) bytes[(i + 1) * (bytes.size() / values.size()) - 1] |= 0x80;
  }
  return bytes;
}

// `wanted` is dense, with linear scales.
void check_quantizes(Testbed& testbed, const Spec& spec, const Floats& values, const Quantized& wanted) {
  const size_t k = values.size() / spec.m;
  INFO(describe(spec, k));
  const Bytes wanted_q = spaced(wanted.q, spec.m, spec.gaps ? 8 : 0);
  const Bytes wanted_scales = spaced(laid_out(spec.layout, wanted.scales, k / block_of(spec.format)));
  const Buffer x(testbed.gpu, spaced(encode_with_signs(spec.type, values), spec.m, spec.gaps ? 16 : 0));
  const Buffer q(testbed.gpu, wanted_q.size());
  const Buffer scales(testbed.gpu, wanted_scales.size());
  const Buffer global_scale(testbed.gpu, Floats{spec.global_scale.value_or(1)});
  auto args = args_for<QuantizeFp4Args>(spec, k, x, q, scales, global_scale);
  args.input_type = spec.type;
  for (const Launch& launch : wide_and_narrow(testbed)) {
    q.fill(kPoison);
    scales.fill(kPoison);
    const std::uint64_t before = testbed.runtime.counters().invalid_data;
    quantize_fp4(testbed.runtime, args, launch);
    check_same("scales", scales, wanted_scales);
    check_same("q", q, wanted_q);
    const auto invalid = std::ranges::count_if(
        wanted.scales, [&](unsigned code) { return std::isnan(scale_value(spec.format, code)); });
    CHECK(to_signed(testbed.runtime.counters().invalid_data - before) == invalid);
  }
  testbed.vouch_for_loaded_programs();
}

void check_quantizes(Testbed& testbed, const Spec& spec, const Floats& values) {
  const float given = spec.global_scale.value_or(1);
  check_quantizes(testbed, spec, values, quantized(spec.format, values, spec.inverse ? 1 / given : given));
}

Floats random_values(InputType type, size_t count) { return bench::random_values(type, count, kTestValues); }

// Without the codes of NaN, whose bits a result need not keep.
Bytes random_scales(size_t count) {
  std::mt19937 random(static_cast<std::uint32_t>(count));
  Bytes bytes(count);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random() % 127 + random() % 2 * 128);
  return bytes;
}

// A block that starts with `largest`, and then has `value` and its neighbours, with both signs.
void add_block(Floats& x, Fp4Format format, float largest, float value) {
  const size_t start = x.size();
  x.push_back(largest);
  for (const float each : {std::nextafter(value, 0.0F), value, std::nextafter(value, INFINITY)}) {
    x.insert(x.end(), {each, -each});
  }
  x.resize(start + block_of(format));
  std::rotate(&x[start], &x[start] + start / block_of(format) % block_of(format),
              &x[start] + block_of(format));
}

void check_dequantizes(Testbed& testbed, const Spec& spec, size_t k) {
  INFO(describe(spec, k));
  const size_t block = block_of(spec.format);
  const Bytes linear = random_scales(spec.m * k / block);
  const float given = spec.global_scale.value_or(1);
  Bytes codes(spec.m * k / 2);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<std::uint8_t>(i * 37 + i / 256);
  const Floats values =
      dequantized(spec.format, {codes, linear}, spec.inverse ? given : 1 / given, spec.type);
  const Bytes wanted = spaced(bench::encode(spec.type, values), spec.m, spec.gaps ? 16 : 0);
  const Buffer x(testbed.gpu, wanted.size());
  const Buffer q(testbed.gpu, spaced(codes, spec.m, spec.gaps ? 8 : 0));
  const Buffer scales(testbed.gpu, spaced(laid_out(spec.layout, linear, k / block, kPoison)));
  const Buffer global_scale(testbed.gpu, Floats{given});
  auto args = args_for<DequantizeFp4Args>(spec, k, x, q, scales, global_scale);
  args.output_type = spec.type;
  for (const Launch& launch : wide_and_narrow(testbed)) {
    x.fill(kPoison);
    dequantize_fp4(testbed.runtime, args, launch);
    check_same("x", x, wanted);
  }
  testbed.vouch_for_loaded_programs();
}

void check_converts(Testbed& testbed, ConvertFp4ScalesArgs args, size_t rows, size_t columns,
                    size_t offset = 0) {
  INFO(rows << " x " << columns << " from " << static_cast<int>(args.from_layout) << " to "
            << static_cast<int>(args.to_layout));
  const Bytes linear = random_scales(static_cast<size_t>(args.groups) * rows * columns);
  const auto groups_in = [&](Fp4ScaleLayout layout, std::uint8_t padding) {
    Bytes all(offset, kPoison);
    for (size_t start = 0; start < linear.size(); start += rows * columns) {
      const Bytes group = laid_out(layout, {&linear[start], rows * columns}, columns, padding);
      all.insert(all.end(), group.begin(), group.end());
    }
    return spaced(all);
  };
  const Bytes wanted = groups_in(args.to_layout, 0);
  const Buffer from(testbed.gpu, groups_in(args.from_layout, kPoison));
  const Buffer to(testbed.gpu, wanted.size());
  args.rows = to_signed(rows);
  args.k = to_signed(columns * block_of(args.format));
  args.from = from.data<std::uint8_t>() + offset;
  args.to = to.data<std::uint8_t>() + offset;
  args.from_bytes = to_signed(from.bytes() - kGuardBytes - offset) / args.groups;
  args.to_bytes = to_signed(to.bytes() - kGuardBytes - offset) / args.groups;
  for (const Launch& launch : wide_and_narrow(testbed)) {
    to.fill(kPoison);
    convert_fp4_scales(testbed.runtime, args, launch);
    check_same("to", to, wanted);
  }
  testbed.vouch_for_loaded_programs();
}

}  // namespace

TEST_CASE("fp4_quantize: the reference puts scales at the golden offsets") {
  const std::array<std::array<size_t, 4>, 7> golden = {{{0, 3, 3, 3},
                                                        {1, 0, 16, 4},
                                                        {32, 0, 4, 256},
                                                        {0, 4, 512, 32},
                                                        {37, 5, 597, 309},
                                                        {127, 3, 511, 991},
                                                        {129, 5, 1553, 1061}}};
  for (const auto& [row, column, in_128x4, in_8x4] : golden) {
    Bytes linear(size_t{130} * 6);
    linear[row * 6 + column] = 1;
    const Bytes tall = laid_out(Fp4ScaleLayout::tiles_128x4, linear, 6);
    const Bytes low = laid_out(Fp4ScaleLayout::tiles_8x4, linear, 6);
    CHECK((tall.size() == 2048 && tall[in_128x4] == 1 && low.size() == 1088 && low[in_8x4] == 1));
  }
}

TEST_CASE("fp4_quantize: the golden values come out from every type", "[proof]") {
  const Floats block = {0,     0.125F, -0.25F, 0.375F, 0.5F,   -0.625F, 0.875F,    1,
                        1.25F, -1.5F,  1.75F,  2,      -2.25F, 2.375F,  -0.03125F, 2.5F};
  Floats longer = block;
  longer.resize(32);
  // With this global scale and the 6.25 as its largest, the block's scale is 1.
  const Floats ties = {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5, 6.25F, -0.125F, -6, 0, 0, 0, 0, 0, 0};
  const std::array<std::tuple<Spec, Floats, Quantized>, 3> golden = {
      {{{.global_scale = 256}, block, {{0x10, 0x29, 0xB2, 0x44, 0xE5, 0x66, 0x7F, 0x78}, {0x6D}}},
       {{.format = Fp4Format::mxfp4},
        longer,
        {{0x00, 0x29, 0xA2, 0x44, 0xD4, 0x66, 0x6E, 0x68, 0, 0, 0, 0, 0, 0, 0, 0}, {0x7E}}},
       {{.global_scale = 1}, ties, {{0x20, 0x42, 0x64, 0x76, 0xF8, 0, 0, 0}, {0x38}}}}};
  for (const auto& [spec, values, wanted] : golden) {
    const Quantized reference = quantized(spec.format, values, spec.global_scale.value_or(1));
    CHECK((reference.q == wanted.q && reference.scales == wanted.scales));
  }
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (auto [spec, values, wanted] : golden) {
    for (const InputType type : kTypes) {
      spec.type = type;
      check_quantizes(*testbed, spec, values, wanted);
    }
  }
}

TEST_CASE("fp4_quantize: F1: rows of any shape are right in every layout, with all padding zero") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const Fp4Format format : kFormats) {
    for (const InputType type : kTypes) {
      for (const auto& [m, blocks] : {std::pair{1U, 1U}, {3U, 1031U}, {130U, 6U}, {128U, 8U}, {301U, 45U}}) {
        const Floats values = random_values(type, size_t{m} * blocks * block_of(format));
        Spec spec{.format = format, .type = type, .m = m, .inverse = m == 130, .gaps = m % 2 == 1};
        if (format == Fp4Format::nvfp4 && m != 128) spec.global_scale = 3.71F;
        for (const Fp4ScaleLayout layout : kLayouts) {
          spec.layout = layout;
          check_quantizes(*testbed, spec, values);
        }
      }
    }
  }
}

TEST_CASE(
    "fp4_quantize: F4: every tie of every scale, and its neighbours, round as the exact quotient does") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const Fp4Format format : kFormats) {
    Floats x;
    for (unsigned code = 0; code < (format == Fp4Format::mxfp4 ? 253 : 127); ++code) {
      const float scale = scale_value(format, code);
      for (const float tie : kTies) add_block(x, format, 6 * scale, tie * scale);
      // Where the scale itself changes.
      const float edge =
          format == Fp4Format::mxfp4 || code == 126 ? 6 * scale : 3 * (scale + scale_value(format, code + 1));
      for (const float largest : {std::nextafter(edge, 0.0F), edge, std::nextafter(edge, INFINITY)}) {
        add_block(x, format, -largest, scale / 8);
      }
    }
    check_quantizes(*testbed, {.format = format}, x);
  }
}

TEST_CASE("fp4_quantize: F4: of zero, tiny, huge and non-finite blocks, only the invalid get NaN scales",
          "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const InputType type : kTypes) {
    const bool fp16 = type == InputType::fp16;
    const float tiny = fp16 ? 0x1p-24F : type == InputType::bf16 ? 0x1p-133F : FLT_TRUE_MIN;
    const float huge = fp16 ? 65504 : type == InputType::bf16 ? 0x1.FEp127F : FLT_MAX;
    const Floats odd = {0.0F, -0.0F, tiny,     -tiny * 64, 0x1p-8F, -1,
                        huge, -huge, INFINITY, -INFINITY,  NAN,     -NAN};
    Floats x;
    for (const float first : odd) {
      for (const float others : odd) {
        x.push_back(first);
        x.insert(x.end(), 31, others);
      }
    }
    check_quantizes(*testbed, {.format = Fp4Format::mxfp4, .type = type}, x);
    for (const float global_scale : {1.0F, 0.0F, -2.0F, 1e-40F, 1e38F, INFINITY, -INFINITY, NAN}) {
      for (const bool inverse : {false, true}) {
        check_quantizes(*testbed, {.type = type, .global_scale = global_scale, .inverse = inverse}, x);
      }
    }
  }
  check_quantizes(*testbed, {.global_scale = INFINITY}, Floats(16), {Bytes(8), Bytes(1)});
}

TEST_CASE("fp4_quantize: MXFP8 is right at the edges of its scales, in every layout", "[proof]") {
  // 448 is the last to need no larger scale, and 17 is a tie between 16 and 18.
  Floats golden = {448, 17, -19, 0x1p-10F};
  golden.resize(32);
  const Quantized coded = quantized_to_mxfp8(golden);
  CHECK((coded.scales == Bytes{127} && Bytes(&coded.q[0], &coded.q[4]) == Bytes{0x7E, 0x58, 0xDA, 0}));
  const auto testbed = Testbed::open();
  if (!testbed) return;
  constexpr size_t kRows = 19;
  constexpr size_t kColumns = size_t{7} * 32;
  for (size_t round = 0; round < kTypes.size(); ++round) {
    INFO("round " << round);
    const InputType type = kTypes[round];
    Floats values = random_values(type, kRows * kColumns);
    const Floats firsts = {0, 448, 450, -0x1p-24F, 0x1p-130F, 0x1.Cp-119F, 65280, INFINITY, NAN};
    for (size_t i = 0; i < firsts.size(); ++i) {
      for (size_t j = 0; j < 32; ++j)
        values[i * 32 + j] =
            bench::nearest(type, firsts[i] / (j == i * 3 ? 1 : 3.0 + static_cast<double>(j)));
    }
    const Quantized wanted = quantized_to_mxfp8(values);
    const Bytes wanted_q = spaced(wanted.q, kRows, 16);
    const Bytes wanted_scales = spaced(laid_out(kLayouts[round], wanted.scales, kColumns / 32));
    const Buffer x(testbed->gpu, bench::encode(type, values));
    const Buffer q(testbed->gpu, wanted_q.size());
    const Buffer scales(testbed->gpu, wanted_scales.size());
    for (const Launch& launch : wide_and_narrow(*testbed)) {
      q.fill(kPoison);
      scales.fill(kPoison);
      const std::uint64_t before = testbed->runtime.counters().invalid_data;
      quantize_mxfp8(testbed->runtime,
                     {kRows, kColumns, x.data(), q.data(), scales.data(), type, kLayouts[round],
                      to_signed(scales.bytes() - kGuardBytes), 0, kColumns + 16},
                     launch);
      check_same("scales", scales, wanted_scales);
      check_same("q", q, wanted_q);
      CHECK(testbed->runtime.counters().invalid_data - before == 2);
    }
  }
}

TEST_CASE("fp4_quantize: non-finite values spoil only their own blocks, and check() says why") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  std::mt19937 random(16);
  constexpr std::array kOdd = {NAN, -NAN, INFINITY, -INFINITY};
  for (size_t round = 0; round < 18; ++round) {
    INFO("round " << round);
    Spec spec{.format = kFormats[round % 2],
              .type = kTypes[round % 3],
              .layout = kLayouts[round / 6],
              .m = 1 + random() % 140};
    Floats x = random_values(spec.type, spec.m * (1 + random() % 9) * block_of(spec.format));
    for (size_t i = 0; i <= x.size() / 100; ++i) x[random() % x.size()] = kOdd[random() % kOdd.size()];
    if (spec.format == Fp4Format::nvfp4)
      spec.global_scale = std::ldexp(1.3F, static_cast<int>(random() % 40) - 20);
    check_quantizes(*testbed, spec, x);
    check_error(error_of([&] { testbed->runtime.check(); }), ErrorCode::invalid_data,
                {"fp4_quantize", "NaN or infinite"});
  }
  check_quantizes(*testbed, {.global_scale = 0}, Floats(16, 1), {Bytes(8, 0x77), {0x7F}});
  check_error(error_of([&] { testbed->runtime.check(); }), ErrorCode::invalid_data, {"global scale"});
}

TEST_CASE("fp4_quantize: dequantising gives NaN for a NaN scale, and counts a bad global scale") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // For three blocks, with the scales 0, 1 and NaN: whether each is NaN, and the count.
  const auto outcome = [&](Fp4Format format, std::optional<float> global_scale) {
    const size_t block = block_of(format);
    const Buffer x(testbed->gpu, 3 * block * sizeof(float));
    const Buffer q(testbed->gpu, Bytes(3 * block / 2, 0x20));
    const Buffer scales(testbed->gpu,
                        spaced(format == Fp4Format::mxfp4 ? Bytes{0, 127, 255} : Bytes{0, 0x38, 0x7F}));
    const Buffer factor(testbed->gpu, Floats{global_scale.value_or(1)});
    auto args = args_for<DequantizeFp4Args>({.format = format, .global_scale = global_scale}, 3 * block, x, q,
                                            scales, factor);
    args.output_type = InputType::fp32;
    const std::uint64_t before = testbed->runtime.counters().invalid_data;
    dequantize_fp4(testbed->runtime, args, testbed->gpu.launch());
    const Floats got = x.download<float>();
    std::string marks;
    for (size_t start = 0; start < got.size(); start += block) {
      const auto nans = std::ranges::count_if(std::span(got).subspan(start, block),
                                              [](float value) { return std::isnan(value); });
      marks += nans == 0 ? '-' : nans == to_signed(block) ? 'N' : '?';
    }
    return marks + std::to_string(testbed->runtime.counters().invalid_data - before);
  };
  for (const Fp4Format format : kFormats) CHECK(outcome(format, {}) == "--N0");
  CHECK(outcome(Fp4Format::nvfp4, INFINITY) == "-NN1");
  for (const float bad : {0.0F, -1.0F, NAN}) CHECK(outcome(Fp4Format::nvfp4, bad) == "NNN2");
}

TEST_CASE("fp4_quantize: a graph's replay reads the global scale afresh") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Floats values = random_values(InputType::fp32, 256);
  const Buffer x(testbed->gpu, values);
  const Buffer q(testbed->gpu, values.size() / 2);
  const Buffer scales(testbed->gpu, values.size() / 16 + kGuardBytes);
  const Buffer global_scale(testbed->gpu, sizeof(float));
  auto args = args_for<QuantizeFp4Args>({.m = 2}, values.size() / 2, x, q, scales, global_scale);
  args.input_type = InputType::fp32;
  args.global_scale = nullptr;
  const PreparedQuantizeFp4 call = prepare_quantize_fp4(testbed->runtime, args, testbed->gpu.launch());
  const Graph graph(testbed->gpu, [&] {
    call.launch(testbed->gpu.stream(), {.global_scale = global_scale.data<float>()});
  });
  scales.fill(kPoison);
  for (const float factor : {0.3F, 77.0F}) {
    global_scale.upload(Floats{factor});
    graph.replay();
    const Quantized wanted = quantized(Fp4Format::nvfp4, values, factor);
    check_same("scales", scales, spaced(wanted.scales));
    check_same("q", q, wanted.q);
  }
}

TEST_CASE("fp4_quantize: F1: dequantising is right to every type, whatever the padding holds", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const Fp4Format format : kFormats) {
    for (const InputType type : kTypes) {
      for (const Fp4ScaleLayout layout : kLayouts) {
        Spec spec{.format = format, .type = type, .layout = layout};
        check_dequantizes(*testbed, spec, block_of(format));
        spec.m = 131;
        spec.gaps = true;
        spec.inverse = layout == Fp4ScaleLayout::linear;
        if (format == Fp4Format::nvfp4) spec.global_scale = 0.0137F;
        check_dequantizes(*testbed, spec, 13 * block_of(format));
      }
    }
  }
}

TEST_CASE("fp4_quantize: F1: scales convert between any two layouts, with all padding zero", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const Fp4ScaleLayout from : kLayouts) {
    for (const Fp4ScaleLayout to : kLayouts) {
      check_converts(*testbed, {.from_layout = from, .to_layout = to}, 1, 1);
      check_converts(*testbed, {.from_layout = from, .to_layout = to}, 256, 64);
      check_converts(*testbed, {.groups = 2, .from_layout = from, .to_layout = to}, 37, 100, 4);
      check_converts(
          *testbed, {.groups = 3, .format = Fp4Format::mxfp4, .from_layout = from, .to_layout = to}, 131, 23);
    }
  }
}

}  // namespace ingot::test::fp4_quantize
