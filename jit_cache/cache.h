// The disk cache: keys and bytes under <root>/v1/<target>/, in one writable root and any number of
// read-only ones. Reading takes no lock and writes nothing but the time of use, unless it removes a damaged
// entry.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <vector>

#include "jit_cache/build_lock.h"
#include "jit_cache/entry.h"
#include "jit_cache/root.h"
#include "runtime/base/logger.h"

namespace ingot::jit_cache {

struct CacheOptions {
  std::vector<Root> roots;  // in search order; at most one is writable
  // How long to wait for another process's compile, or for the file system, before going on without it.
  std::chrono::milliseconds patience = Watchdog::kPatience;
};

// No root can stop a server or hold it up for long. Look-ups pass over what they cannot read or trust, warn
// of it, and add the cause to `problems`.
class Cache {
 public:
  Cache(CacheOptions options, Logger& logger);

  [[nodiscard]] const std::vector<Root>& roots() const { return options_.roots; }
  // Null if there is none.
  [[nodiscard]] const Root* writable_root() const;

  // Every producer's entry for the key, in search order.
  [[nodiscard]] std::vector<Location> locate(const std::string& target, const std::string& key,
                                             Strings* problems = nullptr) const;

  // A damaged entry is reported once, removed if it may be, and read as absent.
  std::optional<Entry> read(const Location& location, Strings* problems = nullptr);
  // The first sound entry with exactly this ID.
  std::optional<Entry> find(const EntryId& id);

  // Look again once this returns: the last holder has probably published the entry.
  [[nodiscard]] BuildLock lock(const EntryId& id) const;

  // Throws Error.
  void publish(const Entry& entry) const;

  [[nodiscard]] std::uint64_t damaged_count() const { return damaged_count_; }

 private:
  CacheOptions options_;
  Logger& logger_;
  mutable Watchdog watchdog_;
  std::atomic<std::uint64_t> damaged_count_ = 0;
};

}  // namespace ingot::jit_cache
