// A cache root, and the places in it where other users cannot put code. All of this touches the disk.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "jit_cache/entry.h"
#include "runtime/base/files.h"

namespace ingot::jit_cache {

inline constexpr std::string_view kFormatFolder = "v1";

struct Root {
  fs::path path;  // absolute
  bool writable = false;
  bool may_be_world_writable = false;
};

// Who may be able to write a file that is loaded.
enum class Writers : std::uint8_t { this_user, owner_and_group, anyone };

// A folder of one target's entries.
struct Shelf {
  fs::path path;
  std::string target;
  Writers writers = Writers::owner_and_group;
  Strings names;  // of its files
};

// The root's common shelves, then this user's private ones; of one target, or else of all. For those that
// cannot be read or trusted it adds the cause to `problems`. Paths can change, so ask again before each use.
std::vector<Shelf> shelves_of(const Root& root, const std::optional<std::string>& target, Strings& problems);

// Where the target's entries are written: the common shelf if that is safe and possible, and otherwise a
// private one. Nothing is made. Throws Error(invalid_argument) if another user may have planted the root.
fs::path shelf_to_write(const Root& root, const std::string& target);

// Makes that shelf, and returns the entry's path on it.
fs::path make_room(const Root& root, const EntryId& id);

// A file whose name says that it is an entry.
struct Location {
  EntryId id;
  fs::path path;
  Root root{};
  Writers writers = Writers::owner_and_group;
};

// Reads and checks the file. If it is gone, there is neither entry nor damage.
Decoded inspect(const Location& location);

}  // namespace ingot::jit_cache
