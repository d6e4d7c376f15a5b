#include "tools/tune/routes_page.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/inspect/platforms.h"
#include "runtime/inspect/route_report.h"
#include "tools/tune/route_maps.h"

namespace ingot::tune {
namespace {

// Everything that a table, a manifest or a shape file says goes through this.
std::string escaped(std::string_view text) {
  std::string safe;
  for (const char each : printable(text)) {
    const bool special = std::string_view("&<>\"'").find(each) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", int{each}) : std::string(1, each);
  }
  return safe;
}

std::string one_to_a_line(const Strings& texts) { return join(names_of(texts, escaped), "<br>"); }

std::string short_number(std::int64_t value) {
  if (value % (1 << 20) == 0) return fmt::format("{}M", value >> 20);
  return value % 1024 == 0 ? fmt::format("{}K", value / 1024) : std::to_string(value);
}

// One list of rules of one operator, on one architecture.
class Section {
 public:
  Section(Engine& engine, const Operator& op, const Platform& platform, RuleList list)
      : engine_(engine),
        op_(op),
        features_(op.manifest.features),
        list_(list),
        environment_(environment_on(platform, engine)),
        rules_(
            rules_for(list == RuleList::programs ? op.rules : op.launch_rules, std::string(platform.name))),
        anchor_(fmt::format("{}-{}-{}", op.index, platform.name, static_cast<int>(list))) {}

  std::string html(const std::vector<RouteMap>& maps) {
    if (rules_.empty()) return "<p>No rule has a program for it.</p>\n";
    std::string text = "<div class='maps'>\n";
    for (const RouteMap& map : maps) text += figure_of(map);
    text += "</div>\n<div class='rules'><table>\n<tr><th>Rule<th>When<th>Use<th>Evidence\n";
    for (const Rule* rule : rules_) text += row_of(*rule);
    return text + "</table></div>\n";
  }

 private:
  static constexpr double kLeft = 64;
  static constexpr double kWidth = 480;
  static constexpr double kRowHeight = 13;

  [[nodiscard]] std::string anchor_of(const Rule* rule) const {
    return fmt::format("rule-{}-{}", anchor_, std::ranges::find(rules_, rule) - rules_.begin());
  }

  // Okabe and Ito's colours, and then hues a golden angle apart.
  std::string colour_of(const Program* program) {
    static constexpr std::array kColours = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                            "#56b4e9", "#d55e00", "#f0e442", "#777"};
    const std::size_t index = colours_.try_emplace(program, colours_.size()).first->second;
    return index < kColours.size()
               ? kColours.at(index)
               : fmt::format("hsl({} 55% {}%)", index * 137 % 360, index % 2 == 0 ? 35 : 75);
  }

  [[nodiscard]] static double x_of(const RouteMap& map, double value) {
    return kLeft +
           kWidth * std::log2(value / 0.5) / std::log2((static_cast<double>(map.across.high) + 0.5) / 0.5);
  }

  std::string cells_of(const RouteMap& map, std::map<std::string, std::string>& key) {
    std::string text;
    double y = kRowHeight * static_cast<double>(map.rows.size() + 1);
    for (const auto& [value, stretches] : map.rows) {
      y -= kRowHeight;
      const std::string height = map.up ? features_[*map.up].format(value) : "";
      text +=
          fmt::format("<text x='{}' y='{}' text-anchor='end'>{}</text>", kLeft - 6, y + 10, escaped(height));
      for (const Stretch& stretch : stretches) {
        const Route& chosen = list_ == RuleList::programs ? stretch.choice.program : stretch.choice.launch;
        if (chosen.program == nullptr) continue;
        const double left = x_of(map, static_cast<double>(stretch.first) - 0.5);
        const std::string tip =
            fmt::format("{} {} to {}: {}, by {}", features_[map.across.feature].name, stretch.first,
                        stretch.last, stretch.choice.id(), chosen.rule->id);
        text += fmt::format(
            "<a href='#{}'><rect x='{:.1f}' y='{}' width='{:.1f}' height='{}' "
            "fill='{}'><title>{}</title></rect></a>",
            anchor_of(chosen.rule), left, y, x_of(map, static_cast<double>(stretch.last) + 0.5) - left + 0.1,
            kRowHeight, key[chosen.program->id] = colour_of(chosen.program), escaped(tip));
      }
      text += '\n';
    }
    return text;
  }

  // What the map holds fixed.
  [[nodiscard]] std::string caption_of(const RouteMap& map) const {
    return one_to_a_line(names_of(map.through, [&](Shape shape) {
      for (std::size_t i = 0; i < features_.size(); ++i) {
        if (features_[i].varies || i == map.up || features_[i].source == Feature::Source::workload)
          shape.values[i] = kUnknown;
      }
      return words_of(shape);
    }));
  }

