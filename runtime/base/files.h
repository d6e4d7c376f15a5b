// File access that reports failure as Error(io_failed), with the path and the system's reason.
#pragma once

#include <filesystem>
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

std::string read_file(const fs::path& path);

// Who may read a new file or folder. Only its owner may write it.
enum class Readers { by_umask, everyone };

// Creates the folder and those on the way. What exists keeps its permissions.
void create_folders(const fs::path& folder, Readers readers);

// Readers see the old file or the whole new one. Creates the folders on the way.
void write_file_atomically(const fs::path& path, std::string_view bytes, Readers readers = Readers::by_umask);

// What an unfinished write_file_atomically leaves behind ends in this.
inline constexpr std::string_view kTemporarySuffix = ".tmp";

// The sorted names in a folder; none if it cannot be read.
Strings list_folder(const fs::path& folder);

}  // namespace ingot
