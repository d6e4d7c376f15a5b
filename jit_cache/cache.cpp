#include "jit_cache/cache.h"

#include <fcntl.h>

#include <cerrno>

#include "runtime/base/error.h"

namespace ingot::jit_cache {
namespace {

// The only way to a path in a root, so that none goes unchecked.
fs::path path_in(const Root& root, const EntryId& id) {
  const fs::path inside = fs::path(kFormatFolder) / id.target / file_name(id);
  require_protected(root, inside);
  return root.path / inside;
}

bool closed_to_us(const fs::path& folder) {
  return !File(folder, O_RDONLY | O_DIRECTORY).is_open() && errno == EACCES;
}

}  // namespace

Decoded inspect(const Location& location) {
  std::error_code error;
  const fs::file_status status = fs::status(location.path, error);
  if (!fs::exists(status)) return {};
  // Opening a pipe would block.
  if (!fs::is_regular_file(status)) return {std::nullopt, "it is not a regular file"};
  if (fs::file_size(location.path, error) > kMaxFileBytes && !error) return {std::nullopt, "it is too large"};
  // A stale handle on a network file system is gone by the second try.
  for (int attempt = 1;; ++attempt) {
    try {
      return decode(read_file(location.path), location.id);
    } catch (const Error& failure) {
      if (!fs::exists(location.path, error)) return {};
      if (attempt == 2) return {std::nullopt, failure.what(), true};
    }
  }
}

Cache::Cache(CacheOptions options, Logger& logger) : options_(std::move(options)), logger_(logger) {
  for (const Root& root : roots()) require_protected(root);
}

const Root* Cache::writable_root() const {
  for (const Root& root : roots()) {
    if (root.writable) return &root;
  }
  return nullptr;
}

std::vector<Location> Cache::locate(const std::string& target, const std::string& key) const {
  std::vector<Location> locations;
  for (const Root& root : roots()) {
    const fs::path folder = root.path / kFormatFolder / target;
    // A closed writable root is reported when publishing fails.
    if (!root.writable && closed_to_us(folder)) {
      logger_.warn_once(root.path, fmt::format("ignoring the cache root {0}, which this user may not read; "
                                               "run `chmod -R a+rX {0}`, and check the folders above it",
                                               root.path.string()));
    }
    for (const std::string& name : list_folder(folder)) {
      if (!name.starts_with(key)) continue;
      const std::optional<EntryId> id = parse_file_name(target, name);
      if (id && id->key == key) locations.push_back({*id, path_in(root, *id), root.writable});
    }
  }
  return locations;
}

std::optional<Entry> Cache::read(const Location& location) {
  Decoded decoded = inspect(location);
  if (decoded.unreadable) {
    logger_.warn_once(location.path, "ignoring a cache entry: " + decoded.damage);
  } else if (decoded.damaged()) {
    const std::string message =
        fmt::format("ignoring damaged cache entry {}: {}", location.path.string(), decoded.damage);
    if (logger_.warn_once(location.path, message)) ++damaged_count_;
    // Under the lock and after a second look, lest a peer's repair be removed instead.
    if (location.writable) {
      const BuildLock guard(location.path.string() + std::string(kLockSuffix), {});
      std::error_code ignored;
      if (!guard.timed_out() && inspect(location).damaged()) fs::remove(location.path, ignored);
    }
  }
  return std::move(decoded.entry);
}

std::optional<Entry> Cache::find(const EntryId& id) {
  for (const Root& root : roots()) {
    if (std::optional<Entry> entry = read({id, path_in(root, id), root.writable})) return entry;
  }
  return std::nullopt;
}

BuildLock Cache::lock(const EntryId& id) const {
  const Root* root = writable_root();
  if (root == nullptr) return {};
  return {path_in(*root, id).string() + std::string(kLockSuffix), options_.lock_patience};
}

void Cache::publish(const Entry& entry) const {
  const Root* root = writable_root();
  if (root == nullptr) {
    fail(ErrorCode::io_failed,
         "there is no cache folder, since there is no home folder: set INGOT_CACHE_DIR");
  }
  // No fsync: what a crash leaves half-written fails its checksum and is rebuilt.
  write_file_atomically(path_in(*root, entry.id), encode(entry), Readers::everyone);
}

}  // namespace ingot::jit_cache
