#include "runtime/engine/recording_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"

namespace ingot {
namespace {

constexpr std::string_view kLineStart = R"({"op": ")";

// Opened for each line, so that the file can be moved away while the server runs.
File open_for_append(const fs::path& path) {
  // A pipe with no reader must fail rather than block.
  File file(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK);
  if (!file.is_open()) fail_io("write", path);
  return file;
}

// As a writer that died, or is not yet done, leaves it.
bool is_torn(std::string_view line) {
  return line.starts_with(kLineStart.substr(0, line.size())) &&
         line.find_first_of("}\n") == std::string_view::npos;
}

// A slip of the path must not spoil some other file. The first line tells.
void check_first_line(std::string_view line, const fs::path& path) {
  const auto first = nlohmann::json::parse(line, nullptr, false);
  if (!is_torn(line) && (!first.is_object() || !first.contains("op") || first.contains("schema"))) {
    fail(ErrorCode::io_failed, "{} holds something other than shapes in JSON Lines", path.string());
  }
}

}  // namespace

void RecordingFile::open() { catch_up(open_for_append(path_)); }

std::string RecordingFile::catch_up(const File& file) {
  struct stat status {};
  if (::fstat(file.descriptor(), &status) != 0) fail_io("read", path_);
  if (status.st_ino != inode_ || status.st_size < read_to_) {
    inode_ = status.st_ino;
    read_to_ = 0;
    hashes_.clear();
    distinct_bytes_ = 0;
  }
  std::string unfinished;
  if (status.st_size == read_to_) return unfinished;  // as pipes and devices always are
  ::lseek(file.descriptor(), read_to_, SEEK_SET);
  for_each_line(file, path_, [&](std::string_view line) {
    if (read_to_ == 0) check_first_line(line, path_);
    if (!line.ends_with('\n')) {
      unfinished = line;
      return;
    }
    read_to_ += std::ssize(line);
    if (hashes_.insert(std::hash<std::string_view>{}(line)).second) distinct_bytes_ += line.size();
  });
  return unfinished;
}

bool RecordingFile::add(std::string line) {
  const File file = open_for_append(path_);
  // Without the lock a line may be repeated, which readers allow.
  const bool alone = lock_waits_.retry(
      [&] { return ::flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; });
  const std::string unfinished = catch_up(file);
  const bool torn = !unfinished.empty() && is_torn(unfinished);
  if (torn && alone && ::ftruncate(file.descriptor(), read_to_) != 0) fail_io("write", path_);
  if (hashes_.contains(std::hash<std::string_view>{}(line)) || line == unfinished + '\n') return true;
  if (hashes_.size() >= kMostLines || distinct_bytes_ >= kMostBytes) return false;

  if (!unfinished.empty() && !torn) line.insert(0, "\n");
  const off_t before = ::lseek(file.descriptor(), 0, SEEK_END);
  try {
    write_all(file, path_, line);
  } catch (const Error&) {
    // Half a line would make the whole file unreadable.
    if (::lseek(file.descriptor(), 0, SEEK_END) < before + std::ssize(line))
      std::ignore = ::ftruncate(file.descriptor(), before);
    throw;
  }
  return true;
}

}  // namespace ingot
