// The dense layer against its definition, worked out on the host.
#include <cmath>
#include <random>

#include "tests/gpu/testbed.h"
#include "tools/bench/linear/problem.h"

namespace ingot::test::linear {
namespace {

using bench::Floats, bench::linear::Problem, bench::linear::Recipe;

void run(Testbed& testbed, Problem& problem, std::string_view program, int max_sms = 0) {
  Launch launch = testbed.gpu.launch();
  launch.program = program;
  launch.max_sms = max_sms;
  problem.load();
  problem.run(launch);
}

void check(Testbed& testbed, const Recipe& recipe, std::string_view program, int max_sms = 0) {
  INFO(program << " on " << recipe.sizes.m << " x " << recipe.sizes.n << " x " << recipe.sizes.k);
  Problem problem(testbed.gpu, testbed.runtime, recipe);
  run(testbed, problem, program, max_sms);
  CHECK(problem.wrong_values(program) == 0);
}

Strings programs_of(Testbed& testbed) {
  Strings ids;
  for (const Program& program : engine_of(testbed.runtime).registry().named("linear").manifest.programs) {
    const bool hopper = testbed.gpu.environment().architecture == Architecture::sm_90;
    if (!program.helper && (hopper || program.id != "tall_tiles_fp8")) ids.push_back(program.id);
  }
  return ids;
}

// With the types that the program takes.
Recipe recipe_for(std::string_view program, std::int64_t m, std::int64_t n, std::int64_t k) {
  const InputType type = bench::type_named(program);
  Recipe recipe{.sizes = {.m = m, .n = n, .k = k, .type = type, .out_type = type}};
  recipe.sizes.weight_type = program.ends_with("fp8") ? InputType::e4m3 : type;
  recipe.several_factors = !program.starts_with("fp4");
  if (program.starts_with("few_rows_packed") || !recipe.several_factors) recipe.packed = WeightFormat::nvfp4;
  return recipe;
}

bool same_bits(const Floats& first, const Floats& second) {
  return bench::as_bytes(first) == bench::as_bytes(second);
}

TEST_CASE("a dense layer follows its definition for any sizes, types, options and SMs", "[races][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  std::mt19937 random(22);
  const auto draw = [&](unsigned most) { return 1 + static_cast<std::int64_t>(random() % most); };
  for (const std::string& program : programs_of(*testbed)) {
    const bool few = program.starts_with("few_rows");
    const bool fp4 = program.starts_with("fp4");
    const bool any_format =
        program.starts_with("few_rows_packed") || (!few && !fp4 && !program.ends_with("fp8"));
    for (unsigned turn = 0; turn < (any_format ? 9 : sized(8U, 4U)); ++turn) {
      Recipe recipe = recipe_for(program, draw(few ? 20 : 32U << turn % 4), draw(sized(700U, 300U)),
                                 16 * draw(sized(150U, 50U)));
      LinearArgs& sizes = recipe.sizes;
      if (any_format && turn % 9 < 7) recipe.packed = static_cast<WeightFormat>(turn % 9);
      if (fp4 && draw(2) == 1) recipe.packed = WeightFormat::mxfp4;
      if (fp4 && draw(2) == 1) sizes.m = draw(8);
      if (recipe.packed) {
        sizes.n = (sizes.n + 31) / 32 * 32;
        sizes.k = (sizes.k + 31) / 32 * 32;
      }
      if (program == "grouped_fp8" || fp4) {
        sizes.n = (sizes.n + 7) / 8 * 8;
        recipe.out_gap = 8;
      } else {
        if (!recipe.packed && draw(3) == 1) sizes.out_type = InputType::fp32;
        recipe.biased = draw(2) == 1;
        if (sizes.weight_type == InputType::e4m3) sizes.scaling = static_cast<WeightScaling>(turn % 3);
        if (sizes.scaling == WeightScaling::channel) sizes.n = (sizes.n + 15) / 16 * 16;
        recipe.out_gap = draw(2);
      }
      sizes.norm = {.eps = turn % 5 == 2 ? 0.5F : 1e-6F, .weight_bias = static_cast<float>(draw(2) - 1)};
      sizes.constant_weights = draw(2) == 1;
      sizes.x_in_fp8 = sizes.weight_type == InputType::e4m3 && turn % 4 == 3;
      recipe.normalises = turn % 4 == 1 || turn % 4 == 2;
      recipe.adds = turn % 4 == 2;
      INFO("turn " << turn);
      check(*testbed, recipe, program, std::array{0, 0, 1, 5}.at(random() % 4));
    }
  }
  CHECK(complaint_of(engine_of(testbed->runtime)).empty());
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("a dense layer takes its longest rows, and more work than a round or its stages hold") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const char* program :
       {"few_rows_fp8", "few_rows_bf16", "few_rows_packed_bf16", "tiles_fp8", "tiles_bf16", "fp4_bf16"}) {
    for (const auto& [m, n, k] : {std::array<std::int64_t, 3>{5, 64, 32768}, {2, 1120, 32}}) {
      Recipe recipe = recipe_for(program, m, n, k);
      recipe.normalises = recipe.adds = recipe.sizes.constant_weights = true;
      check(*testbed, recipe, program, 1);
    }
  }
}

TEST_CASE("the benchmark's dense layer, whose rows repeat, is judged right only once it has run") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const char* program : {"tiles_fp8", "few_rows_packed_bf16", "fp4_bf16"}) {
    Recipe recipe = recipe_for(program, 16, 288, 256);
    recipe.periodic = true;
    Problem problem(testbed->gpu, testbed->runtime, recipe);
    problem.load();
    CHECK(problem.wrong_values(program) == std::size_t{16} * 288);
    run(*testbed, problem, program);
    CHECK(problem.wrong_values(program) == 0);
  }
}

