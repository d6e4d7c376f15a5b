// Seeded random histories of a cache, against a model that only remembers what each file should hold.
#include <random>

#include "jit_cache/maintenance.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace ingot::test {
namespace {

// A writable root before a read-only one, with so few IDs that they often meet.
class CacheHistory {
 public:
  explicit CacheHistory(unsigned seed) : random_(seed) {}

  // Returns what it did.
  std::string step() {
    const jit_cache::EntryId id{below(2) == 0 ? "sm_90a" : "sm_100f", std::string(1 + below(3), 'a'),
                                below(2) == 0 ? "0b" : "1b"};
    const std::size_t root = below(roots_.size());
    switch (below(8)) {
      case 0:
      case 1:
      case 2: return publish(root, id);
      case 3: return damage(root, id);
      case 4: return below(4) == 0 ? prune() : "nothing";
      default: return find(id);
    }
  }

  void check_files() const {
    for (const jit_cache::Root& root : roots_) {
      std::map<fs::path, bool> listed;
      std::map<fs::path, bool> expected;
      for (const jit_cache::Listing& listing : survey(root))
        listed[listing.location.path] = listing.damage.empty();
      for (const auto& [path, entry] : files_) {
        if (path.string().starts_with(root.path.string())) expected[path] = entry.has_value();
      }
      REQUIRE(listed == expected);
    }
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  std::string random_text(std::string_view letters, std::size_t longest) {
    std::string text(below(longest + 1), ' ');
    for (char& letter : text) letter = letters[below(letters.size())];
    return text;
  }

  [[nodiscard]] fs::path path_of(std::size_t root, const jit_cache::EntryId& id) const {
    return roots_.at(root).path / "v1" / id.target / file_name(id);
  }

  std::string publish(std::size_t root, const jit_cache::EntryId& id) {
    // Of the letters that the format itself uses.
    jit_cache::Entry entry{id, {}, random_text({"\n=\0x\xff", 5}, 200)};
    for (std::size_t left = below(4); left > 0; --left) {
      const std::string name = random_text("ab ", 3);
      entry.notes[name] = random_text("=c \r", 5);
    }
    jit_cache::Cache({{{roots_.at(root).path, true}}}, logger_).publish(entry);
    files_[path_of(root, id)] = entry;
    return "publish";
  }

  std::string damage(std::size_t root, const jit_cache::EntryId& id) {
    const auto file = files_.find(path_of(root, id));
    if (file == files_.end() || !file->second) return "nothing";
    std::string bytes = read_file(file->first);
    const std::size_t at = below(bytes.size());
    switch (below(4)) {
      case 0: bytes.resize(at); break;
      case 1: bytes[at] = static_cast<char>(bytes[at] ^ (1 << below(8))); break;
      case 2: bytes.insert(at, 1, '\n'); break;
      default: bytes = jit_cache::encode({{id.target, id.key + "f", id.producer}, {}, "another program"});
    }
    write_file_atomically(file->first, bytes);
    file->second.reset();
    return "damage";
  }

  std::string prune() {
    const std::uint64_t limit = below(1500);
    const jit_cache::PruneResult result = jit_cache::prune(roots_.front(), {limit, std::nullopt});
    std::uint64_t kept = 0;
    for (const jit_cache::Listing& listing : result.kept) {
      REQUIRE(files_.at(listing.location.path).has_value());
      kept += fs::file_size(listing.location.path);
    }
    std::uint64_t sound = kept;
    for (const jit_cache::Listing& listing : result.removed) {
      if (files_.at(listing.location.path)) sound += listing.bytes;
      files_.erase(listing.location.path);
    }
    REQUIRE(kept <= limit);
    REQUIRE((kept == sound) == (sound <= limit));
    return kept == sound ? "prune nothing sound" : "prune";
  }

  std::string find(const jit_cache::EntryId& id) {
    for (const jit_cache::Location& location : cache_.locate(id.target, id.key))
      REQUIRE(location.id.key == id.key);
    const std::optional<jit_cache::Entry> found = cache_.find(id);
    for (std::size_t root = 0; root < roots_.size(); ++root) {
      const auto file = files_.find(path_of(root, id));
      if (file == files_.end()) continue;
      if (!file->second) {
        if (roots_[root].writable) files_.erase(file);
        continue;
      }
      REQUIRE(found);
      REQUIRE(found->notes == file->second->notes);
      REQUIRE(found->payload == file->second->payload);
      return root == 0 ? "hit" : "read-only hit";
    }
    REQUIRE_FALSE(found);
    return "miss";
  }

  std::mt19937 random_;
  Scratch scratch_;
  LogCapture log_;
  Logger logger_{log_.callback()};
  std::vector<jit_cache::Root> roots_ = {{scratch_ / "own", true}, {scratch_ / "image", false}};
  jit_cache::Cache cache_{{roots_}, logger_};
  std::map<fs::path, std::optional<jit_cache::Entry>> files_;  // nothing for a damaged one
};

}  // namespace

TEST_CASE("through random writes, damage and pruning, a cache gives the first sound entry or none") {
  std::set<std::string> events;
  for (unsigned seed = 0; seed < 10; ++seed) {
    CacheHistory history(seed);
    for (int step = 0; step < 150; ++step) {
      INFO("seed " << seed << ", step " << step);
      events.insert(history.step());
      history.check_files();
    }
  }
  for (const char* event : {"hit", "read-only hit", "miss", "damage", "prune"}) CHECK(events.contains(event));
}

}  // namespace ingot::test