  std::string figure_of(const RouteMap& map) {
    const double bottom = kRowHeight * static_cast<double>(map.rows.size() + 1);
    std::map<std::string, std::string> key;
    std::string text = fmt::format("<figure><svg viewBox='0 0 {} {}'>\n{}", kLeft + kWidth + 16, bottom + 32,
                                   cells_of(map, key));
    for (std::int64_t tick = 1; tick <= map.across.high; tick *= 4) {
      text += fmt::format("<text x='{:.1f}' y='{}' text-anchor='middle'>{}</text>",
                          x_of(map, static_cast<double>(tick)), bottom + 13, short_number(tick));
    }
    text += fmt::format("<text x='{}' y='{}' text-anchor='middle' font-weight='bold'>{}</text>",
                        kLeft + kWidth / 2, bottom + 28, escaped(features_[map.across.feature].name));
    text += fmt::format(
        "<text x='{}' y='9' text-anchor='end' font-weight='bold'>{}</text></svg>\n<div class='key'>",
        kLeft - 6, map.up ? escaped(features_[*map.up].name) : "");
    for (const auto& [id, colour] : key)
      text += fmt::format("<span><i style='background:{}'></i>{}</span>", colour, escaped(id));
    return text + fmt::format("</div><figcaption>{}</figcaption></figure>\n", caption_of(map));
  }

  [[nodiscard]] std::string row_of(const Rule& rule) const {
    const Evidence& evidence = rule.evidence;
    Strings where = versions_of(evidence, features_);
    if (evidence.sm_count) where.insert(where.begin(), fmt::format("{} SMs", *evidence.sm_count));
    if (!evidence.gpu.empty()) where.insert(where.begin(), evidence.gpu);
    std::string proof = fmt::format("<b>{}</b> {}", escaped(evidence.kind), escaped(join(where)));
    if (const std::string here = evidence_kind(rule, environment_); here != evidence.kind) {
      proof += fmt::format(" ({} on this host's GPU)", escaped(here));
    }
    if (!evidence.note.empty()) proof += "<br>" + escaped(evidence.note);
    for (const TimedShape& timed : evidence.times)
      proof += fmt::format("<br><small>{}</small>", escaped(describe(timed)));
    for (const std::string& stale : stale_here(engine_, op_, rule)) {
      proof += fmt::format("<br><span class='stale'>stale: {}</span>", escaped(stale));
    }
    return fmt::format("<tr id='{}'><td>{}<br><small>{}:{}</small><td>{}<td>{}<td>{}\n", anchor_of(&rule),
                       escaped(rule.id), escaped(rule.file), rule.line,
                       rule.conditions.empty() ? "always" : one_to_a_line(conditions_of(rule, features_)),
                       escaped(join(program_ids(rule))), proof);
  }

  Engine& engine_;
  const Operator& op_;
  const Features& features_;
  RuleList list_;
  Environment environment_;
  std::vector<const Rule*> rules_;
  std::string anchor_;
  std::map<const Program*, std::size_t> colours_;
};

}  // namespace

std::string routes_page(Engine& engine, const std::string& op_name, const std::string& arch,
                        const std::vector<Shape>& shapes) {
  std::string links;
  std::string body;
  for (const Platform& platform : named_or_all_platforms(arch)) {
    links += fmt::format("<div><b>{}</b> ", platform.name);
    for (const Operator* op : engine.registry().matching(op_name)) {
      if (op->rules.empty()) continue;
      const std::string name = escaped(op->manifest.op);
      links += fmt::format("<a href='#{}-{}'>{}</a>", platform.name, op->index, name);
      body += fmt::format("<h2 id='{0}-{1}'>{2} on {0}</h2>\n", platform.name, op->index, name);
      const std::vector<RouteMap> maps = route_maps(*op, shapes, environment_on(platform, engine));
      body += Section(engine, *op, platform, RuleList::programs).html(maps);
      if (op->manifest.launch)
        body += "<h3>Launch rules</h3>\n" + Section(engine, *op, platform, RuleList::launches).html(maps);
    }
    links += "</div>\n";
  }
  return fmt::format(R"(<!doctype html>
<html lang='en'>
<meta charset='utf-8'>
<meta http-equiv='Content-Security-Policy' content="default-src 'none'; style-src 'unsafe-inline'">
<meta name='viewport' content='width=device-width, initial-scale=1'>
<title>Ingot's routes</title>
<style>
{}</style>
<h1>Ingot's routes</h1>
<p>Rules are tried in order. Point at a map for the exact range, and click it for the rule. Where it is blank, the call is illegal or has no program.</p>
<nav>
{}</nav>
{}</html>
)",
                     tune_sources().at("tools/tune/routes_page.css"), links, body);
}

}  // namespace ingot::tune
