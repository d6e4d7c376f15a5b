// The FP4 GEMM's host side, through the public API and over the fake driver.
#include "ingot/mm_fp4.h"

#include <set>

#include "kernels/mm_fp4/params.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"
#include "tests/support/scratch.h"

namespace ingot::test::fp4_gemm {
namespace {

using kernels::Fp4Layout;
using kernels::Fp4ScaleMap;
using kernels::mm_fp4::FewRowsParams;

constexpr std::array kFormats = {Fp4Format::nvfp4, Fp4Format::mxfp4};
constexpr std::array kLayouts = {Fp4ScaleLayout::tiles_128x4, Fp4ScaleLayout::tiles_8x4,
                                 Fp4ScaleLayout::linear};

// With no workspace.
MmFp4Args call_of(std::int64_t m, std::int64_t n, std::int64_t k, Fp4Format format = Fp4Format::nvfp4,
                  Fp4ScaleLayout layout = Fp4ScaleLayout::tiles_128x4) {
  return {.m = m,
          .n = n,
          .k = k,
          .a = {apart(1), apart(2), layout, fp4_scale_bytes(format, layout, m, k)},
          .b = {apart(3), apart(4), layout, fp4_scale_bytes(format, layout, n, k)},
          .d = apart(5),
          .format = format};
}

struct MmFp4Fixture {
  FakeDriver& driver = reset_fake_driver();
  Runtime runtime{fake_options()};
  MmFp4Args decode = call_of(2, 520, 1024);
  // On Hopper its activations are expanded, so it needs a workspace.
  MmFp4Args prefill = call_of(1000, 520, 1024);

  MmFp4Args with_workspace(MmFp4Args args) {
    args.workspace_bytes = mm_fp4_workspace_bytes(runtime, args);
    args.workspace = address(0x10000000);
    return args;
  }

  Error refusal_of(const MmFp4Args& args, const Launch& launch = {}) {
    const int before = driver.launches;
    Error error = error_of([&] { mm_fp4(runtime, args, launch); });
    CHECK(error.code() == ErrorCode::invalid_argument);
    CHECK(driver.launches == before);
    return error;
  }

