#include "tools/cli/output.h"

#include <fmt/core.h>

#include <algorithm>

namespace ingot::cli {
namespace {

std::string cell_text(const Report& row, const std::string& column) {
  const auto value = row.find(column);
  if (value == row.end() || value->is_null()) return "-";
  if (value->is_boolean()) return value->get<bool>() ? "yes" : "no";
  if (value->is_number()) return format_number(value->get<double>());
  if (value->is_array()) return join(value->get<Strings>());
  return value->get<std::string>();
}

}  // namespace

void print_json(const Report& report) { fmt::print("{}\n", text_of(report)); }

void print_table(const Report& rows, const Strings& columns) {
  if (rows.empty()) return;
  Strings lines(rows.size() + 1);
  for (const std::string& column : columns) {
    if (std::none_of(rows.begin(), rows.end(), [&](const Report& row) { return row.contains(column); }))
      continue;
    Strings cells = {column};
    for (const Report& row : rows) cells.push_back(printable(cell_text(row, column)));
    std::size_t width = 0;
    for (const std::string& cell : cells) width = std::max(width, cell.size());
    const bool numeric = std::any_of(
        rows.begin(), rows.end(), [&](const Report& row) { return row.value(column, Report()).is_number(); });
    for (std::size_t i = 0; i < lines.size(); ++i) {
      lines[i] +=
          numeric ? fmt::format("{:>{}}  ", cells[i], width) : fmt::format("{:<{}}  ", cells[i], width);
    }
  }
  for (const std::string& line : lines) fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
}

Report report_of(const std::vector<Problem>& problems) {
  Report list = Report::array();
  for (const Problem& p : problems) {
    list.push_back(
        {{"file", p.file}, {"line", p.line}, {"rule", p.rule}, {"cause", p.cause}, {"message", p.text()}});
  }
  return list;
}

int report_error(const Arguments& arguments, const Error& error) {
  fmt::print(stderr, "ingot: {}\n", error.what());
  if (arguments.json) print_json({{"error", {{"code", to_string(error.code())}, {"message", error.what()}}}});
  const bool bad_input =
      error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::invalid_file;
  return bad_input ? kBadInput : kFailure;
}

}  // namespace ingot::cli
