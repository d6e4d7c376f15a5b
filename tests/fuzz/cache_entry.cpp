#include "jit_cache/entry.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"
#include "tests/fuzz/reader.h"

namespace ingot::fuzz {
namespace {

bool decodes(std::string_view bytes, const jit_cache::EntryId& id) {
  const jit_cache::Decoded decoded = jit_cache::decode(bytes, id);
  require(decoded.entry.has_value() != decoded.damaged(), "there is an entry or damage");
  if (!decoded.entry) return false;
  const std::optional<jit_cache::Entry> again = jit_cache::decode(encode(*decoded.entry), id).entry;
  require(again && again->notes == decoded.entry->notes && again->payload == decoded.entry->payload,
          "an entry can be written back");
  return true;
}

}  // namespace

bool accepts(std::string_view bytes) {
  // The file is taken to have the name that its second line gives.
  const Strings words = split(bytes.substr(0, 256), " \n");
  if (words.size() < 5) return decodes(bytes, {});
  const auto id = jit_cache::parse_file_name(words[2], jit_cache::file_name({words[2], words[3], words[4]}));
  if (!id) return false;
  // No mutation gets past the checksum unless that is mended.
  const std::string body(bytes.substr(0, bytes.size() - std::min(bytes.size(), kDigestBytes)));
  decodes(body + sha256(body), *id);
  return decodes(bytes, *id);
}

}  // namespace ingot::fuzz
