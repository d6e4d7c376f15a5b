// Appends each distinct shape that is served to a shape file, which any number of processes may share.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "runtime/base/logger.h"
#include "runtime/engine/recording_file.h"
#include "runtime/engine/registry.h"

namespace ingot {

class ShapeRecorder {
 public:
  static constexpr std::size_t kMostShapes = RecordingFile::kMostLines;

  // Throws Error(invalid_argument) if the file cannot be written, or holds something other than shapes.
  ShapeRecorder(fs::path path, Logger& logger, std::chrono::milliseconds patience);

  // `given` is the call as it came, and `completed` as it is routed. A shape seen before costs a hash and
  // a look-up, with no lock.
  void note(const Operator& op, const FeatureValues& given, const FeatureValues& completed);

 private:
  // The slot that holds the hash, or the empty one where it belongs.
  std::atomic<std::uint64_t>& slot_of(std::uint64_t hash);
  void warn_of_loss(const Error& error);

  fs::path path_;
  std::shared_ptr<RecordingFile> file_;  // shared with work that the watchdog leaves behind
  Watchdog watchdog_;
  Logger& logger_;
  std::vector<std::atomic<std::uint64_t>> seen_;  // about half full at most
  std::atomic<bool> full_ = false;
  std::mutex mutex_;
  std::size_t count_ = 0;
};

}  // namespace ingot
