// Listing, checking and bounding a cache. All of it is safe while servers use the cache.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "jit_cache/cache.h"

namespace ingot::jit_cache {

struct Listing {
  Location location;
  std::uint64_t bytes = 0;
  // Since it was written or used.
  std::chrono::seconds idle{};
  std::map<std::string, std::string> notes;
  std::string damage;       // empty if it is sound
  bool unreadable = false;  // `damage` says why; it may be sound all the same
};

// Reads and checks every entry, leaving its time of last use as it was. For folders that cannot be read or
// trusted, it adds the cause to `problems`.
std::vector<Listing> survey(const Root& root, Strings* problems = nullptr);

struct PruneLimits {
  std::optional<std::uint64_t> max_bytes;
  std::optional<std::chrono::seconds> max_idle;
};

struct PruneResult {
  std::vector<Listing> kept;
  std::vector<Listing> removed;
  Strings problems;  // as survey()'s
};

// Removes damaged entries and what dead writers left, then the longest idle entries until the limits
// hold. Files that are not Ingot's stay. Throws Error(io_failed) if an entry cannot be removed.
PruneResult prune(const Root& root, const PruneLimits& limits);

}  // namespace ingot::jit_cache
