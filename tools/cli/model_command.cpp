// What `ingot routes explain` and `prewarm` do with --model.
#include "tools/cli/model_command.h"

#include <algorithm>

#include "runtime/inspect/route_report.h"
#include "runtime/inspect/shape_file.h"
#include "runtime/ops/moe/layer_route.h"
#include "tools/cli/model.h"
#include "tools/cli/output.h"

namespace ingot::cli {
namespace {

// Such as "0-2, 7".
std::string ranges_of(const std::vector<bool>& layers, bool wanted) {
  Strings ranges;
  for (auto first = layers.begin(); (first = std::find(first, layers.end(), wanted)) != layers.end();) {
    const auto end = std::find(first, layers.end(), !wanted);
    ranges.push_back(fmt::format("{}", first - layers.begin()));
    if (end - first > 1) ranges.back() += fmt::format("-{}", end - layers.begin() - 1);
    first = end;
  }
  return ranges.empty() ? "none" : join(ranges);
}

// `words`, and of `more` those whose keys it lacks.
Strings filled_in(Strings words, const Strings& more) {
  for (const std::string& word : more) {
    const std::string key = word.substr(0, word.find('=') + 1);
    if (std::ranges::none_of(words, [&](const std::string& given) { return given.starts_with(key); }))
      words.push_back(word);
  }
  return words;
}

// Also prints it, unless JSON is wanted.
Report explain_layers(const ExpertLayers& layers, const Arguments& arguments, Engine& engine) {
  const Strings words = filled_in(arguments.words, layers.words);
  Report calls = Report::array();
  Report rows = Report::array();
  for (const int tokens : {1, 32, 256, 2048, 8192}) {
    const Strings call = filled_in(words, {fmt::format("tokens={}", tokens)});
    const Explanation why(engine, "moe_layer", call, join(arguments.architectures));
    calls.push_back(why.report());
    rows.push_back({{"tokens", static_cast<std::int64_t>(why.values[ops::moe_layer::kTokens])},
                    {"program", why.chosen.program->id},
                    {"target", why.target},
                    {"kernels", join(names_of(why.steps, [](const Explanation& step) {
                       return step.chosen.program->id;
                     }))}});
    if (call.size() == words.size()) break;
  }
  if (!arguments.json) {
    show("Layers with experts: {}\nEach is moe_layer {}\n\n", ranges_of(layers.members, true),
         join(words, " "));
    print_table(rows, {"tokens", "program", "target", "kernels"});
    show("\n");
  }
  return {{"layers", layers.members}, {"shape", words}, {"calls", calls}};
}

}  // namespace

int explain_model(const Arguments& arguments, Engine& engine) {
  const Model model(arguments.model, arguments.ranks);
  Report report = explain_layers(model.kinds.front(), arguments, engine);
  report["has_experts"] = model.has_experts;
  if (model.kinds.size() > 1) report["unquantized"] = explain_layers(model.kinds.back(), arguments, engine);
  if (arguments.json) {
    print_json(report);
    return kSuccess;
  }
  show("Layers without, which stay the server's: {}\n", ranges_of(model.has_experts, false));
  if (model.has_shared_expert && std::ranges::none_of(arguments.words, [](const std::string& word) {
        return word.starts_with("shared_");
      }))
    show(
        "The plug-ins leave the shared expert to the server. Add shared_intermediate=SIZE to include "
        "it.\n");
  return kSuccess;
}

Strings operators_of_model(const Arguments& arguments, const Registry& registry) {
  const Model model(arguments.model, arguments.ranks);
  const Shape layer =
      parse_shape_words(filled_in(model.kinds.front().words, {"tokens=1"}), registry, "moe_layer");
  const bool packed = completed(layer)[ops::moe_layer::kPacked] != 0;
  Strings operators = {"moe_routing", "moe_decode", "sampling", "qk_norm_rope"};
  // The plug-ins read dense layers as they are saved.
  for (const Program& program : registry.named("linear").manifest.programs) {
    if (program.id.find("packed") == std::string::npos) operators.push_back(program.name());
  }
  if (!packed) operators.emplace_back("grouped_fp8_gemm");
  if (packed || model.kinds.size() > 1 || model.has_shared_expert) operators.emplace_back("moe_experts");
  return operators;
}

}  // namespace ingot::cli
