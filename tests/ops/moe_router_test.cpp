// The router's host side, through the public API and over the fake driver.
#include "ingot/moe.h"
#include "kernels/moe_routing/params.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"

namespace ingot::test::moe_router {
namespace {

struct RouterFixture {
  FakeDriver& driver = reset_fake_driver();
  Runtime runtime{fake_options()};
  MoeRouter router{
      .scoring = Scoring::sigmoid, .logits = apart(2), .score_bias = apart(3), .groups = 8, .top_groups = 4};
  MoeRouteArgs route{5, 256, 8, router, apart(10), apart<float>(11)};
  MoeLayerArgs layer{.tokens = 5,
                     .hidden = 4096,
                     .intermediate = 256,
                     .experts = 256,
                     .top_k = 8,
                     .x = apart(1),
                     .gate_up = apart(4),
                     .gate_up_scales = apart(5),
                     .down = apart(6),
                     .down_scales = apart(7),
                     .out = apart(8),
                     .workspace = apart(9),
                     .workspace_bytes = std::int64_t{1} << 40,
                     .router = router};
};

}  // namespace

TEST_CASE_METHOD(RouterFixture, "a bad router is refused by name, alone and in a layer") {
  struct Case {
    const char* argument;
    const char* rule;
    void (*spoil)(MoeRouter&);
  };
  const std::vector<Case> cases = {
      {"logits", "not be null", [](MoeRouter& r) { r.logits = nullptr; }},
      {"logits", "aligned to 2", [](MoeRouter& r) { r.logits = address<void>(1); }},
      {"logit_row_stride", "at least 256", [](MoeRouter& r) { r.logit_row_stride = 255; }},
      {"logit_type", "bf16, fp16 or fp32", [](MoeRouter& r) { r.logit_type = InputType::e4m3; }},
      {"groups", "divide the 256 experts", [](MoeRouter& r) { r.groups = 7; }},
      {"groups", "at most 32", [](MoeRouter& r) { r.groups = 64; }},
      {"top_groups", "at least 1", [](MoeRouter& r) { r.top_groups = 0; }},
      {"top_groups", "at most 8", [](MoeRouter& r) { r.top_groups = 9; }},
      {"scaling_factor", "finite", [](MoeRouter& r) { r.scaling_factor = NAN; }}};
  for (const Case& each : cases) {
    INFO(each.argument << " " << each.rule);
    route.router = router;
    each.spoil(route.router);
    layer.router = route.router;
    check_error(error_of([&] { moe_route(runtime, route); }), ErrorCode::invalid_argument,
                {each.argument, each.rule});
    check_error(error_of([&] { moe_layer(runtime, layer); }), ErrorCode::invalid_argument,
                {each.argument, each.rule});
  }
  CHECK(driver.launches == 0);
}

TEST_CASE_METHOD(RouterFixture, "a router cannot choose more experts than it may, nor among too many") {
  route.experts = 16;
  route.router.top_groups = 3;
  check_error(error_of([&] { moe_route(runtime, route); }), ErrorCode::invalid_argument,
              {"top_k", "the 6 experts"});
  layer.expert_map = apart<std::int32_t>(10);
  layer.global_experts = 2048;
  check_error(error_of([&] { moe_layer(runtime, layer); }), ErrorCode::invalid_argument,
              {"logits", "at most 1024"});
}

TEST_CASE_METHOD(RouterFixture, "a layer takes logits or ids, and never both") {
  layer.topk_ids = apart(10);
  layer.topk_weights = apart<float>(11);
  CHECK(error_of([&] { moe_layer(runtime, layer); }).argument() == "topk_ids");
  layer.router.scoring = Scoring::none;
  CHECK(error_of([&] { moe_layer(runtime, layer); }).argument() == "logits");
  CHECK(driver.launches == 0);
}

TEST_CASE_METHOD(RouterFixture, "the router takes a launch of its own only for many tokens") {
  const auto [tokens, launches] = GENERATE(std::pair{0, 0}, std::pair{1, 2}, std::pair{9, 5});
  layer.tokens = tokens;
  moe_layer(runtime, layer);
  CHECK(driver.launches == launches);
  CHECK((driver.synchronisations == 0 && driver.allocations_of_calls() == 0));
}

}  // namespace ingot::test::moe_router
