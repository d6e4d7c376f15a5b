// File access that reports failure as Error(io_failed), with the path and the system's reason.
#pragma once

#include <csignal>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/base/text.h"

namespace ingot {

namespace fs = std::filesystem;

// Owns a file descriptor.
class File {
 public:
  File() = default;
  // Check is_open(); errno then holds the reason.
  File(const fs::path& path, int flags);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File() { close(); }

  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  // Network file systems report failed writes here.
  bool close();

 private:
  int descriptor_ = -1;
};

// Throws with errno's reason.
[[noreturn]] void fail_io(std::string_view action, const fs::path& path);

// No file that Ingot reads comes near this; a larger one is refused.
inline constexpr std::size_t kMaxFileBytes = std::size_t{64} << 20;

// For what has been read of the file at `path`.
void append_within_limit(std::string& bytes, std::string_view more, const fs::path& path);

std::string read_file(const fs::path& path);
// From the file's position on. `path` is for messages.
std::string read_rest(const File& file, const fs::path& path);
// Likewise, but only each line is limited in size. A line includes its newline, which the last may lack.
void for_each_line(const File& file, const fs::path& path,
                   const std::function<void(std::string_view)>& visit);

// For its lifetime, this thread's writes past the file-size limit or to a closed pipe fail, where their
// signals would have killed the host.
class WriteSignalGuard {
 public:
  WriteSignalGuard();
  WriteSignalGuard(const WriteSignalGuard&) = delete;
  WriteSignalGuard& operator=(const WriteSignalGuard&) = delete;
  ~WriteSignalGuard();

 private:
  sigset_t blocked_{};  // those that the host had not blocked itself
};

void write_all(const File& file, const fs::path& path, std::string_view bytes);

// Who may read a new file or folder. Only its owner may write it, but for `everyone` in a folder that a group
// shares by its set-group-ID bit: that group may too.
enum class Readers { by_umask, everyone };

// Gives a new file the mode of Readers::everyone.
void share_file(const File& file, const fs::path& path);

// Whether the folder exists and can be written, or could be made.
bool can_write(fs::path folder);

// Creates the folder and those on the way. What exists keeps its permissions.
void create_folders(const fs::path& folder, Readers readers);

// Readers see the old file or the whole new one. Creates the folders on the way.
void write_file_atomically(const fs::path& path, std::string_view bytes, Readers readers = Readers::by_umask);

// What an unfinished write_file_atomically leaves behind ends in this.
inline constexpr std::string_view kTemporarySuffix = ".tmp";

// A lack of descriptors or of memory is no fault of the folder's, and is never skipped.
enum class IfUnreadable { fail, skip };

// The sorted names in a folder; none if there is no such folder.
Strings list_folder(const fs::path& folder, IfUnreadable if_unreadable = IfUnreadable::fail);

}  // namespace ingot
