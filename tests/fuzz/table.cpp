#include "tests/fuzz/built_in.h"
#include "tests/fuzz/gap_check.h"

namespace ingot::fuzz {

bool accepts(std::string_view bytes) {
  try {
    const Json table = Json::parse(bytes, "table");
    const Operator* op = built_in_registry().find(table_operator(table).string());
    if (op == nullptr) return false;
    for (const RuleList kind : {RuleList::programs, RuleList::launches}) {
      const Rules rules = read_rules(table, "table", op->manifest, kind);
      find_dead_rules(rules, op->manifest);
      check_any_gap(rules, op->manifest);
    }
    read_rules(table, "table", op->manifest, RuleList::costs, op->definition.costs);
    return true;
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace ingot::fuzz
