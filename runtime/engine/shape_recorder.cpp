#include "runtime/engine/shape_recorder.h"

#include <nlohmann/json.hpp>

#include "runtime/base/error.h"

namespace ingot {
namespace {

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

ShapeRecorder::ShapeRecorder(fs::path path, Logger& logger, std::chrono::milliseconds patience)
    : path_(std::move(path)),
      file_(std::make_shared<RecordingFile>(path_)),
      watchdog_(patience),
      logger_(logger),
      seen_(2 * kMostShapes) {
  try {
    watchdog_.run(path_, [file = file_] {
      try {
        file->open();
      } catch (const Error& error) {
        refuse("record_shapes", "must name a new file or an earlier recording: {}", error.what());
      }
    });
  } catch (const Error& error) {
    if (error.code() == ErrorCode::invalid_argument) throw;
    warn_of_loss(error);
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
  if (full_ || slot_of(hash).load(std::memory_order_relaxed) == hash) return;
  slot_of(hash).store(hash, std::memory_order_relaxed);
  try {
    full_ = ++count_ > kMostShapes ||
            !watchdog_.run(path_, [file = file_, line = shape_line(op, shape)] { return file->add(line); });
  } catch (const Error& error) {
    warn_of_loss(error);
  }
  if (full_)
    logger_.warn_once("recording full",
                      fmt::format("the recording {} is full; no more shapes will be added", path_.string()));
}

void ShapeRecorder::warn_of_loss(const Error& error) {
  logger_.warn_once("recording", fmt::format("shapes are missing from the recording: {}", error.what()));
}

}  // namespace ingot
