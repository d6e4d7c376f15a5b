// The operator's host side, through the public API and over the fake driver.
#include "ingot/grouped_fp8_gemm.h"

#include "runtime/inspect/shape_file.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"
#include "tools/bench/grouped_fp8_gemm/tiled_problem.h"

namespace ingot::test {
namespace {

using Args = GroupedFp8GemmArgs;

Args with_pointers(Args args) {
  args.a = apart(1);
  args.a_scales = apart(2);
  args.b = apart(3);
  args.b_scales = apart(4);
  args.m_indices = apart<std::int32_t>(5);
  args.d = apart(6);
  return args;
}

struct GemmFixture {
  FakeDriver& driver = reset_fake_driver();
  Runtime runtime{fake_options()};
  Args args = with_pointers({.m = 4096, .n = 512, .k = 1024, .groups = 4});

  std::string kernel_for(const Args& call) {
    grouped_fp8_gemm(runtime, call);
    return last_fake_launch().kernel;
  }
};

}  // namespace

TEST_CASE_METHOD(GemmFixture, "a bad argument is refused before any launch, with its name and its rule") {
  struct Case {
    const char* argument;
    const char* rule;
    void (*spoil)(Args&);
  };
  const std::vector<Case> cases = {
      {"m", "at least 0, not -1", [](Args& a) { a.m = -1; }},
      {"m", "at most 2147483647", [](Args& a) { a.m = std::int64_t{1} << 31; }},
      {"m", "at most 2147483647", [](Args& a) { a.m = INT64_MAX; }},
      {"n", "at least 8, not 0", [](Args& a) { a.n = 0; }},
      {"n", "a multiple of 8, not 100", [](Args& a) { a.n = 100; }},
      {"n", "at most 1048576", [](Args& a) { a.n = 1 << 21; }},
      {"k", "at least 16", [](Args& a) { a.k = 0; }},
      {"k", "a multiple of 16, not 1000", [](Args& a) { a.k = 1000; }},
      {"groups", "at least 1", [](Args& a) { a.groups = 0; }},
      {"alignment", "a multiple of 32, not 48", [](Args& a) { a.alignment = 48; }},
      {"alignment", "at least 32", [](Args& a) { a.alignment = 0; }},
      {"valid_rows", "at least 0", [](Args& a) { a.valid_rows = -1; }},
      {"a", "not be null", [](Args& a) { a.a = nullptr; }},
      {"b", "not be null", [](Args& a) { a.b = nullptr; }},
      {"d", "not be null", [](Args& a) { a.d = nullptr; }},
      {"a_scales", "not be null", [](Args& a) { a.a_scales = nullptr; }},
      {"b_scales", "not be null", [](Args& a) { a.b_scales = nullptr; }},
      {"m_indices", "not be null", [](Args& a) { a.m_indices = nullptr; }},
      {"a", "aligned to 16 bytes", [](Args& a) { a.a = address<void>(8); }},
      {"b", "aligned to 16 bytes", [](Args& a) { a.b = address<void>(1); }},
      {"d", "aligned to 16 bytes", [](Args& a) { a.d = address<void>(2); }},
      {"a_scales", "aligned to 4 bytes", [](Args& a) { a.a_scales = address<float>(2); }},
      {"b_scales", "aligned to 4 bytes", [](Args& a) { a.b_scales = address<float>(1); }},
      {"m_indices", "aligned to 4 bytes", [](Args& a) { a.m_indices = address<std::int32_t>(2); }},
      {"status", "aligned to 4 bytes", [](Args& a) { a.status = address<std::uint32_t>(2); }},
      {"a_scale_layout", "k_major or mn_major",
       [](Args& a) { a.a_scale_layout = static_cast<ScaleLayout>(2); }},
      {"b_scale_layout", "k_major or mn_major",
       [](Args& a) { a.b_scale_layout = static_cast<ScaleLayout>(-1); }},
      {"a_scale_stride", "0 or at least 8, not 7", [](Args& a) { a.a_scale_stride = 7; }},
      {"a_scale_stride", "0 or at least 4096, not 8",
       [](Args& a) {
         a.a_scale_layout = ScaleLayout::mn_major;
         a.a_scale_stride = 8;
       }},
      {"a_row_stride", "at least 0, not -1024", [](Args& a) { a.a_row_stride = -1024; }},
      {"a_row_stride", "a multiple of 16", [](Args& a) { a.a_row_stride = 1032; }},
      {"b_row_stride", "at most 2147483648", [](Args& a) { a.b_row_stride = INT64_MAX - 15; }},
      {"b_group_stride", "0 or at least 524288", [](Args& a) { a.b_group_stride = 1024; }},
      {"b_group_stride", "at most", [](Args& a) { a.b_group_stride = std::int64_t{1} << 40; }},
      {"scale_format", "fp32 or ue8m0", [](Args& a) { a.scale_format = static_cast<ScaleFormat>(2); }},
      {"layout", "masked or indptr", [](Args& a) { a.layout = static_cast<GroupLayout>(3); }},
      {"epilogue", "none or swiglu", [](Args& a) { a.epilogue = static_cast<Epilogue>(-1); }},
      {"d_scales", "not be null", [](Args& a) { a.epilogue = Epilogue::swiglu; }},
      {"d", "overlap 'a'", [](Args& a) { a.d = apart(1, 4096 * 1024 - 16); }},
      {"d", "overlap 'a_scales'", [](Args& a) { a.a_scales = apart(6, 4096 * 512 * 2 - 4); }},
      {"d", "overlap 'b'", [](Args& a) { a.d = apart(3, 4 * 512 * 1024 - 16); }},
      {"d", "overlap 'b_scales'", [](Args& a) { a.d = apart(4, 4 * 4 * 8 * 4 - 16); }},
      {"d", "overlap 'm_indices'", [](Args& a) { a.d = apart(5, 4096 * 4 - 16); }},
      {"status", "overlap 'a_scales'", [](Args& a) { a.status = apart<std::uint32_t>(2, 4096 * 8 * 4 - 4); }},
      {"d_scales", "overlap 'd'",
       [](Args& a) {
         a.epilogue = Epilogue::swiglu;
         a.d_scales = apart(6, 4096 * 256 - 4);
       }},
      {"d_scales", "null unless epilogue is swiglu", [](Args& a) { a.d_scales = apart(7); }},
      {"a_scale_group_stride", "must be 0, since", [](Args& a) { a.a_scale_group_stride = 8192; }},
      {"a_scale_group_stride", "from overlapping",
       [](Args& a) {
         a.layout = GroupLayout::masked;
         a.a_scale_layout = ScaleLayout::mn_major;
         a.a_scale_group_stride = 1024;
       }},
      {"n", "256 for SwiGLU",
       [](Args& a) { a = {.m = 1, .n = 384, .k = 16, .groups = 1, .epilogue = Epilogue::swiglu}; }},
      {"m", "of the 3 groups",
       [](Args& a) { a = {.m = 4, .n = 8, .k = 16, .groups = 3, .layout = GroupLayout::masked}; }},
      {"d_row_stride", "a multiple of 8", [](Args& a) { a.d_row_stride = 516; }},
  };
  for (const Case& each : cases) {
    Args spoiled = args;
    each.spoil(spoiled);
    const Error error = error_of([&] { grouped_fp8_gemm(runtime, spoiled); });
    check_error(error, ErrorCode::invalid_argument, {std::string("'") + each.argument + "' must", each.rule});
    CHECK(error.argument() == each.argument);
  }
  CHECK(error_of([&] { grouped_fp8_gemm(runtime, args, {.max_sms = -1}); }).argument() == "max_sms");
  CHECK(driver.launches == 0);
  grouped_fp8_gemm(runtime, args);
  CHECK(driver.launches == 1);
}

TEST_CASE_METHOD(GemmFixture, "M1: a call with no rows launches nothing and needs no pointers") {
  grouped_fp8_gemm(runtime, {.m = 0, .n = 512, .k = 1024, .groups = 4});
  CHECK((driver.launches == 0 && runtime.counters().loads == 0));
  CHECK(error_of([&] { grouped_fp8_gemm(runtime, {.m = 0, .n = 5, .k = 1024, .groups = 4}); }).argument() ==
        "n");
}

TEST_CASE_METHOD(GemmFixture, "S4: a launch takes the caller's stream, ordering and share of the SMs") {
  auto* const stream = address<CUstream_st>(4);
  grouped_fp8_gemm(runtime, args,
                   {.stream = stream, .pdl = true, .max_sms = 41, .program = "many_rows_pair"});
  const FakeLaunch& launch = last_fake_launch();
  CHECK((launch.stream == stream && launch.pdl && launch.cluster == 2 && launch.blocks == 40));
  grouped_fp8_gemm(runtime, args, {.max_sms = 1, .program = "many_rows_pair"});
  CHECK((launch.stream == nullptr && !launch.pdl && launch.blocks == 2));
  grouped_fp8_gemm(runtime, args, {.max_sms = 500, .program = "many_rows_pair"});
  CHECK(launch.blocks == 132);
  CHECK(runtime.counters().loads == 1);
}

TEST_CASE_METHOD(GemmFixture,
                 "a prepared launch gives the kernel what a plain call with its pointers would") {
  using kernels::grouped_fp8_gemm::Params;
  // Up to the last member; the rest is padding.
  driver.params_bytes = offsetof(Params, a_scale_runs) + sizeof(Params::a_scale_runs);
  const auto same = [](const FakeLaunch& x, const FakeLaunch& y) {
    return x.params == y.params && x.kernel == y.kernel && x.blocks == y.blocks && x.pdl == y.pdl &&
           x.stream == y.stream;
  };
  const Launch launch{.stream = address<CUstream_st>(4),
                      .pdl = true,
                      .max_sms = 50,
                      .program = GENERATE("few_rows_n64", "many_rows_pair")};
  const PreparedGroupedFp8Gemm prepared = prepare_grouped_fp8_gemm(runtime, args, launch);
  CHECK((prepared.program() == launch.program && driver.launches == 0 && runtime.counters().loads == 1));

  // The new scales are off the alignment that lets them be fetched four at a time.
  const GroupedFp8GemmPointers other{apart(11),
                                     apart(12, 4),
                                     apart(13),
                                     apart(14, 8),
                                     apart<std::int32_t>(15),
                                     apart(16),
                                     apart<std::uint32_t>(17)};
  Args moved = args;
  std::tie(moved.a, moved.a_scales, moved.b, moved.b_scales, moved.m_indices, moved.d, moved.status) =
      std::tie(other.a, other.a_scales, other.b, other.b_scales, other.m_indices, other.d, other.status);
  grouped_fp8_gemm(runtime, moved, launch);
  const FakeLaunch with_other = last_fake_launch();
  grouped_fp8_gemm(runtime, args, launch);
  const FakeLaunch with_own = last_fake_launch();
  CHECK_FALSE(same(with_own, with_other));

  prepared.launch(launch.stream, other);
  CHECK(same(last_fake_launch(), with_other));
  const int encoded = driver.encoded_maps;
  prepared.launch(launch.stream);
  CHECK(same(last_fake_launch(), with_own));
  CHECK(driver.encoded_maps == encoded);
}

TEST_CASE_METHOD(GemmFixture, "a prepared call may leave pointers for later, and checks them then") {
  args.a = nullptr;
  const PreparedGroupedFp8Gemm prepared = prepare_grouped_fp8_gemm(runtime, args);
  check_error(error_of([&] { prepared.launch(nullptr); }), ErrorCode::invalid_argument,
              {"'a' must not be null"});
  check_error(error_of([&] { prepared.launch(nullptr, {.a = address<void>(8)}); }),
              ErrorCode::invalid_argument, {"'a' must be aligned"});
  CHECK(driver.launches == 0);
  check_error(error_of([&] { prepared.launch(nullptr, {.a = args.d}); }), ErrorCode::invalid_argument,
              {"'d' must not overlap 'a'"});
  prepared.launch(nullptr, {.a = apart(1)});
  CHECK(driver.launches == 1);

  args.m = 0;
  const PreparedGroupedFp8Gemm empty = prepare_grouped_fp8_gemm(runtime, args);
  empty.launch(nullptr);
  CHECK((empty.program().empty() && driver.launches == 1));
}

TEST_CASE_METHOD(GemmFixture, "G4: a prepared call keeps its code loaded after the runtime has gone") {
  {
    const PreparedGroupedFp8Gemm prepared = prepare_grouped_fp8_gemm(runtime, args);
    { const Runtime last_owner = std::move(runtime); }
    prepared.launch(nullptr);
    CHECK((driver.launches == 1 && driver.live_modules == 1));
  }
  CHECK(driver.live_modules == 0);
}

TEST_CASE_METHOD(GemmFixture, "R5: the workload's shapes take the same program with a hint and without") {
  const Registry& registry = engine_of(runtime).registry();
  std::set<std::string> kernels;
  for (const Shape& shape :
       parse_shapes(bench::bench_sources().at("tools/bench/workloads/grouped_fp8_gemm.json"), "workload",
                    registry, "")) {
    INFO(shape.name);
    Args call = with_pointers(bench::arguments_of(bench::gemm_shape_of(shape)));
    const std::string hinted = kernel_for(call);
    call.valid_rows.reset();
    CHECK(kernel_for(call) == hinted);
    kernels.insert(hinted);
  }
  CHECK(kernels.size() == 4);
  CHECK(runtime.counters().fallbacks == 0);
}

TEST_CASE_METHOD(GemmFixture,
                 "R2: a shape with no hint is benchmarked with all rows live, and still with no hint") {
  const Shape shape = parse_shape_words({"m=1024", "n=4096", "k=7168", "groups=8"},
                                        engine_of(runtime).registry(), "grouped_fp8_gemm");
  const bench::GemmShape gemm = bench::gemm_shape_of(shape);
  CHECK(gemm.valid_rows == 1024);
  CHECK_FALSE(bench::arguments_of(gemm).valid_rows.has_value());
}

TEST_CASE_METHOD(GemmFixture, "R5: no built-in rule depends on a library's version") {
  for (const Operator& op : engine_of(runtime).registry().operators()) {
    for (const Rule& rule : op.rules) {
      for (const Condition& condition : rule.conditions) CHECK(condition.feature != Features::kCudaVersion);
    }
  }
}

TEST_CASE_METHOD(GemmFixture, "the host's feature indices are the manifest's") {
  using namespace ops::grouped_fp8_gemm;
  const Features& features = engine_of(runtime).registry().defined_by(kDefinition).manifest.features;
  const auto name = [&](FeatureIndex index) { return features[index].name; };
  CHECK(names_of(std::array{kM, kN, kK, kGroups, kAlignment, kScales, kLayout, kEpilogue, kValidRows,
                            kRowsPerGroup, kTiles},
                 name) == Strings{"m", "n", "k", "groups", "alignment", "scales", "layout", "epilogue",
                                  "valid_rows", "rows_per_group", "tiles"});
}

TEST_CASE_METHOD(GemmFixture, "R3: a Hopper with less shared memory is served by a program that fits") {
  driver.gpus[0].shared_bytes = 200'000;
  CHECK(kernel_for(args) == "ingot_grouped_fp8_gemm_few_rows_n64");
  CHECK(runtime.counters().fallbacks == 1);
}

TEST_CASE_METHOD(GemmFixture, "each Blackwell device launches code of its own family, for each variant") {
  const int minor = GENERATE(0, 3, 7);
  driver.gpus = {{10, minor, "Imagined GPU"}};
  CHECK(kernel_for(args) == "ingot_grouped_fp8_gemm_split_k");
  args.n = 2048;
  CHECK(kernel_for(args) == "ingot_grouped_fp8_gemm_fp32_pair");
  // The shared cache has code for sm_107a only once a test with the newer compiler has run.
  const int compiled_for = last_fake_launch().compiled_for;
  CHECK((compiled_for == 100 + minor || (minor == 7 && compiled_for == 100)));
  args.scale_format = ScaleFormat::ue8m0;
  CHECK(contains(kernel_for(args), minor == 7 ? "bs_ue8m0_n256" : "bs_ue8m0_pair"));
  args.epilogue = Epilogue::swiglu;
  args.d_scales = apart(7);
  CHECK(kernel_for(args) == "ingot_grouped_fp8_gemm_bs_ue8m0_swiglu_pair");
}

TEST_CASE_METHOD(GemmFixture, "a persistent launch has no more clusters than can run at once") {
  args.epilogue = Epilogue::swiglu;
  args.d_scales = apart(7);
  grouped_fp8_gemm(runtime, args, {.program = "swiglu_few_rows_n64"});
  CHECK((last_fake_launch().cluster == 4 && last_fake_launch().blocks == 120));
}

TEST_CASE_METHOD(GemmFixture, "a runtime can be moved, and the one left behind refuses calls") {
  Runtime moved = std::move(runtime);
  grouped_fp8_gemm(moved, args);
  CHECK(moved.counters().loads == 1);
  CHECK(error_of([&] { grouped_fp8_gemm(runtime, args); }).argument() == "runtime");
}

}  // namespace ingot::test
