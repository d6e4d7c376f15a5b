// moe_layer as an operator: what explain, prewarm and the recording say of a call is what the call does.
#include <random>
#include <set>
#include <utility>

#include "ingot/moe.h"
#include "runtime/inspect/prewarm_report.h"
#include "runtime/inspect/shape_file.h"
#include "runtime/ops/moe/layer_route.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"

namespace ingot::test::moe_routes {
namespace {

struct LayerRouteFixture {
  LayerRouteFixture() { layer.workspace_bytes = std::int64_t{1} << 40; }

  FakeDriver& driver = reset_fake_driver();
  Scratch scratch;
  RuntimeOptions options = fake_options();
  MoeLayerArgs layer{32,       4096,     256,      512,      10,       apart(1), apart(2), apart<float>(3),
                     apart(4), apart(5), apart(6), apart(7), apart(8), apart(9)};
};

std::set<std::string> loaded_by(const Runtime& runtime) {
  std::set<std::string> names;
  for (const LoadedProgram& loaded : runtime.loaded_programs())
    names.insert(loaded.op + "/" + loaded.program);
  return names;
}

std::set<std::string> planned_for(Runtime& runtime, const PrewarmRequest& request) {
  std::set<std::string> names;
  for (const PrewarmJob& job : plan_prewarm(engine_of(runtime), request).jobs)
    names.insert(job.program->name());
  return names;
}

}  // namespace

TEST_CASE_METHOD(LayerRouteFixture, "moe_layer's feature indices are the manifest's") {
  using namespace ops::moe_layer;
  Runtime runtime(options);
  const Features& features = engine_of(runtime).registry().defined_by(kDefinition).manifest.features;
  CHECK(names_of(std::array{kTokens, kExperts, kTopK, kHidden, kIntermediate, kWeights, kActivation, kScales,
                            kAlignment, kBatchInvariant, kRouter, kType, kSharedIntermediate, kPacked,
                            kQuantized, kValidRows, kRowsPerExpert, kSlots, kInputBytes},
                 [&](FeatureIndex index) { return features[index].name; }) ==
        features.names(Features::Scope::call));
}

TEST_CASE_METHOD(LayerRouteFixture, "a layer's recorded shape explains the very calls that its steps made") {
  std::mt19937 random(GENERATE(range(0U, 12U)));
  const auto one_of = [&](std::initializer_list<std::int64_t> values) {
    return values.begin()[random() % values.size()];
  };
  layer.tokens = one_of({1, 7, 300, 8192});
  layer.experts = one_of({8, 512});
  layer.intermediate = one_of({128, 768});
  layer.alignment = one_of({0, 32, 128});
  layer.scale_format = static_cast<ScaleFormat>(one_of({0, 1}));
  layer.batch_invariant = one_of({0, 1}) != 0;
  if (one_of({0, 0, 1}) != 0) layer.valid_rows = layer.tokens;
  layer.global_experts = one_of({0, 4}) * layer.experts;
  if (layer.global_experts != 0) layer.expert_map = apart<std::int32_t>(10);
  const bool routed = layer.global_experts <= 1024 && one_of({0, 1}) != 0;
  if (routed) {
    layer.router = {.scoring = Scoring::softmax, .logits = std::exchange(layer.topk_ids, nullptr)};
    layer.topk_weights = nullptr;
    layer.top_k = 8;
  }
  const std::size_t kernels = layer.tokens == 1 && !layer.batch_invariant ? 2 : routed ? 5 : 4;
  options.record_shapes = scratch / "shapes.jsonl";
  Runtime runtime(options);
  moe_layer(runtime, layer);

  const std::vector<Shape> recorded = read_shapes(options.record_shapes, engine_of(runtime).registry(), "");
  // The two launches of the decode kernel have one shape.
  REQUIRE(recorded.size() == (kernels == 2 ? 1 : kernels) + 1);
  const Report steps = Report::parse(runtime.explain_route("moe_layer", recorded[0].name, "sm_90"))["steps"];
  REQUIRE(steps.size() == kernels);
  std::set<std::string> explained;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const std::string op = steps[i]["op"];
    const Shape& called = recorded[std::min(i + 1, recorded.size() - 1)];
    CHECK(op == called.op->manifest.op);
    CHECK(steps[i]["features"] == Report::parse(runtime.explain_route(op, called.name, "sm_90"))["features"]);
    explained.insert(op + "/" + steps[i]["program"].get<std::string>());
  }
  CHECK(explained == loaded_by(runtime));
}

