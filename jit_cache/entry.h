// One cache entry and its self-checking file format, which docs/cache.md describes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace ingot::jit_cache {

// Where an entry belongs. `key` and `producer` are lower-case hexadecimal.
struct EntryId {
  std::string target;
  std::string key;
  std::string producer;  // the build of the compiler that made it

  bool operator==(const EntryId&) const = default;
};

struct Entry {
  EntryId id;
  std::map<std::string, std::string> notes;  // one line each; names hold no '='
  std::string payload;

  // Empty if there is no such note.
  [[nodiscard]] std::string note(const std::string& name) const;
};

std::string encode(const Entry& entry);

// Either the entry or what is wrong with the bytes.
struct Decoded {
  std::optional<Entry> entry;
  std::string damage;
  // The bytes could not be had, which may pass: the entry must not be removed for it.
  bool unreadable = false;

  [[nodiscard]] bool damaged() const { return !damage.empty() && !unreadable; }
};

// `expected` comes from the file's name, so a misnamed entry counts as damaged.
Decoded decode(std::string_view bytes, const EntryId& expected);

// "<key>-<producer>.bin"
std::string file_name(const EntryId& id);
std::optional<EntryId> parse_file_name(std::string_view target, std::string_view name);

}  // namespace ingot::jit_cache
