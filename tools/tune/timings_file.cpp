#include "tools/tune/timings_file.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/inspect/rule_report.h"
#include "tools/tune/shape_space.h"

namespace ingot::tune {
namespace {

constexpr int kTimingsSchema = 1;

Report setting_report(const Setting& setting, const Features& features) {
  Report versions = Report::object();
  for (const Condition& each : setting.versions) {
    versions[features[each.feature].name] = value_report(features[each.feature], each.min);
  }
  return {{"device", name_of(setting.architecture)},
          {"gpu", setting.gpu},
          {"sm_count", setting.sm_count},
          {"versions", versions},
          {"code", setting.code},
          {"seeds", setting.seeds},
          {"repeats", setting.repeats}};
}

bool same(const Setting& x, const Setting& y, const Operator& op) {
  return setting_report(x, op.manifest.features) == setting_report(y, op.manifest.features);
}

Setting read_setting(const Json& object, const Features& features) {
  object.allow_only({"device", "gpu", "sm_count", "versions", "code", "seeds", "repeats"});
  const auto count = [&](const char* key) { return static_cast<int>(object.at(key).integer(1, 4096)); };
  return {static_cast<Architecture>(features[Features::kDevice].read(object.at("device"))),
          object.at("gpu").string(),
          count("sm_count"),
          read_versions(object.at("versions"), features),
          object.at("code").string(),
          count("seeds"),
          count("repeats")};
}

Report shape_report(const Shape& shape) {
  const Features& features = shape.op->manifest.features;
  Report report = {{"op", shape.op->manifest.op}};
  if (shape.name != words_of(shape)) report["name"] = shape.name;
  for (std::size_t i = Features::kFirstOfCall; i < features.size(); ++i) {
    if (!std::isnan(shape.values[i])) report[features[i].name] = value_report(features[i], shape.values[i]);
  }
  return report;
}

Samples read_samples(const Json& loads) {
  Samples samples;
  for (const Json& load : loads.array()) {
    std::vector<double>& times = samples.emplace_back();
    for (const Json& time : load.array()) {
      if (time.number() <= 0) time.reject(fmt::format("the times of '{}' must be above 0", loads.key()));
      times.push_back(time.number());
    }
  }
  if (samples.empty() || std::ranges::any_of(samples, &std::vector<double>::empty)) {
    loads.reject(fmt::format("'{}' needs a list of times for each load", loads.key()));
  }
  return samples;
}

}  // namespace

TimingsFile::TimingsFile(fs::path path, const Registry& registry) : path_(std::move(path)) {
  std::error_code error;
  if (!fs::exists(path_, error)) return;
  text_ = read_file(path_);
  for (const Json& line : Json::parse_sequence(text_, path_)) {
    line.require_schema(kTimingsSchema);
    line.allow_only({"schema", "shape", "setting", "us", "wrong"});
    Timings timings{read_shape(line.at("shape"), registry, {}), {}, {}};
    for (const Json& each : line.at("us").members()) timings.samples[each.key()] = read_samples(each);
    if (const Json* wrong = line.find("wrong")) {
      timings.wrong = names_of(wrong->array(), [](const Json& id) { return id.string(); });
    }
    keep({read_setting(line.at("setting"), timings.shape.op->manifest.features), timings});
  }
  if (!text_.empty() && !text_.ends_with('\n')) text_ += '\n';
}

const Timings* TimingsFile::find(const Shape& shape, const Setting& setting) const {
  const Timings* latest = nullptr;
  for (auto [each, end] = by_words_.equal_range(words_of(shape)); each != end; ++each) {
    const Line& line = lines_[each->second];
    if (line.timings.shape.op == shape.op && same(line.setting, setting, *shape.op)) latest = &line.timings;
  }
  return latest;
}

void TimingsFile::keep(Line line) {
  by_words_.emplace(words_of(line.timings.shape), lines_.size());
  lines_.push_back(std::move(line));
}

std::optional<Setting> TimingsFile::latest_setting(const Operator& op) const {
  const auto found = std::find_if(lines_.rbegin(), lines_.rend(),
                                  [&](const Line& line) { return line.timings.shape.op == &op; });
  return found != lines_.rend() ? std::optional(found->setting) : std::nullopt;
}

std::vector<Shape> TimingsFile::shapes_in(const Operator& op, const Setting& setting) const {
  std::vector<Shape> shapes;
  for (const Line& line : lines_) {
    if (line.timings.shape.op == &op && same(line.setting, setting, op)) shapes.push_back(line.timings.shape);
  }
  return shapes;
}

void TimingsFile::save() const {
  // Saving replaces the file, which must not befall a link to it, or a device such as /dev/null.
  if (path_.empty() || fs::is_other(path_)) return;
  write_file_atomically(fs::weakly_canonical(path_), text_);
}

void TimingsFile::add(const Timings& timings, const Setting& setting) {
  Report line = {{"schema", kTimingsSchema},
                 {"shape", shape_report(timings.shape)},
                 {"setting", setting_report(setting, timings.shape.op->manifest.features)},
                 {"us", timings.samples}};
  if (!timings.wrong.empty()) line["wrong"] = timings.wrong;
  text_ += line.dump(-1, ' ', false, Report::error_handler_t::replace) + '\n';
  keep({setting, timings});
  save();
}

}  // namespace ingot::tune
