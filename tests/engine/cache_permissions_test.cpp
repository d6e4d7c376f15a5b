// The cache holds code: all may read it, and only its owner or its group may write it.
#include <sys/stat.h>
#include <unistd.h>

#include "jit_cache/maintenance.h"
#include "tests/support/catch.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

void set_mode(const fs::path& path, mode_t mode) { REQUIRE(::chmod(path.c_str(), mode) == 0); }

mode_t mode_of(const fs::path& path) {
  return static_cast<mode_t>(fs::status(path).permissions() & fs::perms::all);
}

fs::path folder_with_mode(const fs::path& path, mode_t mode) {
  fs::create_directory(path);
  set_mode(path, mode);
  return path;
}

// How many programs a new server of that user compiles. All users are of one group.
int compiles_as(const ToyFixture& fixture, uid_t user, std::initializer_list<const char*> programs) {
  const auto engine = fixture.start();
  engine->store().compiler(engine->driver().version);  // that user may not be able to reach the libraries
  return wait_for(spawn([&] {
    drop_privileges(user);
    ::umask(077);
    for (const char* program : programs) call_toy(*engine, program);
    return fixture.log.messages(LogLevel::warning).empty() ? static_cast<int>(engine->counters().compiles)
                                                           : 97;
  }));
}

}  // namespace

TEST_CASE_METHOD(ToyFixture,
                 "whatever the umask, only the owner can write the cache, and any user can serve it") {
  const fs::path top = scratch / "new";
  options.cache_dir = top / "cache";
  const mode_t before = ::umask(GENERATE(0U, 002U, 027U, 077U));
  prepare_toy(*start(), "anywhere");
  ::umask(before);
  CHECK(mode_of(top) == 0755);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(top)) {
    INFO(entry.path());
    CHECK(mode_of(entry) == (entry.is_directory() ? 0755 : 0644));
  }

  options.no_compile = true;
  const auto server = start();
  server->driver();  // that user may not be able to reach the library
  CHECK(wait_for(spawn([&] {
          drop_privileges();
          return call_toy(*server).record.compiled ? 1 : 0;
        })) == 0);
}

TEST_CASE_METHOD(ToyFixture, "a root that exists keeps its permissions, and its group may write it") {
  fs::create_directory(options.cache_dir);
  set_mode(options.cache_dir, 0770);
  call_toy(*start());
  CHECK(files_under(options.cache_dir).size() == 1);
  CHECK(mode_of(options.cache_dir) == 0770);
}

TEST_CASE_METHOD(ToyFixture, "a root that any user can write is served from a private folder in it") {
  const fs::path root = folder_with_mode(options.cache_dir, GENERATE(0777U, 01777U, 02777U));
  const fs::path own = root / ("ingot-user-" + std::to_string(::geteuid()));
  CHECK(call_toy(*start()).record.compiled);
  CHECK(files_under(root).at(0).parent_path() == own / "v1/sm_90a");
  CHECK(mode_of(own) == 0700);
  CHECK_FALSE(call_toy(*start()).record.compiled);
  CHECK(jit_cache::survey({root, true}).size() == 1);

  options.readonly_cache_dirs = {std::exchange(options.cache_dir, scratch / "other")};
  CHECK_FALSE(call_toy(*start()).record.compiled);
  CHECK(log.messages(LogLevel::warning).empty());
}

TEST_CASE_METHOD(ToyFixture, "a private folder that another user could have written is left for a new one") {
  const fs::path root = folder_with_mode(options.cache_dir, 0777);
  call_toy(*start());
  const fs::path entry = files_under(root).at(0);
  const fs::path own = entry.parent_path().parent_path().parent_path();
  const auto started_earlier = start();
  SECTION("by its mode") { set_mode(own, GENERATE(0770U, 0707U)); }
  SECTION("by its entry's mode") { set_mode(entry, 0664); }
  SECTION("as a link") {
    fs::rename(own, root / "elsewhere");
    fs::create_directory_symlink(root / "elsewhere", own);
  }
  SECTION("by its owner, or its entry's") {
    if (::chown((GENERATE(true, false) ? own : entry).c_str(), 54321, 54321) != 0)
      return skip("only root can act as two users");
  }
  CHECK(call_toy(*started_earlier).record.compiled);
  CHECK_FALSE(call_toy(*start()).record.compiled);
}

