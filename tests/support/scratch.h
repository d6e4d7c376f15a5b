// Temporary folders, captured logs and child processes.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <mutex>
#include <vector>

#include "ingot/runtime.h"
#include "runtime/base/files.h"

namespace ingot::test {

// A folder that is removed, with its contents, at the end of the test.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }
  // Returns the file's whole path.
  fs::path write(const fs::path& name, std::string_view bytes) const;

 private:
  fs::path path_;
};

// Every regular file below the folder.
std::vector<fs::path> files_under(const fs::path& folder);

// As if it had been neither written nor read for that long.
void set_age(const fs::path& file, std::chrono::hours age);

class LogCapture {
 public:
  LogCallback callback();
  [[nodiscard]] Strings messages(LogLevel level) const;

 private:
  mutable std::mutex mutex_;
  std::vector<std::pair<LogLevel, std::string>> messages_;
};

// Runs `body` in a forked process, which exits with its result. Catch's macros do not work there.
pid_t spawn(const std::function<int()>& body);
// The exit status, or minus the signal that killed it.
int wait_for(pid_t child);

// For a child of root, which may write anywhere.
void drop_privileges(uid_t user = 54321, gid_t group = 54321);

// Ignores the environment, and keeps the built-in programs in a cache that all tests of a build share.
RuntimeOptions shared_cache_options();

// NCCL is named only by a variable, so this one reads the environment.
Runtime runtime_with_nccl(const char* library, RuntimeOptions options);

// The NVRTC that the tests compile with, and one that knows sm_107a or else "".
std::string usual_nvrtc();
std::string newer_nvrtc();

}  // namespace ingot::test
