#include "runtime/inspect/table_check.h"

#include <algorithm>

#include "runtime/route/coverage.h"

namespace ingot {

TableCheck::TableCheck(const Registry& registry) {
  for (const Operator& op : registry.operators()) {
    const auto check = [&](const Rules& rules, auto find_a_gap, const std::string& lack) {
      find_dead_rules_by_table(rules, op.manifest);
      try {
        if (const std::optional<FeatureValues> gap = find_a_gap(rules, op.manifest)) {
          errors.push_back({rules.empty() ? op.manifest.op : rules.back().file,
                            0,
                            {},
                            "there is a gap: " + lack + op.manifest.features.describe(*gap)});
        }
      } catch (const FileError& gave_up) {
        warnings.push_back(gave_up.problems().back());
      }
    };
    // A built-in operator with no table is never routed.
    const bool routed = op.manifest.signature || !op.definition.table.empty();
    if (routed)
      check(op.rules, op.definition.partial ? find_unrouted : find_gap, "no rule has a program for ");
    if (op.manifest.launch) check(op.launch_rules, find_gap, "no launch rule fits ");
  }
}

// Hiding the rules of a later table is what an override is for.
void TableCheck::find_dead_rules_by_table(const Rules& rules, const Manifest& manifest) {
  for (auto first = rules.begin(); first != rules.end();) {
    // An ID comes again if one file was given twice.
    const auto next = std::find_if(first + 1, rules.end(), [&](const Rule& rule) {
      return rule.file != first->file || rule.id == first->id;
    });
    try {
      std::ranges::move(find_dead_rules({first, next}, manifest), std::back_inserter(errors));
    } catch (const FileError& gave_up) {
      errors.insert(errors.end(), gave_up.problems().begin(), gave_up.problems().end() - 1);
      warnings.push_back(gave_up.problems().back());
    }
    first = next;
  }
}

}  // namespace ingot
