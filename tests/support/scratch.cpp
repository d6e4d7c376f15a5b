#include "tests/support/scratch.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "runtime/compile/nvrtc_file.h"

namespace ingot::test {

Scratch::Scratch() {
  std::string pattern = fs::temp_directory_path() / "ingot-test-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) fail_io("create", pattern);
  path_ = pattern;
  fs::permissions(path_, fs::perms::others_read | fs::perms::others_exec, fs::perm_options::add);
}

Scratch::~Scratch() {
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(path_, ignored), end; entry != end; entry.increment(ignored)) {
    if (!entry->is_symlink(ignored)) {
      fs::permissions(*entry, fs::perms::owner_all, fs::perm_options::add, ignored);
    }
  }
  fs::remove_all(path_, ignored);
}

fs::path Scratch::write(const fs::path& name, std::string_view bytes) const {
  write_file_atomically(path_ / name, bytes);
  return path_ / name;
}

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  if (!fs::exists(folder)) return files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

void set_age(const fs::path& file, std::chrono::hours age) {
  const timespec then{std::time(nullptr) - std::chrono::seconds(age).count(), 0};
  const std::array times = {then, then};
  if (::utimensat(AT_FDCWD, file.c_str(), times.data(), 0) != 0) fail_io("touch", file);
}

LogCallback LogCapture::callback() {
  return [this](LogLevel level, std::string_view message) {
    const std::lock_guard lock(mutex_);
    messages_.emplace_back(level, message);
  };
}

Strings LogCapture::messages(LogLevel level) const {
  const std::lock_guard lock(mutex_);
  Strings matching;
  for (const auto& [its_level, message] : messages_) {
    if (its_level == level) matching.push_back(message);
  }
  return matching;
}

pid_t spawn(const std::function<int()>& body) {
  constexpr unsigned kDeadlineSeconds = 100;
  const pid_t child = ::fork();
  if (child < 0) fail_io("fork", "a child");
  if (child > 0) return child;
  ::alarm(kDeadlineSeconds);
  try {
    ::_exit(body());
  } catch (...) {
    ::_exit(99);
  }
}

int wait_for(pid_t child) {
  int status = 0;
  ::waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void drop_privileges(uid_t user, gid_t group) {
  if (::geteuid() == 0 && (::setgid(group) != 0 || ::setuid(user) != 0)) ::_exit(98);
}

RuntimeOptions shared_cache_options() {
  const std::string folder = environment_variable("INGOT_TEST_CACHE_DIR");
  return {.cache_dir = folder.empty() ? INGOT_TEST_CACHE_DIR : folder,
          .nvrtc = usual_nvrtc(),
          // A dry run and the emulator name their stand-ins for the driver and the libraries there.
          .use_environment = !environment_variable("INGOT_DRY_RUN").empty() ||
                             !environment_variable("INGOT_EMULATOR_NVRTC").empty()};
}

Runtime runtime_with_nccl(const char* library, RuntimeOptions options) {
  const std::string earlier = environment_variable("INGOT_NCCL");
  ::setenv("INGOT_NCCL", library, 1);
  options.use_environment = true;
  Runtime runtime(options);
  ::setenv("INGOT_NCCL", earlier.c_str(), 1);
  return runtime;
}

std::string usual_nvrtc() {
  return find_nvrtc(environment_variable("INGOT_NVRTC"), SearchHints::from_environment()).library;
}

std::string newer_nvrtc() { return environment_variable("INGOT_TEST_NEWER_NVRTC"); }

}  // namespace ingot::test