TEST_CASE_METHOD(ToyFixture, "nothing is loaded from where any user can write, unless that is allowed") {
  prepare_toy(*start(), "anywhere");
  const fs::path root = options.cache_dir;
  const fs::path entry = files_under(root).at(0);
  if (GENERATE(false, true))
    options.readonly_cache_dirs = {std::exchange(options.cache_dir, scratch / "other")};
  const fs::path exposed =
      std::array{root, root / "v1", entry.parent_path(), entry}.at(GENERATE(0U, 1U, 2U, 3U));
  set_mode(exposed, mode_of(exposed) | S_IWOTH | S_ISVTX);

  options.no_compile = true;
  check_error(error_of([&] { call_toy(*start()); }), ErrorCode::not_cached,
              {"any user can write " + exposed.string() + ";", "INGOT_ALLOW_WORLD_WRITABLE_CACHE=1"});
  CHECK(log.messages(LogLevel::warning).size() == 1);
  options.allow_world_writable_cache = true;
  CHECK_FALSE(call_toy(*start()).record.compiled);

  options.allow_world_writable_cache = options.no_compile = false;
  CHECK(call_toy(*start()).record.compiled);
  CHECK_FALSE(call_toy(*start()).record.compiled);
}

TEST_CASE_METHOD(ToyFixture,
                 "under a folder like /tmp a root must be one's own, since anyone could have made it") {
  const fs::path common = folder_with_mode(scratch / "common", 01777);
  options.cache_dir = common / "taken/cache";
  CHECK(call_toy(*start()).record.compiled);
  if (::chown((common / "taken").c_str(), 54321, 54321) != 0) return skip("only root can act as two users");

  fs::create_directory_symlink(options.cache_dir, scratch / "link");
  for (const fs::path& root : {common / "taken/cache", scratch / "link"}) {
    options.cache_dir = root;
    CHECK(call_toy(*start()).record.compiled);
    CHECK(
        contains(log.messages(LogLevel::warning).back(), "common/taken belongs to another one (user 54321)"));
  }
  CHECK(files_under(common).size() == 1);
  set_mode(common, 0755);
  CHECK_FALSE(call_toy(*start()).record.compiled);
}

TEST_CASE_METHOD(ToyFixture, "the users of a group share a root of mode 2775") {
  if (::chown(folder_with_mode(options.cache_dir, 0755).c_str(), 0, 54321) != 0)
    return skip("only root can act as two users");
  set_mode(options.cache_dir, 02775);
  CHECK(compiles_as(*this, 1001, {"anywhere"}) == 1);
  set_age(files_under(options.cache_dir).at(0), std::chrono::hours(100));
  CHECK(compiles_as(*this, 1002, {"anywhere", "family"}) == 1);
  CHECK(fs::file_time_type::clock::now() - fs::last_write_time(files_under(options.cache_dir).at(0)) <
        std::chrono::hours(1));
  CHECK(compiles_as(*this, 1001, {"anywhere", "family"}) == 0);

  // A folder that is closed to the second user still leaves it a cache.
  set_mode(fs::path(options.cache_dir) / "v1/sm_90a", 02755);
  CHECK(compiles_as(*this, 1002, {"anywhere", "narrow"}) == 1);
  CHECK(compiles_as(*this, 1002, {"anywhere", "narrow"}) == 0);
}

TEST_CASE_METHOD(ToyFixture, "C7: a read-only root that the server's user may not read is pointed out once") {
  prepare_toy(*start(), "anywhere");
  const std::string image = std::exchange(options.cache_dir, scratch / "empty");
  options.readonly_cache_dirs = {image};
  options.no_compile = true;
  set_mode(image, 0);
  const auto server = start();
  server->driver();
  CHECK(wait_for(spawn([&] {
          drop_privileges();
          try {
            server->preload(0, "toy");
          } catch (const Error& error) {
            if (!contains(error.what(), "Permission denied")) return 3;
            const Strings warnings = log.messages(LogLevel::warning);
            return warnings.size() == 1 && contains(warnings[0], "chmod -R a+rX " + image) ? 0 : 2;
          }
          return 1;
        })) == 0);
}

}  // namespace ingot::test
