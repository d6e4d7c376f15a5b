#include "runtime/catalog/source_tree.h"

#include <algorithm>

namespace ingot {
namespace {

// Consumes `token`, and the blanks before it, from the front of `line`.
bool consume(std::string_view& line, std::string_view token) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  if (!line.starts_with(token)) return false;
  line.remove_prefix(token.size());
  return true;
}

}  // namespace

std::vector<std::string_view> quoted_includes(std::string_view text) {
  std::vector<std::string_view> paths;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (consume(line, "#") && consume(line, "include") && consume(line, "\"")) {
      paths.push_back(line.substr(0, line.find('"')));
    }
  }
  return paths;
}

}  // namespace ingot
