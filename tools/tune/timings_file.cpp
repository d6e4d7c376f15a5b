#include "tools/tune/timings_file.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/base/error.h"
#include "runtime/inspect/rule_report.h"
#include "tools/tune/shape_space.h"

namespace ingot::tune {
namespace {

constexpr int kTimingsSchema = 2;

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

Strings read_ids(const Json& list) {
  return names_of(list.array(), [](const Json& id) { return id.string(); });
}

Samples read_samples(const Json& loads, const std::string& id) {
  Samples samples;
  for (const Json& load : loads.array()) {
    std::vector<double>& times = samples.emplace_back();
    for (const Json& time : load.array()) {
      if (time.number() <= 0) time.reject(fmt::format("the times of '{}' must be above 0", id));
      times.push_back(time.number());
    }
  }
  if (samples.empty() || std::ranges::any_of(samples, &std::vector<double>::empty)) {
    loads.reject(fmt::format("'{}' needs a list of times for each load", id));
  }
  return samples;
}

// In schema 1 each line has its own setting and IDs.
Timings read_whole_line(const Json& line, const Registry& registry) {
  line.allow_only({"schema", "shape", "setting", "us", "wrong"});
  Timings timings{read_shape(line.at("shape"), registry, {}), {}, {}};
  for (const Json& each : line.at("us").members())
    timings.samples[each.key()] = read_samples(each, each.key());
  if (const Json* wrong = line.find("wrong")) timings.wrong = read_ids(*wrong);
  return timings;
}

}  // namespace

TimingsFile::TimingsFile(fs::path path, const Registry& registry) : path_(std::move(path)) {
  std::error_code error;
  if (!fs::exists(path_, error)) return;
  text_ = read_file(path_);
  for (const Json& line : Json::parse_sequence(text_, path_)) {
    if (line.is_array()) {
      read_row(line, registry);
      continue;
    }
    line.require_schema(kTimingsSchema);
    if (line.at("schema").number() == 1) {
      const Timings timings = read_whole_line(line, registry);
      keep({read_setting(line.at("setting"), timings.shape.op->manifest.features), timings});
      continue;
    }
    line.allow_only({"schema", "op", "setting", "ids"});
    const Json& name = line.at("op");
    const Operator* op = registry.find(name.string());
    if (op == nullptr) name.reject(unknown_name("operator", name.string(), registry.names()));
    heading_ = {op, read_setting(line.at("setting"), op->manifest.features), read_ids(line.at("ids"))};
  }
  if (!text_.empty() && !text_.ends_with('\n')) text_ += '\n';
}

void TimingsFile::read_row(const Json& row, const Registry& registry) {
  if (!heading_) row.reject("a row of times needs a heading before it");
  const std::vector<Json>& cells = row.array();
  if (cells.size() != 3) row.reject("a row must hold a name, a shape and its times");
  Timings timings;
  const Strings words = split(cells[1].string(), " ");
  try {
    timings.shape = parse_shape_words(words, registry, heading_->op->manifest.op);
  } catch (const Error& error) {
    row.reject(error.what());
  }
  timings.shape.name = cells[0].string().empty() ? words_of(timings.shape) : cells[0].string();
  for (const Json& each : cells[2].members()) {
    const auto position = static_cast<std::size_t>(std::strtoul(each.key().c_str(), nullptr, 10));
    if (position >= heading_->ids.size() || std::to_string(position) != each.key()) {
      each.reject(fmt::format("'{}' is not a position in the heading's 'ids'", each.key()));
    }
    const std::string& id = heading_->ids[position];
    if (each.is_string() && each.string() == "wrong") {
      timings.wrong.push_back(id);
    } else {
      timings.samples[id] = read_samples(each, id);
    }
  }
  keep({heading_->setting, std::move(timings)});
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

void TimingsFile::append(const Report& line) {
  text_ += line.dump(-1, ' ', false, Report::error_handler_t::replace) + '\n';
}

void TimingsFile::add(const Timings& timings, const Setting& setting) {
  const Operator& op = *timings.shape.op;
  const bool continues = heading_ && heading_->op == &op && same(heading_->setting, setting, op);
  Strings ids =
      continues ? heading_->ids : names_of(candidates_of(op), [](const Program& p) { return p.id; });
  const auto position_of = [&](const std::string& id) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
    return std::to_string(std::ranges::find(ids, id) - ids.begin());
  };
  Report times = Report::object();
  for (const auto& [id, samples] : timings.samples) times[position_of(id)] = samples;
  for (const std::string& id : timings.wrong) times[position_of(id)] = "wrong";

  if (!continues || ids != heading_->ids) {
    heading_ = {&op, setting, ids};
    append({{"schema", kTimingsSchema},
            {"op", op.manifest.op},
            {"setting", setting_report(setting, op.manifest.features)},
            {"ids", ids}});
  }
  const std::string words = words_of(timings.shape);
  append(Report::array({timings.shape.name == words ? "" : timings.shape.name, words, times}));
  keep({setting, timings});
  save();
}

}  // namespace ingot::tune
