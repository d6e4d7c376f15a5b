#include "runtime/engine/shape_recorder.h"

#include <fcntl.h>

#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"

namespace ingot {
namespace {

File open_for_append(const fs::path& path) {
  // A pipe with no reader must fail rather than block.
  File file(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK);
  if (!file.is_open()) fail_io("write", path);
  return file;
}

// A slip of the path must not spoil some other file. The first line tells, and stays sound whatever
// other writers are doing.
void check_is_recording(const File& file, const fs::path& path) {
  std::array<char, 4096> start{};
  const ssize_t count = ::pread(file.descriptor(), start.data(), start.size(), 0);
  if (count <= 0) return;
  const std::string_view text(start.data(), static_cast<std::size_t>(count));
  const auto first = nlohmann::json::parse(text.substr(0, text.find('\n')), nullptr, false);
  if (!first.is_object() || !first.contains("op") || first.contains("schema")) {
    fail(ErrorCode::io_failed, "{} holds something other than shapes in JSON Lines", path.string());
  }
}

std::string shape_line(const Operator& op, const FeatureValues& shape) {
  std::string line = fmt::format(R"({{"op": "{}")", op.manifest.op);
  const Features& features = op.manifest.features;
  for (std::size_t i = Features::kFirstOfCall; i < features.size(); ++i) {
    if (std::isnan(shape[i])) continue;
    const std::string value = features[i].format(shape[i]);
    line += fmt::format(", {}: {}", nlohmann::json(features[i].name).dump(),
                        features[i].type == Feature::Type::choice ? nlohmann::json(value).dump() : value);
  }
  return line + "}\n";
}

}  // namespace

ShapeRecorder::ShapeRecorder(fs::path file, Logger& logger)
    : file_(std::move(file)), logger_(logger), seen_(2 * kMostShapes) {
  try {
    check_is_recording(open_for_append(file_), file_);
  } catch (const Error& error) {
    refuse("record_shapes", "must name a new file or an earlier recording: {}", error.what());
  }
}

std::atomic<std::uint64_t>& ShapeRecorder::slot_of(std::uint64_t hash) {
  for (std::uint64_t probe = hash >> 1;; ++probe) {
    std::atomic<std::uint64_t>& slot = seen_[probe % (2 * kMostShapes)];
    const std::uint64_t held = slot.load(std::memory_order_relaxed);
    if (held == hash || held == 0) return slot;
  }
}

void ShapeRecorder::note(const Operator& op, const FeatureValues& given, const FeatureValues& completed) {
  if (full_.load(std::memory_order_relaxed)) return;
  const Features& features = op.manifest.features;
  FeatureValues shape = unknown_features();
  shape[0] = static_cast<double>(op.index);
  for (std::size_t i = Features::kFirstOfCall; i < features.size(); ++i) {
    if (features[i].source == Feature::Source::caller || !std::isnan(given[i])) shape[i] = completed[i];
  }
  const std::string_view bytes(reinterpret_cast<const char*>(shape.data()), features.size() * sizeof(double));
  const std::uint64_t hash = std::hash<std::string_view>{}(bytes) | 1;
  if (slot_of(hash).load(std::memory_order_relaxed) == hash) return;

  const std::lock_guard lock(mutex_);
  if (slot_of(hash).load(std::memory_order_relaxed) == hash) return;
  if (count_ == kMostShapes) {
    full_ = true;
    logger_.warn_once("recording full", fmt::format("{} shapes have been recorded in {}; no more will be",
                                                    kMostShapes, file_.string()));
    return;
  }
  slot_of(hash).store(hash, std::memory_order_relaxed);
  ++count_;
  try {
    append(shape_line(op, shape));
  } catch (const Error& error) {
    logger_.warn_once("recording", fmt::format("shapes are missing from the recording: {}", error.what()));
  }
}

void ShapeRecorder::append(const std::string& line) {
  // Opened each time, so that the file can be moved away while the server runs.
  const File file = open_for_append(file_);
  const ssize_t count = ::write(file.descriptor(), line.data(), line.size());
  if (count == static_cast<ssize_t>(line.size())) return;
  if (count >= 0) {
    // The disk is full, and half a line would make the whole file unreadable.
    const off_t end = ::lseek(file.descriptor(), 0, SEEK_CUR);
    if (end == ::lseek(file.descriptor(), 0, SEEK_END))
      std::ignore = ::ftruncate(file.descriptor(), end - count);
    errno = ENOSPC;
  }
  fail_io("write", file_);
}

}  // namespace ingot
