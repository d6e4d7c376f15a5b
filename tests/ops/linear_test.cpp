// The host's side of the dense layer.
#include "ingot/linear.h"

#include <cmath>
#include <utility>

#include "ingot/mm_fp4.h"
#include "kernels/linear/params.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"

namespace ingot::test::linear_calls {

TEST_CASE("a dense layer refuses by name what it cannot do") {
  reset_fake_driver();
  Runtime runtime(fake_options());
  using Change = void (*)(LinearArgs&);
  const auto [change, name] = GENERATE(table<Change, std::string>({
      {[](LinearArgs& args) { args.k = 40; }, "'k'"},
      {[](LinearArgs& args) { args.k = 32784; }, "'k'"},
      {[](LinearArgs& args) { args.n = 0; }, "'n'"},
      {[](LinearArgs& args) { args.weight_type = InputType::fp16; }, "'weight'"},
      {[](LinearArgs& args) { args.weight_type = InputType::e4m3; }, "linear_workspace_bytes()"},
      {[](LinearArgs& args) {
         args.weight_type = InputType::e4m3;
         args.workspace = apart(4);
         args.workspace_bytes = linear_workspace_bytes(args);
       },
       "'weight_scales'"},
      {[](LinearArgs& args) { args.scaling = WeightScaling::tensor; }, "'scaling'"},
      {[](LinearArgs& args) {
         args.weight_type = InputType::e4m3;
         args.scaling = WeightScaling::channel;
       },
       "'n'"},
      {[](LinearArgs& args) { args.x_in_fp8 = true; }, "'x'"},
      {[](LinearArgs& args) {
         args.norm.gamma = apart(4);
         args.workspace_bytes = 1 << 20;
       },
       "'workspace'"},
      {[](LinearArgs& args) { args.weight_scales = apart<float>(4); }, "'weight_scales'"},
      {[](LinearArgs& args) { args.out_type = InputType::fp16; }, "'out'"},
      {[](LinearArgs& args) { args.norm.residual = apart(4); }, "'gamma'"},
      {[](LinearArgs& args) { args.norm.norm_out = apart(4); }, "'gamma'"},
      {[](LinearArgs& args) { args.norm.eps = NAN; }, "'eps'"},
      {[](LinearArgs& args) { args.norm.weight_bias = INFINITY; }, "'weight_bias'"},
      // Every block reads all of these, so nothing can be written in place.
      {[](LinearArgs& args) { args.out = apart(1); }, "'out'"},
      {[](LinearArgs& args) {
         args.norm.gamma = apart(4);
         args.norm.norm_out = apart(6);
         args.norm.residual = args.norm.residual_out = apart(5);
       },
       "'residual_out'"},
  }));
  LinearArgs args{.m = 3, .n = 70, .k = 256, .x = apart(1), .weight = apart(2), .out = apart(3)};
  linear(runtime, args);
  change(args);
  check_error(error_of([&] { linear(runtime, args); }), ErrorCode::invalid_argument, {name});
}

TEST_CASE("a packed dense layer refuses a matrix whose fields do not fit together") {
  reset_fake_driver();
  Runtime runtime(fake_options());
  using Change = void (*)(PackedMatrix&);
  const auto [change, name] = GENERATE(table<Change, std::string>({
      {[](PackedMatrix& matrix) { matrix.n = 48; }, "'n'"},
      {[](PackedMatrix& matrix) { matrix.group_size = 32; }, "'group_size'"},
      {[](PackedMatrix& matrix) { matrix.weights = WeightFormat::int4; }, "'group_size'"},
      {[](PackedMatrix& matrix) { matrix.weights = WeightFormat::mxfp4; }, "'data_bytes'"},
      {[](PackedMatrix& matrix) { matrix.biased = true; }, "'data_bytes'"},
      {[](PackedMatrix& matrix) { matrix.several_factors = true; }, "'data_bytes'"},
      {[](PackedMatrix& matrix) { matrix.data = apart(2); }, "overlap"},
  }));
  PackedLinearArgs args{.m = 3,
                        .x = apart(1),
                        .out = apart(2),
                        .packed = {.weights = WeightFormat::nvfp4, .n = 64, .k = 256, .data = apart(3)}};
  args.packed.data_bytes = packed_matrix_bytes(args.packed);
  packed_linear(runtime, args);
  change(args.packed);
  check_error(error_of([&] { packed_linear(runtime, args); }), ErrorCode::invalid_argument, {name});
}

TEST_CASE("FP4 with one factor and no bias launches what mm_fp4 does, after any norm") {
  const auto [m, weights, format] = GENERATE(table<std::int64_t, WeightFormat, Fp4Format>(
      {{3, WeightFormat::nvfp4, Fp4Format::nvfp4}, {300, WeightFormat::mxfp4, Fp4Format::mxfp4}}));
  Strings launched;
  reset_fake_driver().on_launch = [&](const FakeLaunch& launch) { launched.emplace_back(launch.kernel); };
  const auto take_launched_names = [&] { return std::exchange(launched, {}); };
  Runtime runtime(fake_options());
  constexpr Fp4ScaleLayout kLayout = Fp4ScaleLayout::tiles_128x4;
  mm_fp4(runtime, {.m = m,
                   .n = 2048,
                   .k = 4096,
                   .a = {apart(1)},
                   .b = {apart(3), apart(4), kLayout, fp4_scale_bytes(format, kLayout, 2048, 4096)},
                   .d = apart(2),
                   .format = format,
                   .activations = Activations::bf16,
                   .workspace = apart(5),
                   .workspace_bytes = 64 << 20});
  Strings wanted = take_launched_names();
  REQUIRE(wanted.size() == (m == 3 ? 1 : 2));

  PackedLinearArgs args{.m = m,
                        .x = apart(1),
                        .out = apart(2),
                        .packed = {.weights = weights, .n = 2048, .k = 4096, .data = apart(3)},
                        .workspace = apart(5)};
  args.packed.data_bytes = packed_matrix_bytes(args.packed);
  args.workspace_bytes = packed_linear_workspace_bytes(runtime, args);
  packed_linear(runtime, args);
  CHECK(take_launched_names() == wanted);

  args.norm.gamma = apart(4);
  args.workspace_bytes = packed_linear_workspace_bytes(runtime, args) - 1;
  check_error(error_of([&] { packed_linear(runtime, args); }), ErrorCode::invalid_argument,
              {"packed_linear_workspace_bytes()"});
  ++args.workspace_bytes;
  packed_linear(runtime, args);
  wanted.insert(wanted.begin(), "ingot_linear_prologue_bf16");
  CHECK(take_launched_names() == wanted);

  args.out_row_stride = 2050;
  check_error(error_of([&] { packed_linear(runtime, args); }), ErrorCode::invalid_argument,
              {"'out'", "16 bytes"});
  args.out_row_stride = 0;
  args.m = 1 << 24;
  check_error(error_of([&] { packed_linear(runtime, args); }), ErrorCode::invalid_argument, {"'x'", "2^35"});
  const LinearPackArgs pack{
      .packed = args.packed,
      .matrix = {.codes = apart(1), .scales = apart(2), .factors = apart<float>(4), .factor_count = 2}};
  check_error(error_of([&] { linear_pack(runtime, pack); }), ErrorCode::invalid_argument,
              {"'several_factors'"});
  CHECK(take_launched_names().empty());
}

TEST_CASE("a dense layer's tiles and splits follow the table's costs") {
  using Plan = std::array<std::int64_t, 3>;  // a tile's rows and columns, and the splits
  const Scratch scratch;
  const auto plan = [&](std::string_view costs, bool invariant = false) {
    FakeDriver& driver = reset_fake_driver();
    driver.params_of = "tiles";
    driver.params_bytes = sizeof(kernels::linear::TilesParams);
    RuntimeOptions options = fake_options();
    options.route_files = {scratch.write(
        "table.json",
        fmt::format(
            R"({{"schema": 1, "op": "linear", "rules": [], "cost_rules": [{{"id": "ours", "costs": {{{}}}}}]}})",
            costs))};
    Runtime runtime(options);
    linear(runtime, {.m = 61,
                     .n = 100,
                     .k = 1968,
                     .x = apart(1),
                     .weight = apart(2),
                     .out = apart(3),
                     .batch_invariant = invariant});
    const auto params = last_fake_launch().params_as<kernels::linear::TilesParams>();
    return Plan{params.tile_rows, params.tile_columns, last_fake_launch().cluster};
  };
  CHECK(plan(R"("slab": 1, "multiply": 0, "load": 1000, "store": 0, "split": 0)") == Plan{64, 128, 8});
  CHECK(plan(R"("load": 0, "store": 1000, "split": 100000)") == Plan{16, 64, 1});
  CHECK(plan(R"("split": 0)", true)[2] == 1);
}

TEST_CASE("a dense layer of no rows loads nothing") {
  reset_fake_driver();
  Runtime runtime(fake_options());
  linear(runtime, {.n = 70, .k = 256});
  CHECK(runtime.loaded_programs().empty());
}

}  // namespace ingot::test::linear_calls
