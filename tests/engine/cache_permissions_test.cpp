// The cache holds code: all may read it, and only its owner may write it.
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

TEST_CASE_METHOD(ToyFixture, "nothing is loaded from where any user can write, unless that is allowed") {
  prepare_toy(*start(), "anywhere");
  const fs::path root = options.cache_dir;
  const fs::path entry = files_under(root).at(0);
  const bool read_only = GENERATE(false, true);
  if (read_only) options.readonly_cache_dirs = {std::exchange(options.cache_dir, scratch / "other")};

  for (const fs::path& exposed : {root, root / "v1", entry.parent_path(), entry}) {
    const auto check_refusal = [&](const Error& error) {
      check_error(error, ErrorCode::invalid_argument,
                  {"any user can write " + exposed.string() + ";", "INGOT_ALLOW_WORLD_WRITABLE_CACHE=1"});
      CHECK(error.argument() == (read_only ? "readonly_cache_dirs" : "cache_dir"));
    };
    const auto started_earlier = start();
    const mode_t sound = mode_of(exposed);
    set_mode(exposed, sound | S_IWOTH | S_ISVTX);
    if (exposed != entry) check_refusal(error_of([&] { (void)start(); }));
    check_refusal(error_of([&] { call_toy(*started_earlier); }));
    check_refusal(error_of([&] { prepare_toy(*started_earlier, "anywhere"); }));
    check_refusal(error_of([&] { jit_cache::survey({root, !read_only}); }));
    CHECK(driver.live_modules == 0);

    options.allow_world_writable_cache = true;
    CHECK_FALSE(call_toy(*start()).record.compiled);
    options.allow_world_writable_cache = false;
    set_mode(exposed, sound);
  }
}

TEST_CASE_METHOD(ToyFixture,
                 "under a folder like /tmp a root must be one's own, since anyone could have made it") {
  const fs::path common = scratch / "common";
  fs::create_directory(common);
  set_mode(common, 01777);
  options.cache_dir = common / "taken/cache";
  CHECK(call_toy(*start()).record.compiled);
  if (::chown((common / "taken").c_str(), 54321, 54321) != 0) return skip("only root can act as two users");

  fs::create_directory_symlink(options.cache_dir, scratch / "link");
  for (const fs::path& root : {common / "taken/cache", scratch / "link"}) {
    options.cache_dir = root;
    check_error(error_of([&] { (void)start(); }), ErrorCode::invalid_argument,
                {"common/taken belongs to another one (user 54321)"});
  }
  set_mode(common, 0755);
  CHECK_FALSE(call_toy(*start()).record.compiled);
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
          } catch (const Error&) {
            const Strings warnings = log.messages(LogLevel::warning);
            return warnings.size() == 1 && contains(warnings[0], "chmod -R a+rX " + image) ? 0 : 2;
          }
          return 1;
        })) == 0);
}

}  // namespace ingot::test
