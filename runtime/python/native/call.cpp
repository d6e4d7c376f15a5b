#include "runtime/python/native/call.h"

#include "runtime/ops/activation.h"

namespace ingot::python {

void bind_built_in_calls(nb::module_& module) {
  nb::class_<PreparedBuiltIn>(module, "PreparedCall")
      .def_prop_ro("program", [](const PreparedBuiltIn& self) { return python_text(self.program); })
      .def_ro("workspace_bytes", &PreparedBuiltIn::workspace_bytes)
      .def("launch", &PreparedBuiltIn::launch);
  nb::class_<BuiltIn>(module, "Call")
      .def("run",
           [](const BuiltIn& self, nb::handle target, nb::handle arguments) { self.run(target, arguments); })
      .def("prepare", [](const BuiltIn& self, nb::handle target, nb::handle arguments) {
        if (self.prepare == nullptr) throw nb::type_error("this call has no prepared form");
        return self.prepare(target, arguments);
      });
  nb::dict calls;
  bind_calls(calls);
  module.attr("calls") = calls;

  // FP32 scales take the more room.
  define_taking_none<6>(
      module, "moe_workspace_bytes",
      [](nb::handle tokens, nb::handle hidden, nb::handle intermediate, nb::handle experts, nb::handle top_k,
         nb::handle alignment) {
        return moe_layer_workspace_bytes({.tokens = integer_of("tokens", tokens),
                                          .hidden = integer_of("hidden", hidden),
                                          .intermediate = integer_of("intermediate", intermediate),
                                          .experts = integer_of("experts", experts),
                                          .top_k = integer_of("top_k", top_k),
                                          .alignment = integer_of("alignment", alignment)});
      });
  define_taking_none<6>(
      module, "packed_expert_bytes",
      [](nb::handle weights, nb::handle hidden, nb::handle intermediate, nb::handle group_size, bool no_gate,
         bool biased) {
        return packed_expert_bytes({.weights = static_cast<WeightFormat>(integer_of("weights", weights)),
                                    .experts = 1,
                                    .hidden = integer_of("hidden", hidden),
                                    .intermediate = integer_of("intermediate", intermediate),
                                    .group_size = integer_of("group_size", group_size),
                                    .no_gate = no_gate,
                                    .biased = biased});
      });
  module.def("packed_matrix_bytes", [](int weights, std::int64_t n, std::int64_t k, std::int64_t group_size,
                                       bool biased, bool several_factors) {
    return packed_matrix_bytes({.weights = static_cast<WeightFormat>(weights),
                                .n = n,
                                .k = k,
                                .group_size = group_size,
                                .biased = biased,
                                .several_factors = several_factors});
  });
  define_taking_none<6>(module, "moe_block_workspace_bytes",
                        [](nb::handle tokens, nb::handle hidden, nb::handle intermediate, nb::handle experts,
                           nb::handle top_k, nb::handle shared) {
                          return moe_block_workspace_bytes(
                              {.tokens = integer_of("tokens", tokens),
                               .top_k = integer_of("top_k", top_k),
                               .routed = {.experts = integer_of("experts", experts),
                                          .hidden = integer_of("hidden", hidden),
                                          .intermediate = integer_of("intermediate", intermediate)},
                               .shared = {.experts = 1, .intermediate = integer_of("shared", shared)}});
                        });
  module.def("check_activation", [](int activation, float limit, float alpha) {
    ops::check_activation({static_cast<Activation>(activation), limit, alpha});
  });
  define_taking_none<5>(
      module, "moe_dispatch_rows",
      [](nb::handle tokens, nb::handle experts, nb::handle top_k, bool indptr, nb::handle alignment) {
        return moe_dispatch_rows({.tokens = integer_of("tokens", tokens),
                                  .experts = integer_of("experts", experts),
                                  .top_k = integer_of("top_k", top_k),
                                  .layout = indptr ? GroupLayout::indptr : GroupLayout::contiguous,
                                  .alignment = integer_of("alignment", alignment)});
      });
}

}  // namespace ingot::python
