#include "tools/tune/designs.h"

#include <algorithm>
#include <sstream>

#include "tools/tune/timings.h"

namespace ingot::tune {
namespace {

std::string without_values(const std::string& id, const Features& features) {
  Strings values;
  for (std::size_t i = Features::kFirstOfCall; i < features.size(); ++i)
    values.insert(values.end(), features[i].choices.begin(), features[i].choices.end());
  std::string rest;
  std::istringstream words(id);
  for (std::string word; std::getline(words, word, '_');) {
    if (std::ranges::count(values, word) == 0) rest += word + '_';
  }
  return rest;
}

}  // namespace

std::vector<Design> designs_of(const Operator& op) {
  Strings names;
  std::vector<Design> designs;
  for (const Program& candidate : candidates_of(op)) {
    const std::string name = op.manifest.launch  ? std::to_string(candidate.builds.front().cluster)
                             : candidate.library ? candidate.id
                                                 : without_values(candidate.id, op.manifest.features);
    const auto index = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
    if (index == names.size()) {
      names.push_back(name);
      designs.emplace_back();
    }
    designs[index].push_back(&candidate);
  }
  return designs;
}

const Program* member_for(const Design& design, const Environment& environment, const FeatureValues& values) {
  const auto found =
      std::ranges::find_if(design, [&](const Program* each) { return can_run(*each, environment, values); });
  return found != design.end() ? *found : nullptr;
}

}  // namespace ingot::tune