  void check_refused(const MmFp4Args& args, std::initializer_list<std::string_view> parts,
                     const Launch& launch = {}) {
    check_error(refusal_of(args, launch), ErrorCode::invalid_argument, parts);
  }
};

}  // namespace

TEST_CASE("FP4 scales lie at their layouts' golden offsets") {
  struct Place {
    unsigned row;
    unsigned column;
    unsigned in_128x4;
    unsigned in_8x4;
  };
  for (const auto& [row, column, in_128x4, in_8x4] : {Place{0, 3, 3, 3},
                                                      {1, 0, 16, 4},
                                                      {32, 0, 4, 256},
                                                      {0, 4, 512, 32},
                                                      {37, 5, 597, 309},
                                                      {127, 3, 511, 991},
                                                      {129, 5, 1553, 1061}}) {
    CHECK(Fp4ScaleMap{Fp4Layout::k128x4, 6}.offset(row, column) == in_128x4);
    CHECK(Fp4ScaleMap{Fp4Layout::k8x4, 6}.offset(row, column) == in_8x4);
    CHECK(Fp4ScaleMap{Fp4Layout::kLinear, 6}.offset(row, column) == row * 6 + column);
  }
  for (const auto& [format, k] : {std::pair{Fp4Format::nvfp4, 96}, {Fp4Format::mxfp4, 192}}) {
    CHECK(fp4_scale_bytes(format, Fp4ScaleLayout::tiles_128x4, 130, k) == 2048);
    CHECK(fp4_scale_bytes(format, Fp4ScaleLayout::tiles_8x4, 130, k) == 1088);
    CHECK(fp4_scale_bytes(format, Fp4ScaleLayout::linear, 130, k) == 780);
  }
}

TEST_CASE("each byte of a padded array of FP4 scales belongs to exactly one row and column") {
  for (const Fp4Layout layout : {Fp4Layout::k128x4, Fp4Layout::k8x4, Fp4Layout::kLinear}) {
    const Fp4ScaleMap map{layout, 7};
    std::set<kernels::u64> offsets;
    for (unsigned row = 0; row < map.padded_rows(130); ++row) {
      for (unsigned column = 0; column < map.padded_columns(); ++column)
        offsets.insert(map.offset(row, column));
    }
    CHECK(offsets.size() == map.bytes(130));
    CHECK(*offsets.rbegin() == map.bytes(130) - 1);
  }
}

TEST_CASE("fp4_scale_bytes counts past 32 bits, and refuses a bad argument by name") {
  constexpr auto kTiles = Fp4ScaleLayout::tiles_128x4;
  CHECK(fp4_scale_bytes(Fp4Format::nvfp4, kTiles, 0, 64) == 0);
  CHECK(fp4_scale_bytes(Fp4Format::nvfp4, kTiles, 1 << 24, 1 << 20) == std::int64_t{1} << 40);
  const auto at_fault = [](Fp4Format format, Fp4ScaleLayout layout, std::int64_t rows, std::int64_t k) {
    return std::string(error_of([&] { (void)fp4_scale_bytes(format, layout, rows, k); }).argument());
  };
  CHECK(at_fault(Fp4Format{2}, kTiles, 1, 64) == "format");
  CHECK(at_fault(Fp4Format::nvfp4, Fp4ScaleLayout::unstated, 1, 64) == "layout");
  CHECK(at_fault(Fp4Format::nvfp4, kTiles, -1, 64) == "rows");
  CHECK(at_fault(Fp4Format::nvfp4, kTiles, 1, INT64_MAX) == "k");
  CHECK(at_fault(Fp4Format::mxfp4, kTiles, 1, 48) == "k");
}

TEST_CASE_METHOD(MmFp4Fixture, "mm_fp4 refuses a bad argument by name") {
  using A = MmFp4Args;
  const std::vector<std::pair<std::string_view, void (*)(A&)>> refusals = {
      {"m", [](A& x) { x.m = -1; }},
      {"m", [](A& x) { x.m = INT64_MAX; }},
      {"n", [](A& x) { x.n = 0; }},
      {"k", [](A& x) { x.k = 0; }},
      {"k", [](A& x) { x.k = 1032; }},
      {"k", [](A& x) { x.k = 1040, x.format = Fp4Format::mxfp4; }},
      {"format", [](A& x) { x.format = Fp4Format{2}; }},
      {"activations", [](A& x) { x.activations = Activations{-1}; }},
      {"output_type", [](A& x) { x.output_type = InputType::fp32; }},
      {"backend", [](A& x) { x.backend = Fp4Backend{4}; }},
      {"a", [](A& x) { x.a.data = nullptr; }},
      {"a", [](A& x) { x.a.data = address(8); }},
      {"a", [](A& x) { x.m = x.k = 1 << 20; }},
      {"b", [](A& x) { x.b.data = nullptr; }},
      {"b", [](A& x) { x.b.data = address(8); }},
      {"a.scales", [](A& x) { x.a.scales = nullptr; }},
      {"b.scales", [](A& x) { x.b.scales = address(4); }},
      {"a.scales",
       [](A& x) { x.activations = Activations::bf16, x.a.scale_layout = Fp4ScaleLayout::unstated; }},
      {"a.scale_layout", [](A& x) { x.activations = Activations::fp16; }},
      {"a.scale_layout", [](A& x) { x.a.scale_layout = Fp4ScaleLayout::unstated; }},
      {"b.scale_layout", [](A& x) { x.b.scale_layout = Fp4ScaleLayout{4}; }},
      {"a.scale_bytes", [](A& x) { x.a.scale_bytes = 0; }},
      {"b.scale_bytes", [](A& x) { ++x.b.scale_bytes; }},
      {"a.row_bytes", [](A& x) { x.a.row_bytes = 496; }},
      {"a.row_bytes",
       [](A& x) { x.activations = Activations::bf16, x.a = {.data = x.a.data, .row_bytes = 2056}; }},
      {"b.row_bytes", [](A& x) { x.b.row_bytes = 516; }},
      {"b.row_bytes", [](A& x) { x.b.row_bytes = INT64_MAX - 15; }},
      {"d", [](A& x) { x.d = nullptr; }},
      {"d", [](A& x) { x.d = address(2); }},
      {"d", [](A& x) { x.a.data = x.d; }},
      {"d_row_stride", [](A& x) { x.d_row_stride = 512; }},
      {"d_row_stride", [](A& x) { x.d_row_stride = 524; }},
      {"alpha", [](A& x) { x.alpha = address<float>(2); }},
      {"workspace", [](A& x) { x.workspace = address(128); }},
      {"workspace_bytes", [](A& x) { x.workspace_bytes = -1; }},
  };
  for (const MmFp4Args& sound : {with_workspace(decode), with_workspace(prefill)}) {
    for (const auto& [argument, spoil] : refusals) {
      MmFp4Args args = sound;
      spoil(args);
      CHECK(refusal_of(args).argument() == argument);
    }
    check_refused(sound, {"max_sms"}, {.max_sms = -1});
    check_refused(sound, {"program", "no_such"}, {.program = "no_such"});
    CHECK_NOTHROW(mm_fp4(runtime, sound));
  }
}

TEST_CASE_METHOD(MmFp4Fixture,
                 "mm_fp4 refuses an output or a workspace on the last byte of any other operand") {
  MmFp4Args sound = with_workspace(prefill);
  sound.alpha = apart<float>(6);
  const PreparedMmFp4 prepared = prepare_mm_fp4(runtime, sound);
  struct Extent {
    std::string_view name;
    const void* data;
    std::int64_t bytes;
  };
  for (const auto& [name, data, bytes] : {Extent{"'a'", sound.a.data, 512'000},
                                          {"'a.scales'", sound.a.scales, sound.a.scale_bytes},
                                          {"'b'", sound.b.data, 266'240},
                                          {"'b.scales'", sound.b.scales, sound.b.scale_bytes},
                                          {"'alpha'", sound.alpha, 4},
                                          {"'d'", sound.d, 1'040'000},
                                          {"'workspace'", sound.workspace, sound.workspace_bytes}}) {
    const auto last =
        (reinterpret_cast<std::uintptr_t>(data) + static_cast<std::uintptr_t>(bytes) - 1) / 256 * 256;
    for (const auto output : {&MmFp4Args::d, &MmFp4Args::workspace}) {
      if (sound.*output == data) continue;
      INFO(name);
      MmFp4Args args = sound;
      args.*output = address(last);
      check_refused(args, {"overlap", name});
      check_error(error_of([&] { (void)prepare_mm_fp4(runtime, args); }), ErrorCode::invalid_argument,
                  {name});
      check_error(error_of([&] { prepared.launch(nullptr, {.d = args.d, .workspace = args.workspace}); }),
                  ErrorCode::invalid_argument, {name});
      args.*output = address(last + 256);
      CHECK_NOTHROW(mm_fp4(runtime, args));
    }
  }
}

TEST_CASE_METHOD(MmFp4Fixture, "F3: scales of the wrong length are refused with what they would suit") {
  MmFp4Args args = decode;
  args.a.scale_bytes = 128;
  check_refused(args, {"'a.scale_bytes'", "8192", "128x4", "suit the linear layout with block size 16"});
  args.a.scale_bytes = 512;
  check_refused(args, {"suit the 8x4 layout"});
  args = call_of(2, 520, 1024, Fp4Format::mxfp4);
  args.format = Fp4Format::nvfp4;
  check_refused(args, {"with block size 16, not 4096", "suit the 128x4 layout with block size 32"});
  args.a.scale_bytes = 7;
  CHECK_FALSE(contains(refusal_of(args).what(), "suit"));
}

TEST_CASE_METHOD(MmFp4Fixture, "F2, F3: every layout is taken, on and off the tile grid") {
  for (const Fp4Format format : kFormats) {
    for (const Fp4ScaleLayout layout : kLayouts) {
      for (const auto& [m, n, blocks] :
           {std::array{1, 1, 1}, {2, 3420, 231}, {1000, 77, 3}, {1024, 256, 64}}) {
        INFO(m << " x " << n << " x " << blocks << " blocks");
        const int before = driver.launches;
        const int k = blocks * (format == Fp4Format::mxfp4 ? 32 : 16);
        mm_fp4(runtime, with_workspace(call_of(m, n, k, format, layout)));
        CHECK(driver.launches > before);
      }
    }
  }
}

TEST_CASE_METHOD(MmFp4Fixture, "mm_fp4 with no rows is checked, and needs no memory and no launch") {
  MmFp4Args args = call_of(0, 520, 1024);
  args.a.data = args.a.scales = args.b.data = args.b.scales = args.d = nullptr;
  CHECK(mm_fp4_workspace_bytes(runtime, args) == 0);
  mm_fp4(runtime, args);
  const PreparedMmFp4 prepared = prepare_mm_fp4(runtime, args);
  prepared.launch(nullptr);
  CHECK(prepared.program().empty());
  CHECK(driver.launches == 0);
  args.b.scale_bytes = 1;
  check_refused(args, {"'b.scale_bytes'"});
}

TEST_CASE_METHOD(MmFp4Fixture, "decoding reads its operands where they are, in one launch") {
  driver.params_bytes = sizeof(FewRowsParams);
  MmFp4Args args = call_of(2, 520, 1024, Fp4Format::nvfp4, Fp4ScaleLayout::linear);
  args.b.row_bytes = 528;
  args.d_row_stride = 600;
  args.alpha = address<float>(4);
  args.output_type = InputType::fp16;
  auto* const stream = address<CUstream_st>(0x77);
  mm_fp4(runtime, args, {.stream = stream, .pdl = true});
  const FakeLaunch& launch = last_fake_launch();
  const auto p = launch.params_as<FewRowsParams>();
  CHECK((driver.launches == 1 && launch.stream == stream && launch.pdl));
  CHECK((p.a.data == args.a.data && p.a.scales == args.a.scales && p.a.row_bytes == 512));
  CHECK((p.b.data == args.b.data && p.b.scales == args.b.scales && p.b.row_bytes == 528));
  CHECK((p.b.map.layout == Fp4Layout::kLinear && p.b.map.columns == 64));
  CHECK((p.d.data == args.d && p.d.row_bytes == 1200 && p.d.alpha == args.alpha && p.d.fp16));
}

TEST_CASE_METHOD(MmFp4Fixture, "some tens of tokens take one launch, whose clusters all run at once") {
  const auto blocks_of = [&](std::int64_t n, std::int64_t k, int max_sms = 0) {
    mm_fp4(runtime, call_of(64, n, k), {.max_sms = max_sms, .program = "some_nvfp4_m64"});
    const FakeLaunch& launch = last_fake_launch();
    return std::pair(launch.cluster, launch.blocks * launch.blocks_y * launch.blocks_z);
  };
  CHECK(blocks_of(3840, 4096) == std::pair(4U, 120U));
  // The fake GPU has room for 30 clusters of four.
  CHECK(blocks_of(4096, 4096) == std::pair(3U, 96U));
  CHECK(blocks_of(4096, 256) == std::pair(1U, 32U));
  CHECK(blocks_of(4096, 4096, 70) == std::pair(2U, 64U));
  CHECK(blocks_of(4096, 4096, 5) == std::pair(1U, 5U));
  CHECK(blocks_of(28672, 4096) == std::pair(1U, 132U));
  CHECK(driver.launches == 6);
  MmFp4Args args = call_of(64, 7168, 2048);
  CHECK(prepare_mm_fp4(runtime, args).program() == "some_nvfp4_m64");
  args.batch_invariant = true;
  CHECK(prepare_mm_fp4(runtime, with_workspace(args)).program().starts_with("many_"));
}

TEST_CASE_METHOD(MmFp4Fixture, "a workspace that is short or missing is refused before any step runs") {
  MmFp4Args args = with_workspace(prefill);
  const std::string needed = std::to_string(args.workspace_bytes);
  REQUIRE(args.workspace_bytes > 0);
  CHECK(driver.launches == 0);
  args.workspace = nullptr;
  check_refused(args, {"'workspace'", "null"});
  args = with_workspace(prefill);
  --args.workspace_bytes;
  check_refused(args, {"'workspace_bytes'", needed});
  check_error(error_of([&] { (void)prepare_mm_fp4(runtime, args); }), ErrorCode::invalid_argument, {needed});
  args.workspace_bytes += 1000;
  CHECK_NOTHROW(mm_fp4(runtime, args));
}

TEST_CASE_METHOD(MmFp4Fixture, "the workspace depends on no pointer, and holds no 16-bit weights") {
  MmFp4Args args = call_of(128, 28672, 8192);
  const std::int64_t bytes = mm_fp4_workspace_bytes(runtime, args);
  CHECK(bytes < args.n * args.k / 2);
  args.a.data = args.a.scales = args.b.data = args.b.scales = args.d = nullptr;
  CHECK(mm_fp4_workspace_bytes(runtime, args) == bytes);
}

TEST_CASE_METHOD(MmFp4Fixture,
                 "the runs of a last wave cover each shared slab once, and keep their sums apart") {
  driver.params_bytes = sizeof(kernels::mm_fp4::ManyRowsParams);
  driver.params_of = "_many_";
  int uneven = 0;
  for (const unsigned tiles : {1U, 7U, 40U, 67U, 100U, 131U, 132U, 133U, 144U, 215U, 264U, 300U}) {
    for (const unsigned slabs : {1U, 15U, 16U, 43U, 64U, 4096U}) {
      INFO(tiles << " tiles of " << slabs << " slabs");
      const Launch launch{.program = "many_nvfp4_fp16_m64_n128"};
      MmFp4Args args = call_of(64, std::int64_t{tiles} * 128, std::int64_t{slabs} * 128);
      args.workspace_bytes = mm_fp4_workspace_bytes(runtime, args, launch);
      args.workspace = address(0x10000000);
      mm_fp4(runtime, args, launch);
      const auto params = last_fake_launch().params_as<kernels::mm_fp4::ManyRowsParams>();
      const kernels::mm_fp4::Sharing& sharing = params.sharing;
      REQUIRE(sharing.whole_tiles * slabs + sharing.slabs == tiles * slabs);
      REQUIRE(sharing.first_slab_of(last_fake_launch().blocks) == sharing.slabs);
      for (unsigned block = 0; block < sharing.blocks; ++block) {
        const unsigned first = sharing.first_slab_of(block);
        const unsigned last = sharing.first_slab_of(block + 1) - 1;
        REQUIRE((first <= last && last - first < slabs));
        REQUIRE((sharing.block_of(first) == block && sharing.block_of(last) == block));
        const float* end = params.partials + std::size_t{block + last / slabs + 1} * 64 * 128;
        REQUIRE(reinterpret_cast<std::intptr_t>(end) - 0x10000000 <= args.workspace_bytes);
        uneven += first / slabs != last / slabs ? 1 : 0;
      }
    }
  }
  CHECK(uneven > 0);
}

TEST_CASE("on Blackwell, 80% of the SMs take part in any W4A16 call with over 8 MB of weights") {
  for (const int sms : {148, 160, 212}) {
    reset_fake_driver().gpus[0] = {.major = 10, .minor = 0, .sm_count = sms};
    Runtime runtime{fake_options()};
    for (const std::int64_t m : {1, 100, 500}) {
      for (std::int64_t n = 256; n < 70'000; n += 256) {
        for (const std::int64_t k : {512, 1024, 2048, 2880, 7168, 16384, 65536}) {
          if (n * k * 9 / 16 <= 8'000'000) continue;
          MmFp4Args args = call_of(m, n, k);
          args.a = {.data = args.a.data};
          args.activations = Activations::bf16;
          args.workspace_bytes = mm_fp4_workspace_bytes(runtime, args);
          args.workspace = apart(6);
          mm_fp4(runtime, args);
          INFO(m << " x " << n << " x " << k << " on " << sms << " SMs");
          REQUIRE(std::cmp_greater_equal(last_fake_launch().blocks * 5, sms * 4));
        }
      }
    }
  }
}

TEST_CASE_METHOD(MmFp4Fixture, "rows that start on 8 bytes are copied to the workspace") {
  decode.b.row_bytes = 520;
  CHECK(mm_fp4_workspace_bytes(runtime, decode) >= decode.n * decode.k / 2);
}

TEST_CASE_METHOD(MmFp4Fixture, "a prepared mm_fp4 loads every step, and takes missing pointers at launch") {
  MmFp4Args args = with_workspace(prefill);
  Runtime fresh(fake_options());
  args.a.data = args.d = args.workspace = nullptr;
  const PreparedMmFp4 prepared = prepare_mm_fp4(fresh, args);
  const auto missing = [&](const MmFp4Pointers& pointers) {
    return std::string(error_of([&] { prepared.launch(nullptr, pointers); }).argument());
  };
  CHECK(missing({}) == "a");
  CHECK(missing({.a = apart(1)}) == "d");
  CHECK(missing({.a = apart(1), .d = apart(5)}) == "workspace");
  CHECK(missing({.a = apart(1), .d = apart(5), .workspace = address(16)}) == "workspace");
  CHECK(driver.launches == 0);

  const std::uint64_t loads = fresh.counters().loads;
  prepared.launch(nullptr, {.a = apart(1), .d = apart(5), .workspace = address(1024)});
  CHECK(fresh.counters().loads == loads);
  CHECK(last_fake_launch().kernel == "ingot_mm_fp4_" + std::string(prepared.program()));
  CHECK(missing({}) == "a");
}

TEST_CASE_METHOD(MmFp4Fixture, "a program that cannot be the product's is refused when pinned") {
  const std::string for_nvfp4(prepare_mm_fp4(runtime, with_workspace(decode)).program());
  check_refused(call_of(2, 520, 1024, Fp4Format::mxfp4), {"'program'", "format"}, {.program = for_nvfp4});
  check_refused(decode, {"'program'", "expand"}, {.program = "expand"});
}

}  // namespace ingot::test::fp4_gemm
