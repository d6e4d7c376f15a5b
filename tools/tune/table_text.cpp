#include "tools/tune/table_text.h"

#include <fmt/core.h>

#include "runtime/base/hash.h"
#include "runtime/base/json.h"
#include "runtime/inspect/rule_report.h"

namespace ingot::tune {
namespace {

constexpr std::string_view kMark = "Written by ingot tune.";

// What follows the mark: a digest of the text without it.
std::string seal_of(std::string_view text) {
  return fmt::format(" Digest: {}.", to_hex(sha256(text).substr(0, 4)));
}

std::string one_line(const Report& value);

Strings parts_of(const Report& value,
                 const std::function<std::string(const std::string&, const Report&)>& text) {
  Strings parts;
  for (const auto& [key, item] : value.items()) {
    parts.push_back((value.is_object() ? Report(key).dump() + ": " : "") + text(key, item));
  }
  return parts;
}

// Unlike dump(), with spaces.
std::string one_line(const Report& value) {
  if (!value.is_structured()) return text_of(value);
  const std::string inside =
      join(parts_of(value, [](const auto&, const Report& item) { return one_line(item); }));
  return value.is_object() ? "{" + inside + "}" : "[" + inside + "]";
}

// A line for each part of a rule, of its evidence and of its times.
std::string lines_of(const Report& value, const std::string& indent) {
  const std::string inner = indent + "  ";
  const Strings parts = parts_of(value, [&](const std::string& key, const Report& item) {
    const bool spread = key == "evidence" || key == "times" || key.ends_with("rules") ||
                        (item.is_object() && item.contains("use"));
    return spread && !item.empty() ? lines_of(item, inner) : one_line(item);
  });
  const bool object = value.is_object();
  return fmt::format("{}\n{}{}\n{}{}", object ? '{' : '[', inner, join(parts, ",\n" + inner), indent,
                     object ? '}' : ']');
}

}  // namespace

std::string table_text(const Operator& op, const Rules& rules) {
  Report table = {{"schema", 1}, {"op", op.manifest.op}, {"description", kMark}, {"rules", Report::array()}};
  for (const Rule& rule : rules) {
    Report& report = table[op.manifest.launch ? "launch_rules" : "rules"].emplace_back(
        rule_report(rule, op.manifest.features, {}));
    report.erase("file");
    report.erase("line");
  }
  std::string text = lines_of(table, "") + "\n";
  return text.insert(text.find(kMark) + kMark.size(), seal_of(text));
}

bool is_tuners_table(std::string text, const Operator& op) {
  std::erase(text, '\r');
  try {
    const Json table = Json::parse(text, {});
    const std::string description = table.string_or_empty("description");
    if (table.string_or_empty("op") != op.manifest.op || !description.starts_with(kMark)) return false;
    const std::string seal = description.substr(kMark.size());
    if (seal.empty()) return true;  // nothing tells whether it was edited
    const std::size_t at = text.find(seal);
    return at != std::string::npos && seal == seal_of(text.erase(at, seal.size()));
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace ingot::tune
