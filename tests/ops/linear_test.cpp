// The host's side of the dense layer.
#include "ingot/linear.h"

#include <cmath>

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
      {[](LinearArgs& args) { args.weight_type = InputType::e4m3; }, "'weight_scales'"},
      {[](LinearArgs& args) { args.weight_scales = apart<float>(4); }, "'weight_scales'"},
      {[](LinearArgs& args) { args.out_type = InputType::fp16; }, "'out'"},
      {[](LinearArgs& args) { args.residual = apart(4); }, "'gamma'"},
      {[](LinearArgs& args) { args.norm_out = apart(4); }, "'gamma'"},
      {[](LinearArgs& args) { args.eps = NAN; }, "'eps'"},
      {[](LinearArgs& args) { args.weight_bias = INFINITY; }, "'weight_bias'"},
      // Every block reads all of these, so nothing can be written in place.
      {[](LinearArgs& args) { args.out = apart(1); }, "'out'"},
      {[](LinearArgs& args) {
         args.gamma = apart(4);
         args.residual = args.residual_out = apart(5);
       },
       "'residual_out'"},
  }));
  LinearArgs args{.m = 3, .n = 70, .k = 256, .x = apart(1), .weight = apart(2), .out = apart(3)};
  linear(runtime, args);
  change(args);
  check_error(error_of([&] { linear(runtime, args); }), ErrorCode::invalid_argument, {name});
}

TEST_CASE("a dense layer of no rows loads nothing") {
  reset_fake_driver();
  Runtime runtime(fake_options());
  linear(runtime, {.n = 70, .k = 256});
  CHECK(runtime.loaded_programs().empty());
}

}  // namespace ingot::test::linear_calls
