#include "jit_cache/root.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "runtime/base/error.h"

namespace ingot::jit_cache {
namespace {

constexpr std::string_view kOrAccept =
    "or accept the risk with allow_world_writable_cache (INGOT_ALLOW_WORLD_WRITABLE_CACHE=1)";

bool world_writable(const fs::path& path, struct stat& status) {
  // A device such as /dev/null is no root at all, and fails as one.
  return ::stat(path.c_str(), &status) == 0 && (status.st_mode & S_IWOTH) != 0 && S_ISDIR(status.st_mode);
}

bool only_ours(const struct stat& status) {
  return status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// In a folder such as /tmp, a name belongs to whoever takes it first.
std::string planting_along(fs::path path) {
  for (; path.has_relative_path(); path = path.parent_path()) {
    struct stat parent {};
    struct stat child {};
    if (!world_writable(path.parent_path(), parent) || ::lstat(path.c_str(), &child) != 0) continue;
    if (child.st_uid == 0 || child.st_uid == ::geteuid() || child.st_uid == parent.st_uid) continue;
    return fmt::format(
        "any user can write {}, and {} belongs to another one (user {}); choose another folder, {}",
        path.parent_path().string(), path.string(), child.st_uid, kOrAccept);
  }
  return {};
}

// These two say how another user could have put code there; or else nothing.
std::string planting_of(const Root& root, const fs::path& path) {
  if (root.may_be_world_writable) return {};
  std::error_code error;
  const std::string direct = planting_along(path);
  return direct.empty() ? planting_along(fs::weakly_canonical(path, error)) : direct;
}

std::string exposure_of(const Root& root, const std::string& target) {
  const fs::path top = root.path / kFormatFolder;
  for (const fs::path& path : {root.path, top, top / target}) {
    if (struct stat status{}; !root.may_be_world_writable && world_writable(path, status)) {
      return fmt::format("any user can write {}; run `chmod -R o-w` on it if you trust what it holds, {}",
                         path.string(), kOrAccept);
    }
  }
  return planting_of(root, top / target);
}

bool is_private(const struct stat& status) { return S_ISDIR(status.st_mode) && only_ours(status); }

// The first name that is this user's alone or is free, so that taking a name does not deny anyone a cache.
fs::path private_folder(const Root& root) {
  for (int taken = 0;; ++taken) {
    fs::path folder =
        root.path / fmt::format("ingot-user-{}{}", ::geteuid(), taken > 0 ? fmt::format("-{}", taken) : "");
    if (struct stat status{}; ::lstat(folder.c_str(), &status) != 0 || is_private(status)) return folder;
  }
}

void make_private(const fs::path& folder) {
  if (::mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_io("create", folder);
  if (struct stat status{}; ::lstat(folder.c_str(), &status) == 0 && is_private(status)) return;
  ::rmdir(folder.c_str());
  fail(ErrorCode::io_failed, "{} cannot be made private to this user; choose another cache folder, {}",
       folder.string(), kOrAccept);
}

Decoded inspect_once(const Location& location) {
  // Opening a pipe must not block.
  const File file(location.path, O_RDONLY | O_NONBLOCK);
  if (!file.is_open() && (errno == ENOENT || errno == ENOTDIR)) return {};
  // The open file is what counts: where others can write a folder, they can swap what a path leads to.
  struct stat status {};
  if (!file.is_open() || ::fstat(file.descriptor(), &status) != 0) fail_io("read", location.path);
  if (!S_ISREG(status.st_mode)) return {std::nullopt, "it is not a regular file"};
  if (static_cast<std::size_t>(status.st_size) > kMaxFileBytes) return {std::nullopt, "it is too large"};
  if (location.writers != Writers::anyone && (status.st_mode & S_IWOTH) != 0) {
    fail(ErrorCode::io_failed, "any user can write {}; remove it, {}", location.path.string(), kOrAccept);
  }
  if (location.writers == Writers::this_user && !only_ours(status)) {
    fail(ErrorCode::io_failed, "another user can write {}; remove it", location.path.string());
  }
  return decode(read_rest(file, location.path), location.id);
}

}  // namespace

std::vector<Shelf> shelves_of(const Root& root, const std::optional<std::string>& target, Strings& problems) {
  const auto list = [&](const fs::path& folder) {
    try {
      return list_folder(folder);
    } catch (const Error& error) {
      const bool closed =
          ::faccessat(AT_FDCWD, folder.c_str(), R_OK | X_OK, AT_EACCESS) != 0 && errno == EACCES;
      problems.push_back(error.what() +
                         (closed ? fmt::format("; run `chmod -R a+rX {}`, and check the folders above it",
                                               root.path.string())
                                 : ""));
      return Strings();
    }
  };
  std::vector<Shelf> shelves;
  const auto add = [&](const fs::path& folder, Writers writers) {
    const fs::path top = folder / kFormatFolder;
    for (const std::string& each : target ? Strings{*target} : list(top)) {
      Shelf shelf{top / each, each, root.may_be_world_writable ? Writers::anyone : writers, list(top / each)};
      if (shelf.names.empty()) continue;
      const std::string risk =
          writers == Writers::this_user ? planting_of(root, folder) : exposure_of(root, each);
      if (risk.empty()) {
        shelves.push_back(std::move(shelf));
      } else {
        problems.push_back(fmt::format("{} is not used, since {}", shelf.path.string(), risk));
      }
    }
  };
  add(root.path, Writers::owner_and_group);
  std::error_code error;
  if (const fs::path own = private_folder(root); fs::exists(own, error)) add(own, Writers::this_user);
  return shelves;
}

fs::path shelf_to_write(const Root& root, const std::string& target) {
  if (const std::string risk = planting_of(root, root.path); !risk.empty()) {
    refuse("cache_dir", "is to hold code that will run, but {}", risk);
  }
  const fs::path inside = fs::path(kFormatFolder) / target;
  const bool common =
      exposure_of(root, target).empty() && (can_write(root.path / inside) || !can_write(root.path));
  return (common ? root.path : private_folder(root)) / inside;
}

fs::path make_room(const Root& root, const EntryId& id) {
  const fs::path shelf = shelf_to_write(root, id.target);
  if (shelf != root.path / kFormatFolder / id.target) make_private(shelf.parent_path().parent_path());
  create_folders(shelf, Readers::everyone);
  return shelf / file_name(id);
}

Decoded inspect(const Location& location) {
  // A stale handle on a network file system is gone by the second try.
  for (int attempt = 1;; ++attempt) {
    try {
      return inspect_once(location);
    } catch (const Error& failure) {
      if (attempt == 2) return {std::nullopt, failure.what(), true};
    }
  }
}

}  // namespace ingot::jit_cache
