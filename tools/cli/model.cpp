#include "tools/cli/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>

#include "runtime/base/files.h"
#include "runtime/base/json.h"
#include "tools/cli/unquantized.h"

namespace ingot::cli {
namespace {

using Keys = std::initializer_list<std::string_view>;

// Models have different names for a setting, and null stands for none.
const Json* first_of(const Json& object, Keys keys) {
  for (const std::string_view key : keys) {
    if (const Json* value = object.find(key); value != nullptr && !value->is_null()) return value;
  }
  return nullptr;
}

std::int64_t size_of(const Json& config, Keys keys, std::optional<std::int64_t> otherwise = {}) {
  const Json* value = first_of(config, keys);
  if (value == nullptr && !otherwise)
    config.reject(fmt::format("a model with experts must have one of {}", join({keys.begin(), keys.end()})));
  return value != nullptr ? value->integer(0, 1 << 20) : *otherwise;
}

std::string string_of(const Json& object, Keys keys) {
  const Json* value = first_of(object, keys);
  return value != nullptr ? value->string() : "";
}

std::vector<bool> layers_with_experts(const Json& config) {
  std::vector<bool> layers;
  if (const std::string pattern = string_of(config, {"hybrid_override_pattern"}); !pattern.empty()) {
    for (const char kind : pattern) layers.push_back(kind == 'E');
    return layers;
  }
  const Json* const frequency = first_of(config, {"mlp_layer_types", "layers_block_type", "moe_layer_freq"});
  if (frequency != nullptr && frequency->is_array()) {
    for (const Json& kind : frequency->array()) {
      layers.push_back(kind.is_string() ? kind.string() == "sparse" || kind.string().ends_with("moe")
                                        : kind.number() != 0);
    }
    return layers;
  }
  const auto lists = [&](std::string_view key, std::int64_t layer) {
    const Json* list = first_of(config, {key});
    return list != nullptr &&
           std::ranges::count(list->array(), static_cast<double>(layer), &Json::number) != 0;
  };
  const auto step = [&](Keys keys) { return std::max<std::int64_t>(size_of(config, keys, 1), 1); };
  for (std::int64_t layer = 0; layer < size_of(config, {"num_hidden_layers"}); ++layer) {
    layers.push_back(first_of(config, {"moe_layers"}) != nullptr
                         ? lists("moe_layers", layer)
                         : layer >= size_of(config, {"first_k_dense_replace"}, 0) &&
                               layer % step({"moe_layer_freq"}) == 0 && !lists("mlp_only_layers", layer) &&
                               (layer + 1) % step({"decoder_sparse_step", "interleave_moe_layer_step"}) == 0);
  }
  return layers;
}

std::string activation_of(const Json& config) {
  const Json* const given = first_of(config, {"mlp_hidden_act", "hidden_activation", "hidden_act"});
  const std::string name = given != nullptr ? given->string() : "silu";
  if (string_of(config, {"model_type"}) == "gpt_oss" || first_of(config, {"swiglu_alpha"}) != nullptr ||
      name == "swigluoai")
    return "swiglu_oai";
  if (name == "silu" || name == "swish")
    return first_of(config, {"swiglu_limit"}) != nullptr ? "swiglu_clamped" : "swiglu";
  if (name != "gelu_pytorch_tanh" && name != "relu2") given->reject("Ingot has no activation " + name);
  return name == "relu2" ? name : "geglu_tanh";
}

// The group that names the experts, or else the first.
const Json& group_of_experts(const Json& quantization) {
  const auto& groups = quantization.at("config_groups").members();
  if (groups.empty()) quantization.reject("'config_groups' is empty");
  const auto of_experts = std::ranges::find_if(groups, [](const Json& group) {
    return std::ranges::any_of(group.at("targets").array(), [](const Json& target) {
      return target.string().find("experts") != std::string::npos &&
             target.string().find("shared") == std::string::npos;
    });
  });
  return of_experts != groups.end() ? *of_experts : groups.front();
}

std::string compressed_format(const Json& weights) {
  const std::int64_t group = size_of(weights, {"group_size"}, 0);
  std::string kind = fmt::format("{}{}", string_of(weights, {"type"}), size_of(weights, {"num_bits"}));
  const Json* const symmetric = first_of(weights, {"symmetric"});
  if (symmetric != nullptr && !symmetric->boolean()) symmetric->reject("Ingot serves no zero points");
  if (const Json* order = first_of(weights, {"actorder"});
      order != nullptr && order->is_string() && (order->string() == "group" || order->string() == "dynamic"))
    order->reject("Ingot serves no permuted columns");
  if (kind == "int4" && group % 32 != 0)
    weights.reject(fmt::format("Ingot serves no INT4 in groups of {}", group));
  if (kind == "int4") return kind;
  if (kind == "float4") return group == 16 ? "nvfp4" : "mxfp4";
  if (kind != "float8") weights.reject("Ingot serves no experts in " + kind);
  return group == 32 ? "mxfp8" : string_of(weights, {"strategy"}) == "block" ? "fp8_block" : "fp8_channel";
}

std::string format_of(const Json& config, const Json& quantization) {
  const std::string method = string_of(quantization, {"quant_algo", "quant_method"});
  if (method == "compressed-tensors") return compressed_format(group_of_experts(quantization).at("weights"));
  if (method == "fp8") {
    if (string_of(config, {"expert_dtype"}) == "fp4") return "mxfp4";
    const Json* const block = first_of(quantization, {"weight_block_size"});
    if (block == nullptr || block->array().empty()) return "fp8_channel";
    return block->array().front().number() == 1 && block->array().back().number() == 32 ? "mxfp8"
                                                                                        : "fp8_block";
  }
  static const std::map<std::string, std::string> named = {
      {"mxfp4", "mxfp4"},       {"mxfp8", "mxfp8"},     {"MXFP8", "mxfp8"},           {"NVFP4", "nvfp4"},
      {"W4A16_NVFP4", "nvfp4"}, {"FP8", "fp8_channel"}, {"fbgemm_fp8", "fp8_channel"}};
  if (!named.contains(method))
    quantization.reject(fmt::format("Ingot serves no experts quantised by '{}'", method));
  return named.at(method);
}

Strings words_of_format(const Json& config, const Json& quantization, std::int64_t intermediate) {
  const std::string weights = format_of(config, quantization);
  Strings words = {"weights=" + weights};
  if (!weights.starts_with("fp8")) return words;
  if (string_of(quantization, {"quant_method"}) == "compressed-tensors" &&
      first_of(group_of_experts(quantization), {"input_activations"}) == nullptr) {
    words.emplace_back("packed=on");
  } else if (weights == "fp8_channel" ||
             intermediate % 64 == 0) {  // or a rank's blocks are too narrow for FP8 MMAs
    words.emplace_back("quantized=on");
  }
  return words;
}

}  // namespace

Model::Model(const std::string& file, int ranks) {
  const fs::path path = fs::is_directory(file) ? fs::path(file) / "config.json" : fs::path(file);
  const Json root = Json::parse(read_file(path), path);
  const Json* const of_text = first_of(root, {"text_config"});
  const Json& config = of_text != nullptr ? *of_text : root;

  // ModelOpt may keep it in a file of its own.
  const fs::path beside = path.parent_path() / "hf_quant_config.json";
  std::optional<Json> modelopt;
  const Json* quantization = first_of(root, {"quantization_config"});
  if (quantization == nullptr) quantization = first_of(config, {"quantization_config"});
  if (quantization == nullptr && fs::exists(beside))
    quantization = &modelopt.emplace(Json::parse(read_file(beside), beside)).at("quantization");

  const std::int64_t experts = size_of(config, {"n_routed_experts", "num_local_experts", "num_experts"});
  // The largest share, if they cannot be equal multiples of 32.
  const std::int64_t intermediate =
      size_of(config, {"moe_intermediate_size", "expert_intermediate_size", "intermediate_size"});
  const std::int64_t unit = std::int64_t{32} * ranks;
  if (intermediate < unit)
    config.reject(fmt::format("an intermediate size of {} leaves less than 32 for each of {} ranks",
                              intermediate, ranks));
  const std::int64_t share = intermediate % 32 != 0 ? intermediate : (intermediate + unit - 1) / unit * 32;
  const bool fp16 = string_of(first_of(config, {"dtype", "torch_dtype"}) != nullptr ? config : root,
                              {"dtype", "torch_dtype"}) == "float16";
  const Strings words = {
      fmt::format("experts={}", experts),
      fmt::format("top_k={}", size_of(config, {"num_experts_per_tok", "experts_per_token", "top_k_experts"})),
      fmt::format("hidden={}", size_of(config, {"moe_latent_size", "hidden_size"})),
      fmt::format("intermediate={}", share),
      "activation=" + activation_of(config),
      fp16 ? "type=fp16" : "type=bf16"};
  const auto add_kind = [&](const std::vector<bool>& members, const Strings& format) {
    std::ranges::copy(format, std::back_inserter(kinds.emplace_back(ExpertLayers{members, words}).words));
  };

  has_experts = layers_with_experts(config);
  std::vector<bool> plain = has_experts;
  std::vector<bool> quantized(plain.size());
  if (quantization != nullptr) {
    const UnquantizedModules unquantized(*quantization);
    const bool beside_mlp = string_of(config, {"model_type"}).starts_with("gemma");
    for (std::size_t layer = 0; layer < plain.size(); ++layer) {
      quantized[layer] = has_experts[layer] && !unquantized.has_experts_of(layer, beside_mlp);
      plain[layer] = has_experts[layer] && !quantized[layer];
    }
    if (plain != has_experts) add_kind(quantized, words_of_format(config, *quantization, share));
  }
  if (kinds.empty() || quantized != has_experts) add_kind(plain, {"weights=bf16"});
  has_shared_expert = size_of(config, {"n_shared_experts", "shared_expert_intermediate_size"}, 0) != 0;
}

}  // namespace ingot::cli
