#include "jit_cache/root.h"

#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/error.h"

namespace ingot::jit_cache {
namespace {

[[noreturn]] void refuse_root(const Root& root, const std::string& cause, const std::string& remedy) {
  refuse(root.writable ? "cache_dir" : "readonly_cache_dirs",
         "names the cache root {}, which holds code that will run, but {}; {}, or accept the risk with "
         "allow_world_writable_cache (INGOT_ALLOW_WORLD_WRITABLE_CACHE=1)",
         root.path.string(), cause, remedy);
}

bool world_writable(const fs::path& path, struct stat& status) {
  // A device such as /dev/null is no root at all, and fails as one.
  return ::stat(path.c_str(), &status) == 0 && (status.st_mode & S_IWOTH) != 0 &&
         (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode));
}

// In a folder such as /tmp, a name belongs to whoever takes it first.
void require_unplanted(const Root& root, fs::path path) {
  for (; path.has_relative_path(); path = path.parent_path()) {
    struct stat parent {};
    struct stat child {};
    if (!world_writable(path.parent_path(), parent) || ::lstat(path.c_str(), &child) != 0) continue;
    if (child.st_uid == 0 || child.st_uid == ::geteuid() || child.st_uid == parent.st_uid) continue;
    refuse_root(root,
                fmt::format("any user can write {}, and {} belongs to another one (user {})",
                            path.parent_path().string(), path.string(), child.st_uid),
                "choose another folder");
  }
}

}  // namespace

void require_protected(const Root& root, const fs::path& inside) {
  if (root.may_be_world_writable) return;
  const auto require_closed = [&](const fs::path& path) {
    if (struct stat status{}; world_writable(path, status)) {
      refuse_root(root, "any user can write " + path.string(),
                  "choose a new folder, run `chmod -R o-w` on this one if you trust what it holds");
    }
  };
  fs::path path = root.path;
  require_closed(path);
  for (const fs::path& name : inside) require_closed(path /= name);

  require_unplanted(root, path);
  std::error_code error;
  if (const fs::path real = fs::weakly_canonical(path, error); !error && real != path) {
    require_unplanted(root, real);
  }
}

void require_protected(const Root& root) {
  require_protected(root, kFormatFolder);
  for (const std::string& target : list_folder(root.path / kFormatFolder)) {
    require_protected(root, fs::path(kFormatFolder) / target);
  }
}

}  // namespace ingot::jit_cache
