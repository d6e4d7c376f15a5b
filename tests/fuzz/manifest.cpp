#include "tests/fuzz/gap_check.h"

namespace ingot::fuzz {

bool accepts(std::string_view bytes) {
  try {
    const Json root = Json::parse(bytes, "manifest");
    Manifest::check_envelope(root, Manifest::Origin::folder);
    const Manifest manifest = Manifest::read(root, {{"kernel.cuh", ""}}, "", Manifest::Origin::folder);

    // The analysis of tables must cope with whatever domains and limits a manifest may declare.
    Rules rules;
    for (const Program& program : manifest.programs) rules.emplace_back().use = {&program};
    find_dead_rules(rules, manifest);
    check_any_gap(rules, manifest);
    return true;
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace ingot::fuzz
