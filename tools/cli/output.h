// Each command builds one JSON report. With --json that is its output; otherwise tables are drawn from it.
#pragma once

#include <fmt/core.h>

#include "runtime/base/json.h"
#include "runtime/inspect/report.h"
#include "tools/cli/commands.h"

namespace ingot::cli {

template <class Value>
auto as_shown(const Value& value) {
  if constexpr (std::is_convertible_v<Value, std::string_view>) {
    return printable(value);
  } else {
    return value;
  }
}

template <class... Args>
void print_to(std::FILE* stream, fmt::string_view format, const Args&... args) {
  fmt::vprint(stream, format, fmt::make_format_args(args...));
}

// To standard output, and to standard error. The arguments may come from a user's file, and are made
// printable.
template <class... Args>
void show(fmt::format_string<const Args&...> format, const Args&... args) {
  print_to(stdout, format, as_shown(args)...);
}
template <class... Args>
void tell(fmt::format_string<const Args&...> format, const Args&... args) {
  print_to(stderr, format, as_shown(args)...);
}

void print_json(const Report& report);

// One line for each object in `rows`, under those of the given keys that any has. Prints nothing for no rows.
void print_table(const Report& rows, const Strings& columns);

Report report_of(const std::vector<Problem>& problems);

}  // namespace ingot::cli