TEST_CASE("a dense layer adds up K from any number of blocks, in tiles of every shape", "[races]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // One tile that just covers the output, and all SMs: each further split of 31 slabs saves one.
  const Scratch scratch;
  RuntimeOptions options = shared_cache_options();
  options.route_files = {
      scratch.write("table.json", R"({"schema": 1, "op": "linear", "rules": [], "cost_rules": [
      {"id": "splits", "costs": {"slab": 1, "multiply": 0, "load": 1000, "store": 0, "split": 0}}]})")};
  Runtime splitting(options);
  for (const char* program : {"tiles_bf16", testbed->is_hopper() ? "tall_tiles_fp8" : "tiles_fp8"}) {
    for (const int sms : {1, 2, 3, 4, 5, 6, 7, 8}) {  // five and seven leave one idle
      INFO(program << " on " << sms << " SMs");
      const std::int64_t k = contains(program, "fp8") ? 31 * 128 - 16 : 31 * 64 - 16;
      Problem problem(testbed->gpu, splitting,
                      recipe_for(program, (16 << sms % 4) - 3, sms > 4 ? 100 : 60, k));
      run(*testbed, problem, program, sms);
      CHECK(problem.wrong_values(program) == 0);
    }
  }
}

TEST_CASE("a dense layer's result does not depend on whether its norm is kept, nor if asked on the batch") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const char* program : {"tiles_fp8", "tiles_fp16", "fp4_bf16"}) {
    const std::size_t n = contains(program, "fp4") ? 160 : 130;
    Recipe recipe = recipe_for(program, 70, static_cast<std::int64_t>(n), 1024);
    recipe.normalises = recipe.sizes.batch_invariant = true;
    Problem problem(testbed->gpu, testbed->runtime, recipe);
    run(*testbed, problem, "");
    CHECK(problem.wrong_values(program) == 0);
    Floats all = problem.out();
    problem.args.norm.norm_out = nullptr;
    for (const std::size_t m : {70U, 40U, 1U}) {
      problem.args.m = static_cast<std::int64_t>(m);
      run(*testbed, problem, "");
      Floats some = problem.out();
      some.resize(m * n);
      all.resize(m * n);
      CHECK(same_bits(some, all));
    }
  }
}

TEST_CASE("a row that a dense layer cannot normalise is NaN and is counted, and spoils no other") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const std::string& program : programs_of(*testbed)) {
    if (program.ends_with("fp16")) continue;  // it lacks the third value
    INFO(program);
    Recipe recipe = recipe_for(program, 3, 64, 544);
    recipe.normalises = recipe.adds = true;
    Problem problem(testbed->gpu, testbed->runtime, recipe);
    run(*testbed, problem, program);
    const Floats clean = problem.out();
    // The last is finite, but its square is not.
    for (const float bad : {NAN, INFINITY, 0x1p100F}) {
      problem.x[544 + Problem::kInputGap + 520] = bad;
      run(*testbed, problem, program);
      const Floats found = problem.out();
      for (std::size_t i = 0; i < found.size(); ++i)
        CHECK((i / 64 == 1 ? std::isnan(found[i]) : found[i] == clean[i]));
      CHECK(contains(complaint_of(engine_of(testbed->runtime)), "NaN or infinite"));
    }
  }
}

}  // namespace
}  // namespace ingot::test::linear
