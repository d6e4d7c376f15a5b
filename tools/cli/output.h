// Each command builds one JSON report. With --json that is its output; otherwise tables are drawn from it.
#pragma once

#include "runtime/base/json.h"
#include "runtime/inspect/report.h"
#include "tools/cli/commands.h"

namespace ingot::cli {

void print_json(const Report& report);

// One line for each object in `rows`, under those of the given keys that any has. Prints nothing for no rows.
void print_table(const Report& rows, const Strings& columns);

Report report_of(const std::vector<Problem>& problems);

}  // namespace ingot::cli
