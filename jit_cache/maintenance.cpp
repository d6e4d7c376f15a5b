#include "jit_cache/maintenance.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>

namespace ingot::jit_cache {
namespace {

// No live writer keeps a temporary file or a lock this long.
constexpr std::chrono::hours kAbandonedAfter{1};

std::chrono::seconds idle_time(const struct stat& status) {
  return std::chrono::seconds(std::time(nullptr) - std::max(status.st_atime, status.st_mtime));
}

template <class Visit>
Strings for_each_file(const Root& root, Visit visit) {
  Strings problems;
  for (const Shelf& shelf : shelves_of(root, std::nullopt, problems)) {
    for (const std::string& name : shelf.names) {
      // Whatever makes this fail will show when the file is read.
      struct stat status {};
      if (::stat((shelf.path / name).c_str(), &status) != 0) status.st_atime = std::time(nullptr);
      visit(shelf, shelf.path / name, status);
    }
  }
  return problems;
}

void remove_leftovers(const Root& root) {
  for_each_file(root, [](const Shelf& shelf, const fs::path& path, const struct stat& status) {
    const std::string name = path.filename();
    const std::string entry_name = name.substr(0, name.find('.', name.find('.') + 1));
    const bool leftover = name.ends_with(kTemporarySuffix) || name.ends_with(kLockSuffix);
    if (leftover && parse_file_name(shelf.target, entry_name) && idle_time(status) > kAbandonedAfter) {
      ::unlink(path.c_str());
    }
  });
}

}  // namespace

std::vector<Listing> survey(const Root& root, Strings* problems) {
  std::vector<Listing> listings;
  const Strings found =
      for_each_file(root, [&](const Shelf& shelf, const fs::path& path, const struct stat& status) {
        const std::optional<EntryId> id = parse_file_name(shelf.target, path.filename().string());
        if (!id) return;
        Listing listing{{*id, path, root, shelf.writers},
                        static_cast<std::uint64_t>(status.st_size),
                        idle_time(status),
                        {},
                        {}};
        Decoded decoded = inspect(listing.location);
        if (!decoded.entry && decoded.damage.empty()) return;
        if (root.writable) {
          const std::array<timespec, 2> times = {status.st_atim, timespec{0, UTIME_OMIT}};
          ::utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
        }
        if (decoded.entry) listing.notes = std::move(decoded.entry->notes);
        listing.damage = std::move(decoded.damage);
        listing.unreadable = decoded.unreadable;
        listings.push_back(std::move(listing));
      });
  if (problems != nullptr) problems->insert(problems->end(), found.begin(), found.end());
  return listings;
}

PruneResult prune(const Root& root, const PruneLimits& limits) {
  remove_leftovers(root);
  PruneResult result;
  std::vector<Listing> listings = survey(root, &result.problems);
  std::stable_sort(listings.begin(), listings.end(),
                   [](const Listing& left, const Listing& right) { return left.idle < right.idle; });
  std::uint64_t sound_bytes = 0;
  for (Listing& listing : listings) {
    const bool may_be_sound = listing.damage.empty() || listing.unreadable;
    if (may_be_sound) sound_bytes += listing.bytes;
    const bool keep = may_be_sound && sound_bytes <= limits.max_bytes.value_or(sound_bytes) &&
                      listing.idle <= limits.max_idle.value_or(listing.idle);
    if (!keep && std::remove(listing.location.path.c_str()) != 0 && errno != ENOENT) {
      fail_io("remove", listing.location.path);
    }
    (keep ? result.kept : result.removed).push_back(std::move(listing));
  }
  return result;
}

}  // namespace ingot::jit_cache
