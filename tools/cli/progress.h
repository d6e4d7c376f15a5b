#pragma once

#include <cstddef>
#include <string>

namespace ingot::cli {

// How far a long job has got, on standard error: a bar on a terminal, and elsewhere a line at each tenth.
class Progress {
 public:
  explicit Progress(std::size_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { erase(); }

  void report(std::size_t done, const std::string& latest);
  // Makes way for a message.
  void erase();

 private:
  std::size_t total_;
  std::size_t next_tenth_ = 0;
  bool on_terminal_;
  bool drawn_ = false;
};

}  // namespace ingot::cli
