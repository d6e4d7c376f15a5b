// `ingot cache ls`, `verify` and `prune`.
#include "jit_cache/maintenance.h"
#include "runtime/base/error.h"
#include "runtime/engine/settings.h"
#include "tools/cli/output.h"

namespace ingot::cli {
namespace {

using jit_cache::Listing;

using Units = std::map<std::string, double>;

double parse_amount(std::string_view option, const std::string& text, const Units& units,
                    std::string_view example) {
  const std::string lowered = lower_case(text);
  const std::size_t end = std::min(lowered.find_first_not_of("0123456789."), lowered.size());
  const std::optional<double> number = parse_number(lowered.substr(0, end));
  const auto unit = units.find(join(split(lowered.substr(end), " "), ""));
  if (!number || unit == units.end()) refuse(option, "must be like {}, not \"{}\"", example, text);
  return std::min(*number * unit->second, 1e18);
}

jit_cache::PruneLimits limits_of(const Arguments& arguments) {
  jit_cache::PruneLimits limits;
  if (!arguments.max_size.empty()) {
    Units units = {{"", 1}, {"b", 1}};
    double bytes = 1;
    for (const std::string prefix : {"k", "m", "g", "t"}) {
      bytes *= 1024;
      units[prefix] = units[prefix + "b"] = units[prefix + "ib"] = bytes;
    }
    limits.max_bytes =
        static_cast<std::uint64_t>(parse_amount("--max-size", arguments.max_size, units, "500K, 200M or 1G"));
  }
  if (!arguments.older_than.empty()) {
    const Units units = {{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};
    const double seconds = parse_amount("--older-than", arguments.older_than, units, "90m, 12h or 30d");
    limits.max_idle = std::chrono::seconds(static_cast<std::int64_t>(seconds));
  }
  if (arguments.all) limits.max_bytes = 0;
  return limits;
}

Report listing_report(const Listing& listing) {
  Report row = Report::object();
  for (const char* name : {"op", "program", "compiler"}) {
    if (const auto note = listing.notes.find(name); note != listing.notes.end()) row[name] = note->second;
  }
  const jit_cache::Location& location = listing.location;
  row.update({{"target", location.id.target},
              {"key", location.id.key},
              {"compiler_id", location.id.producer},
              {"bytes", listing.bytes},
              {"idle_seconds", listing.idle.count()},
              {"writable", location.root.writable},
              {"path", location.path.string()}});
  if (!listing.damage.empty()) row["damage"] = listing.damage;
  return row;
}

// Sound entries and damaged ones.
Report inventory(const std::vector<Listing>& listings) {
  Report report = {{"entries", Report::array()}, {"damaged", Report::array()}};
  std::uint64_t bytes = 0;
  for (const Listing& listing : listings) {
    report[listing.damage.empty() ? "entries" : "damaged"].push_back(listing_report(listing));
    bytes += listing.bytes;
  }
  report["bytes"] = bytes;
  return report;
}

// A root that is not there yet is an empty one, but it may also be a slip.
bool is_missing(const jit_cache::Root& root) {
  std::error_code error;
  const fs::file_status status = fs::status(root.path, error);
  if (fs::exists(status) && !fs::is_directory(status)) {
    fail(ErrorCode::invalid_argument, "the cache root {} is not a folder", root.path.string());
  }
  return status.type() == fs::file_type::not_found;
}

void warn_if_missing(const jit_cache::Root& root) {
  if (is_missing(root)) tell("ingot: warning: {} does not exist\n", root.path.string());
}

// Returns the exit status.
int add_problems(Report& report, const Strings& problems) {
  report["problems"] = problems;
  for (const std::string& problem : problems) tell("ingot: {}\n", problem);
  return problems.empty() ? kSuccess : kFailure;
}

int show_cache(const Arguments& arguments, bool verify) {
  const Settings settings(arguments.runtime);
  std::vector<Listing> listings;
  Strings roots;
  Strings problems;
  for (const jit_cache::Root& root : settings.cache.roots) {
    if (verify && !root.writable && is_missing(root)) {
      problems.push_back(fmt::format("the read-only root {} does not exist", root.path.string()));
    } else {
      warn_if_missing(root);
    }
    for (Listing& listing : survey(root, &problems)) listings.push_back(std::move(listing));
    roots.push_back(root.path);
  }
  Report report = inventory(listings);
  report["roots"] = roots;
  const int status = add_problems(report, problems);
  if (arguments.json) {
    print_json(report);
  } else {
    if (!verify) {
      print_table(report["entries"], {"op", "program", "target", "compiler", "bytes", "writable", "key"});
    }
    print_table(report["damaged"], {"path", "damage"});
    show("{} sound, {} damaged, {} bytes in {}\n", report["entries"].size(), report["damaged"].size(),
         report["bytes"].get<std::uint64_t>(), roots.empty() ? "no cache folder" : join(roots));
  }
  return verify && !report["damaged"].empty() ? kFailure : status;
}

}  // namespace

int cache_ls(const Arguments& arguments) { return show_cache(arguments, false); }

int cache_verify(const Arguments& arguments) { return show_cache(arguments, true); }

int cache_prune(const Arguments& arguments) {
  const jit_cache::PruneLimits limits = limits_of(arguments);
  const std::vector<jit_cache::Root> roots = Settings(arguments.runtime).cache.roots;
  if (roots.empty() || !roots.front().writable) {
    refuse("--cache-dir", "is needed, since there is no home folder");
  }
  warn_if_missing(roots.front());
  const jit_cache::PruneResult result = prune(roots.front(), limits);

  Report report = inventory(result.kept);
  const Report gone = inventory(result.removed);
  report["damaged"] = gone["damaged"];
  report["removed"] = result.removed.size();
  report["removed_bytes"] = gone["bytes"];
  const int status = add_problems(report, result.problems);
  if (arguments.json) {
    print_json(report);
  } else {
    show("removed {} entries ({} damaged); {} remain, with {} bytes, in {}\n", result.removed.size(),
         gone["damaged"].size(), result.kept.size(), report["bytes"].get<std::uint64_t>(),
         roots.front().path.string());
  }
  return status;
}

}  // namespace ingot::cli