TEST_CASE_METHOD(LayerRouteFixture, "a block of packed experts runs the steps that its shape explains") {
  const auto [tokens, weights, quantize, program] = GENERATE(table<int, WeightFormat, bool, std::string>({
      {2, WeightFormat::mxfp4, false, "packed_decode"},
      {5, WeightFormat::fp8_channel, true, "packed_few_rows"},
      {4096, WeightFormat::fp8_channel, false, "packed_many_rows"},
      {4096, WeightFormat::fp8_channel, true, "packed_many_fp8_rows"},
  }));
  MoeBlockArgs block{.tokens = tokens,
                     .top_k = 8,
                     .x = layer.x,
                     .topk_ids = layer.topk_ids,
                     .topk_weights = layer.topk_weights,
                     .out = layer.out,
                     .routed = {.weights = weights,
                                .experts = 128,
                                .hidden = 4096,
                                .intermediate = 256,
                                .data = apart<std::byte>(10)},
                     .quantize_activations = quantize,
                     .workspace = layer.workspace};
  block.routed.expert_bytes = packed_expert_bytes(block.routed);
  block.workspace_bytes = moe_block_workspace_bytes(block);
  options.record_shapes = scratch / "shapes.jsonl";
  Runtime runtime(options);
  moe_block(runtime, block);

  const Shape shape = read_shapes(options.record_shapes, engine_of(runtime).registry(), "").at(0);
  const Report explained = Report::parse(runtime.explain_route("moe_layer", shape.name, "sm_90"));
  CHECK(explained["program"] == program);
  std::set<std::string> of_steps;
  for (const Report& step : explained["steps"])
    of_steps.insert(step["op"].get<std::string>() + "/" + step["program"].get<std::string>());
  CHECK(of_steps == loaded_by(runtime));
  CHECK(runtime.counters().fallbacks == 0);

  block.x_in_fp8 = true;
  check_error(error_of([&] { moe_block(runtime, block); }), ErrorCode::invalid_argument, {"'x_scales'"});
  block.x_scales = apart<std::byte>(11);
  moe_block(runtime, block);
  of_steps.insert("moe_experts/widen");
  CHECK(of_steps == loaded_by(runtime));
  CHECK(
      planned_for(runtime, {.arch = "sm_90", .shapes = options.record_shapes}).contains("moe_experts/widen"));
  block.x = block.out;
  check_error(error_of([&] { moe_block(runtime, block); }), ErrorCode::invalid_argument, {"'out'", "'x'"});

  block.routed.weights = WeightFormat::bf16;
  block.routed.expert_bytes = packed_expert_bytes(block.routed);
  block.quantize_activations = true;
  check_error(error_of([&] { moe_block(runtime, block); }), ErrorCode::invalid_argument,
              {"'quantize_activations' needs weights of fp8_block or fp8_channel"});
}

TEST_CASE_METHOD(LayerRouteFixture, "a layer's shapes prewarm the programs of its steps, and no others") {
  const std::int64_t most_tokens = GENERATE(1, 4096);
  const auto line = [](std::int64_t tokens) {
    return fmt::format(
        R"({{"op": "moe_layer", "tokens": {}, "experts": 512, "top_k": 10, "hidden": 4096, "intermediate": 256}})",
        tokens);
  };
  scratch.write("shapes.jsonl", line(1) + "\n" + line(most_tokens));
  Runtime runtime(options);
  for (layer.tokens = 1; layer.tokens <= most_tokens; ++layer.tokens) moe_layer(runtime, layer);
  CHECK(planned_for(runtime, {.arch = "sm_90", .shapes = scratch / "shapes.jsonl"}) == loaded_by(runtime));
}

TEST_CASE_METHOD(LayerRouteFixture, "naming moe_layer preloads and prewarms the operators of its steps") {
  Runtime whole(options);
  whole.preload(0, "moe_layer");
  Runtime parts(options);
  parts.preload(0, "moe_routing");
  parts.preload(0, "grouped_fp8_gemm");
  parts.preload(0, "moe_experts");
  parts.preload(0, "moe_decode");
  CHECK(loaded_by(whole) == loaded_by(parts));
  CHECK(planned_for(whole, {.arch = "sm_90", .op = "moe_layer"}) == loaded_by(parts));
}

TEST_CASE_METHOD(LayerRouteFixture,
                 "the GEMM's table steers a layer's steps, also when its design is pinned") {
  scratch.write("table.json", R"({"schema": 1, "op": "grouped_fp8_gemm", "rules": [
      {"id": "mine", "use": ["many_rows_pair", "swiglu_many_rows"], "variants": true}]})");
  options.route_files = {scratch / "table.json"};
  Runtime runtime(options);
  moe_layer(runtime, layer, {.program = GENERATE("", "grouped_fp8")});
  CHECK(loaded_by(runtime) == std::set<std::string>{"moe_routing/dispatch_256", "moe_routing/combine",
                                                    "grouped_fp8_gemm/swiglu_many_rows",
                                                    "grouped_fp8_gemm/many_rows_pair"});
  check_error(error_of([&] { moe_layer(runtime, layer, {.program = "many_rows"}); }),
              ErrorCode::invalid_argument, {"unknown program 'many_rows'"});
}

TEST_CASE_METHOD(LayerRouteFixture, "a layer that no program can run is answered with the cause") {
  const auto [change, cause] = GENERATE(table<std::string, std::string>({
      {R"({"weights": "mxfp4", "packed": "off"})", "needs weights in [fp8_block], but it is mxfp4"},
      {R"({"intermediate": 192, "packed": "off"})", "needs intermediate a multiple of 128, but it is 192"},
      {R"({"weights": "int4", "hidden": 2064})", "needs hidden a multiple of 32, but it is 2064"},
  }));
  const Report served = {{"op", "moe_layer"}, {"tokens", 8},    {"experts", 128},
                         {"top_k", 8},        {"hidden", 2048}, {"intermediate", 768}};
  Report unserved = served;
  unserved.update(Report::parse(change));
  scratch.write("shapes.json", Report::array({served, unserved}).dump());
  Runtime runtime(options);
  const PrewarmPlan plan =
      plan_prewarm(engine_of(runtime), {.arch = "sm_90", .shapes = scratch / "shapes.json"});
  CHECK(plan.jobs.size() == 4);
  REQUIRE(plan.unrouted.size() == 1);
  CHECK(plan.unrouted[0].ends_with(cause));
  const Shape shape = read_shapes(scratch / "shapes.json", engine_of(runtime).registry(), "").back();
  check_error(error_of([&] { (void)runtime.explain_route("moe_layer", shape.name, "sm_90"); }),
              ErrorCode::no_route, {cause});
}

}  // namespace ingot::test::moe_routes
