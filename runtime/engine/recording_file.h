// A shape file to which any number of processes add lines, each line only once.
#pragma once

#include <sys/types.h>

#include <unordered_set>

#include "runtime/base/watchdog.h"

namespace ingot {

// For one thread at a time. Throws Error(io_failed).
class RecordingFile {
 public:
  // Either keeps the file well within what Ingot reads.
  static constexpr std::size_t kMostLines = 1 << 16;
  static constexpr std::size_t kMostBytes = kMaxFileBytes / 2;

  explicit RecordingFile(fs::path path) : path_(std::move(path)) {}

  // Makes the file, or reads it. Throws if it holds something other than shapes.
  void open();
  // Adds the line unless it is there. Returns false if the file is full.
  bool add(std::string line);

 private:
  // Reads what has been added since the last time. Returns the last line if it is unfinished.
  std::string catch_up(const File& file);

  fs::path path_;
  Watchdog lock_waits_{std::chrono::seconds(2)};
  ino_t inode_ = 0;
  off_t read_to_ = 0;
  std::unordered_set<std::size_t> hashes_;  // of the lines up to there
  std::size_t distinct_bytes_ = 0;
};

}  // namespace ingot
