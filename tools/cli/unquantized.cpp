#include "tools/cli/unquantized.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

namespace ingot::cli {

UnquantizedModules::UnquantizedModules(const Json& quantization) {
  for (const std::string_view key :
       {"ignore", "ignored_layers", "exclude_modules", "modules_to_not_convert"}) {
    const Json* const list = quantization.find(key);
    if (list == nullptr || list->is_null()) continue;
    for (const Json& entry : list->array()) {
      const std::string& text = entry.string();
      // compressed-tensors marks a regular expression, and transformers does not.
      if (text.starts_with("re:") || text.starts_with(".*")) {
        try {
          expressions_.emplace_back(text.substr(text.starts_with("re:") ? 3 : 0));
        } catch (const std::regex_error&) {
          entry.reject(fmt::format("'{}' is no regular expression that Ingot can read", text));
        }
      } else if (text.find('*') != std::string::npos) {
        globs_.insert(globs_.end(), {text, text + ".*"});
      } else {
        names_.insert(text);
      }
    }
  }
}

bool UnquantizedModules::has(const std::string& module) const {
  // A name may be any run of the module's parts.
  const std::string parts = "." + module + ".";
  for (std::size_t dot = 0; dot != std::string::npos; dot = parts.find('.', dot + 1)) {
    for (std::size_t end = dot; (end = parts.find('.', end + 1)) != std::string::npos;) {
      if (names_.contains(parts.substr(dot + 1, end - dot - 1))) return true;
    }
  }
  return std::ranges::any_of(
             globs_,
             [&](const std::string& glob) { return ::fnmatch(glob.c_str(), module.c_str(), 0) == 0; }) ||
         std::ranges::any_of(expressions_, [&](const std::regex& expression) {
           return std::regex_search(module, expression, std::regex_constants::match_continuous);
         });
}

bool UnquantizedModules::has_experts_of(std::size_t layer, bool beside_mlp) const {
  const Strings blocks = beside_mlp ? Strings{"", "moe."}
                                    : Strings{"mlp.", "block_sparse_moe.", "feed_forward.", "ffn.", "mixer."};
  for (const std::string_view model :
       {"model.", "model.language_model.", "language_model.model.", "backbone.", ""}) {
    for (const std::string_view block : blocks) {
      // The first expert's down projection stands for all.
      for (const std::string_view rest : {"", ".down_proj", ".0.down_proj", ".0.w2"}) {
        if (has(fmt::format("{}layers.{}.{}experts{}", model, layer, block, rest))) return true;
      }
    }
  }
  return false;
}

}  // namespace ingot::cli
