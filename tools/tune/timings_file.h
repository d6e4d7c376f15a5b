// The tuner's times on disk: JSON Lines, with a heading for each setting and then a row for each shape. See
// docs/routes.md.
#pragma once

#include "runtime/base/files.h"
#include "runtime/inspect/report.h"
#include "tools/tune/timings.h"

namespace ingot::tune {

class TimingsFile {
 public:
  // A file that does not exist is empty, and with no path nothing is kept. Throws FileError.
  TimingsFile(fs::path path, const Registry& registry);

  // Null if there are none.
  [[nodiscard]] const Timings* find(const Shape& shape, const Setting& setting) const;
  // The setting of the operator's last line.
  [[nodiscard]] std::optional<Setting> latest_setting(const Operator& op) const;
  [[nodiscard]] std::vector<Shape> shapes_in(const Operator& op, const Setting& setting) const;

  // These write the file, which is whole at every moment. The first lets a bad path fail before any timing.
  void save() const;
  void add(const Timings& timings, const Setting& setting);

 private:
  struct Line {
    Setting setting;
    Timings timings;
  };

  // What the rows after it share. They name candidates by position in `ids`.
  struct Heading {
    const Operator* op;
    Setting setting;
    Strings ids;
  };

  void read_row(const Json& row, const Registry& registry);
  void append(const Report& line);
  void keep(Line line);

  fs::path path_;
  std::string text_;
  std::optional<Heading> heading_;  // the last
  std::vector<Line> lines_;
  std::multimap<std::string, std::size_t> by_words_;  // of a shape: its lines, in order
};

}  // namespace ingot::tune
