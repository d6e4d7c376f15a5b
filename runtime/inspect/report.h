// What the command prints with --json, and the API returns as text.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <string>

#include "ingot/runtime.h"

namespace ingot {

using Report = nlohmann::ordered_json;

// Paths need not be UTF-8. The text is ASCII, so that no control character reaches a terminal.
inline std::string text_of(const Report& report) {
  return report.dump(2, ' ', true, Report::error_handler_t::replace);
}

inline Report report_of(const std::vector<LoadedProgram>& programs) {
  Report rows = Report::array();
  for (const LoadedProgram& p : programs) {
    rows.push_back({{"device", p.device},
                    {"op", p.op},
                    {"program", p.program},
                    {"target", p.target},
                    {"key", p.key},
                    {"compiled", p.compiled},
                    {"seconds", p.seconds}});
  }
  return rows;
}

inline double rounded(double value, int decimals) {
  const double scale = std::pow(10, decimals);
  return std::round(value * scale) / scale;
}

}  // namespace ingot
