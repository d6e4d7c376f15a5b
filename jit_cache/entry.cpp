#include "jit_cache/entry.h"

#include <fmt/core.h>

#include "runtime/base/hash.h"
#include "runtime/base/text.h"

namespace ingot::jit_cache {
namespace {

constexpr std::string_view kMagic = "ingot-cache-entry 1\n";
constexpr std::string_view kExtension = ".bin";

bool is_hex(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string identity_line(const EntryId& id) {
  return fmt::format("{} {} {}", id.target, id.key, id.producer);
}

Decoded damaged(std::string cause) { return {std::nullopt, std::move(cause)}; }

}  // namespace

std::string Entry::note(const std::string& name) const {
  const auto found = notes.find(name);
  return found != notes.end() ? found->second : "";
}

std::string encode(const Entry& entry) {
  std::string bytes = fmt::format("{}{}\n", kMagic, identity_line(entry.id));
  for (const auto& [name, value] : entry.notes) bytes += fmt::format("{}={}\n", name, value);
  bytes += '\n';
  bytes += entry.payload;
  return bytes + sha256(bytes);
}

Decoded decode(std::string_view bytes, const EntryId& expected) {
  if (bytes.size() < kMagic.size() + kDigestBytes) {
    return damaged(bytes.empty() ? "it is empty" : "it is cut short");
  }
  if (!bytes.starts_with(kMagic)) return damaged("it is not a cache entry");
  std::string_view body = bytes.substr(0, bytes.size() - kDigestBytes);
  if (sha256(body) != bytes.substr(body.size())) {
    return damaged("its checksum is wrong: it is cut short or altered");
  }

  body.remove_prefix(kMagic.size());
  const std::size_t header_end = body.find("\n\n");
  const Strings lines = split(body.substr(0, header_end), "\n");
  if (header_end == std::string_view::npos || lines.empty()) return damaged("its header is incomplete");
  if (lines.front() != identity_line(expected)) return damaged("it is misnamed: it holds " + lines.front());

  Entry entry{expected, {}, std::string(body.substr(header_end + 2))};
  for (const std::string& line : lines) {
    if (const std::size_t equals = line.find('='); equals != std::string::npos) {
      entry.notes[line.substr(0, equals)] = line.substr(equals + 1);
    }
  }
  return {std::move(entry), {}};
}

std::string file_name(const EntryId& id) { return fmt::format("{}-{}{}", id.key, id.producer, kExtension); }

std::optional<EntryId> parse_file_name(std::string_view target, std::string_view name) {
  if (!name.ends_with(kExtension)) return std::nullopt;
  name.remove_suffix(kExtension.size());
  const std::size_t dash = name.find('-');
  if (dash == std::string_view::npos || !is_hex(name.substr(0, dash)) || !is_hex(name.substr(dash + 1))) {
    return std::nullopt;
  }
  return EntryId{std::string(target), std::string(name.substr(0, dash)), std::string(name.substr(dash + 1))};
}

}  // namespace ingot::jit_cache
