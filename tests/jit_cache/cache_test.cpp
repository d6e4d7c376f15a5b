#include "jit_cache/cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <csignal>

#include "jit_cache/maintenance.h"
#include "runtime/base/stopwatch.h"
#include "tests/support/catch.h"
#include "tests/support/file_faults.h"
#include "tests/support/scratch.h"

namespace ingot::test {
namespace {

using namespace jit_cache;
using namespace std::chrono_literals;

Entry entry_with(const std::string& key, const std::string& payload = std::string("code\n\n\0more", 11)) {
  return {{"sm_90a", key, "0b1d"}, {{"program", "p"}}, payload};
}

struct CacheFixture {
  Scratch scratch;
  LogCapture log;
  Logger logger{log.callback()};
  Root root{scratch / "cache", true};
  Cache cache{{{root}, 1s}, logger};

  [[nodiscard]] fs::path path_of(const Entry& entry) const {
    return root.path / "v1/sm_90a" / file_name(entry.id);
  }
};

Strings keys_of(const std::vector<Listing>& listings) {
  return names_of(listings, [](const Listing& listing) { return listing.location.id.key; });
}

}  // namespace

TEST_CASE_METHOD(CacheFixture, "an entry comes back as it was published") {
  const Entry entry = entry_with("aa");
  CHECK_FALSE(cache.find(entry.id));
  cache.publish(entry);
  CHECK(files_under(root.path) == std::vector{path_of(entry)});
  const std::optional<Entry> found = cache.find(entry.id);
  REQUIRE(found);
  CHECK(found->payload == entry.payload);
  CHECK(found->notes == entry.notes);
  CHECK(cache.locate("sm_90a", "a").empty());
  CHECK(cache.locate("sm_100a", "aa").empty());
}

TEST_CASE("C4: every truncation, extension and flipped bit of an entry is detected") {
  const Entry entry = entry_with("aa");
  const std::string sound = encode(entry);
  REQUIRE(decode(sound, entry.id).entry);
  CHECK_FALSE(decode(sound + "x", entry.id).entry);
  for (std::size_t i = 0; i < sound.size(); ++i) {
    REQUIRE_FALSE(decode(sound.substr(0, i), entry.id).entry);
    for (int bit = 0; bit < 8; ++bit) {
      std::string altered = sound;
      altered[i] = static_cast<char>(altered[i] ^ (1 << bit));
      REQUIRE_FALSE(decode(altered, entry.id).entry);
    }
  }
}

TEST_CASE("C4, D4: an entry under another key, compiler or target is misnamed") {
  const std::string bytes = encode(entry_with("aa"));
  for (const EntryId& other :
       {EntryId{"sm_90a", "ab", "0b1d"}, {"sm_90a", "aa", "0b1e"}, {"sm_100a", "aa", "0b1d"}}) {
    CHECK(contains(decode(bytes, other).damage, "misnamed"));
  }
}

TEST_CASE_METHOD(CacheFixture, "C4: a pipe or a folder in an entry's place is damage, and blocks nothing") {
  const Entry entry = entry_with("aa");
  fs::create_directories(path_of(entry).parent_path());
  const bool pipe = GENERATE(true, false);
  REQUIRE((pipe ? ::mkfifo(path_of(entry).c_str(), 0644) : ::mkdir(path_of(entry).c_str(), 0755)) == 0);
  CHECK_FALSE(cache.find(entry.id));
  cache.publish(entry);
  CHECK(cache.find(entry.id));
  CHECK(cache.damaged_count() == 1);
}

TEST_CASE_METHOD(CacheFixture, "C3: an entry that cannot be read just now is a miss, and is never removed") {
  const Entry entry = entry_with("aa");
  cache.publish(entry);
  {
    const FaultScope scope(FileFault::stale_handle_once);
    CHECK(cache.find(entry.id));
  }
  {
    const FaultScope scope(FileFault::reads_fail);
    CHECK_FALSE(cache.find(entry.id));
    CHECK(prune(root, {}).removed.empty());
  }
  CHECK(contains(join(log.messages(LogLevel::warning)), "Input/output error"));
  CHECK(cache.damaged_count() == 0);
  CHECK(cache.find(entry.id));
}

TEST_CASE_METHOD(CacheFixture, "C7: a damaged entry in a read-only root stays, and the next root serves") {
  const Entry entry = entry_with("aa");
  cache.publish(entry);
  const fs::path damaged = scratch.write("image/v1/sm_90a" / fs::path(file_name(entry.id)), "rubbish");
  Cache layered({{{scratch / "image", false}, {root.path, false}}}, logger);
  CHECK(layered.find(entry.id));
  CHECK(layered.find(entry.id));
  CHECK(fs::exists(damaged));
  CHECK(log.messages(LogLevel::warning).size() == 1);
}

TEST_CASE_METHOD(CacheFixture,
                 "C2: a writer that dies at any step leaves nothing partial and holds nobody up") {
  const FileFault fault =
      GENERATE(FileFault::die_while_writing, FileFault::die_before_rename, FileFault::die_after_rename);
  const Entry entry = entry_with("aa");
  REQUIRE(wait_for(spawn([&] {
            const BuildLock lock = cache.lock(entry.id);
            const FaultScope scope(fault);
            cache.publish(entry);
            return 0;
          })) == -SIGKILL);
  CHECK(cache.find(entry.id).has_value() == (fault == FileFault::die_after_rename));
  CHECK(cache.damaged_count() == 0);
  CHECK(cache.lock(entry.id).held());
}

TEST_CASE_METHOD(CacheFixture,
                 "C1, C2: a stalled holder delays its own key for a bounded time, and no other") {
  const BuildLock stalled = cache.lock(entry_with("aa").id);
  REQUIRE(stalled.held());
  CHECK(cache.lock(entry_with("bb").id).held());
  const Stopwatch waited;
  const BuildLock second = cache.lock(entry_with("aa").id);
  CHECK(second.timed_out());
  CHECK_FALSE(second.held());
  CHECK(waited.seconds() >= 1);
}

TEST_CASE_METHOD(CacheFixture, "C9: pruning keeps the most recently used entries within the limits") {
  for (const auto& [key, age] : {std::pair{"aa", 30h}, {"bb", 2h}, {"cc", 10h}, {"dd", 100h}}) {
    cache.publish(entry_with(key));
    set_age(path_of(entry_with(key)), age);
  }
  const std::uint64_t each = fs::file_size(path_of(entry_with("aa")));
  REQUIRE(survey(root).size() == 4);  // which must not count as a use
  CHECK(keys_of(prune(root, {}).kept) == Strings{"bb", "cc", "aa", "dd"});
  CHECK(keys_of(prune(root, {.max_bytes = std::nullopt, .max_idle = 48h}).removed) == Strings{"dd"});
  CHECK(keys_of(prune(root, {.max_bytes = 3 * each - 1, .max_idle = std::nullopt}).kept) ==
        Strings{"bb", "cc"});
  CHECK(keys_of(survey(root)) == Strings{"bb", "cc"});
}

TEST_CASE_METHOD(CacheFixture,
                 "C9: a hit counts as a use, also where the file system does not record reads") {
  for (const char* key : {"aa", "bb"}) {
    cache.publish(entry_with(key));
    // Read since its last change, as far as the times say, so even relatime leaves it alone.
    const std::array<timespec, 2> times = {timespec{std::time(nullptr) + 1000, 0}, timespec{1, 0}};
    REQUIRE(::utimensat(AT_FDCWD, path_of(entry_with(key)).c_str(), times.data(), 0) == 0);
  }
  REQUIRE(cache.find(entry_with("aa").id));
  const std::vector<Listing> listings = survey(root);
  CHECK((listings.at(0).idle >= 0s && listings.at(0).idle < 100s));
  CHECK(listings.at(1).idle < -100s);
}

TEST_CASE_METHOD(CacheFixture,
                 "pruning removes damage and abandoned files, and nothing that is live or foreign") {
  const auto aged = [&](const char* name, std::chrono::hours age) {
    fs::path file = scratch.write(fs::path("cache") / name, "x");
    set_age(file, age);
    return file;
  };
  aged("v1/sm_90a/aa-01.bin", 0h);
  aged("v1/sm_90a/bb-01.bin.1234.tmp", 2h);
  aged("v1/sm_90a/bb-01.bin.lock", 2h);
  const std::vector survivors = {aged("v1/sm_90a/cc-01.bin.1234.tmp", 0h), aged("v1/sm_90a/notes.tmp", 2h),
                                 aged("v2/sm_90a/aa-01.bin", 2h)};
  CHECK(keys_of(prune(root, {}).removed) == Strings{"aa"});
  CHECK(files_under(root.path) == survivors);
}

}  // namespace ingot::test
