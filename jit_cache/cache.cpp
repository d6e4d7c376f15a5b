#include "jit_cache/cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "runtime/base/error.h"

namespace ingot::jit_cache {
namespace {

struct Search {
  std::vector<Location> locations;
  Strings problems;
  bool publishing_tells = false;
};

Search search(const Root& root, const std::string& target, const std::string& key) {
  Search found;
  for (const Shelf& shelf : shelves_of(root, target, found.problems)) {
    for (const std::string& name : shelf.names) {
      const std::optional<EntryId> id = name.starts_with(key) ? parse_file_name(target, name) : std::nullopt;
      if (id && id->key == key) found.locations.push_back({*id, shelf.path / name, root, shelf.writers});
    }
  }
  std::error_code error;
  if (!root.writable && found.problems.empty() && !fs::is_directory(root.path, error)) {
    found.problems.push_back(
        fmt::format("the read-only root {} {}", root.path.string(),
                    fs::exists(root.path, error) ? "is not a folder" : "does not exist"));
  }
  found.publishing_tells = root.writable && !found.problems.empty() && !can_write(root.path);
  return found;
}

// Pruning goes by the time of access, which a mount with noatime does not keep. The owner can set that alone;
// others who may write the file can set only both times.
void mark_used(const Location& location) {
  const std::array<timespec, 2> access_only = {timespec{0, UTIME_NOW}, timespec{0, UTIME_OMIT}};
  if (::utimensat(AT_FDCWD, location.path.c_str(), access_only.data(), 0) != 0) {
    ::utimensat(AT_FDCWD, location.path.c_str(), nullptr, 0);
  }
}

}  // namespace

Cache::Cache(CacheOptions options, Logger& logger)
    : options_(std::move(options)), logger_(logger), watchdog_(options_.patience) {}

const Root* Cache::writable_root() const {
  for (const Root& root : roots()) {
    if (root.writable) return &root;
  }
  return nullptr;
}

std::vector<Location> Cache::locate(const std::string& target, const std::string& key,
                                    Strings* problems) const {
  std::vector<Location> locations;
  for (const Root& root : roots()) {
    Search found;
    try {
      found = watchdog_.run(root.path, [=] { return search(root, target, key); });
    } catch (const Error& error) {
      found.problems = {error.what()};
    }
    locations.insert(locations.end(), found.locations.begin(), found.locations.end());
    for (const std::string& problem : found.problems) {
      if (!found.publishing_tells) logger_.warn_once(problem, "passing over part of the cache: " + problem);
      if (problems != nullptr) problems->push_back(problem);
    }
  }
  return locations;
}

std::optional<Entry> Cache::read(const Location& location, Strings* problems) {
  const fs::path& place = location.root.path;
  Decoded decoded;
  try {
    decoded = watchdog_.run(place, [location] {
      Decoded result = inspect(location);
      if (result.entry) mark_used(location);
      return result;
    });
    // Under the lock and after a second look, lest a peer's repair be removed instead.
    if (decoded.damaged() && location.root.writable) {
      const BuildLock guard(
          watchdog_, place, [location] { return location.path; }, BuildLock::Wait::no);
      watchdog_.run(place, [location, busy = guard.timed_out()] {
        std::error_code ignored;
        if (!busy && inspect(location).damaged()) fs::remove(location.path, ignored);
      });
    }
  } catch (const Error& error) {
    decoded = {std::nullopt, error.what(), true};
  }
  if (decoded.damage.empty()) return std::move(decoded.entry);

  const std::string problem = decoded.unreadable
                                  ? decoded.damage
                                  : fmt::format("{} is damaged: {}", location.path.string(), decoded.damage);
  if (logger_.warn_once(decoded.unreadable ? problem : location.path.string(),
                        "ignoring a cache entry: " + problem) &&
      decoded.damaged()) {
    ++damaged_count_;
  }
  if (problems != nullptr) problems->push_back(problem);
  return std::nullopt;
}

std::optional<Entry> Cache::find(const EntryId& id) {
  for (const Location& location : locate(id.target, id.key)) {
    if (location.id != id) continue;
    if (std::optional<Entry> entry = read(location)) return entry;
  }
  return std::nullopt;
}

BuildLock Cache::lock(const EntryId& id) const {
  const Root* root = writable_root();
  if (root == nullptr) return {};
  return {watchdog_, root->path, [root = *root, id] { return make_room(root, id); }, BuildLock::Wait::yes};
}

void Cache::publish(const Entry& entry) const {
  const Root* root = writable_root();
  if (root == nullptr) {
    fail(ErrorCode::io_failed,
         "there is no cache folder, since there is no home folder: set INGOT_CACHE_DIR");
  }
  // No fsync: what a crash leaves half-written fails its checksum and is rebuilt.
  watchdog_.run(root->path, [root = *root, id = entry.id, bytes = encode(entry)] {
    write_file_atomically(make_room(root, id), bytes, Readers::everyone);
  });
}

}  // namespace ingot::jit_cache
