#include "tests/support/file_faults.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

namespace ingot::test {
namespace {

std::atomic<FileFault> active = FileFault::none;

int refuse_with(int reason) {
  errno = reason;
  return -1;
}

void hang_while(FileFault fault) {
  while (active == fault) ::usleep(1000);
}

void die_if(FileFault fault) {
  if (active == fault) ::kill(::getpid(), SIGKILL);
}

}  // namespace

FaultScope::FaultScope(FileFault fault) { active = fault; }
FaultScope::~FaultScope() { active = FileFault::none; }

extern "C" {

ssize_t __real_write(int descriptor, const void* bytes, size_t count);
ssize_t __real_read(int descriptor, void* bytes, size_t count);
int __real_rename(const char* from, const char* to);
int __real_flock(int descriptor, int operation);
int __real_mkdir(const char* path, mode_t mode);

ssize_t __wrap_read(int descriptor, void* bytes, size_t count) {
  hang_while(FileFault::reads_hang);
  FileFault once = FileFault::stale_handle_once;
  if (active.compare_exchange_strong(once, FileFault::none)) return refuse_with(ESTALE);
  return active == FileFault::reads_fail ? refuse_with(EIO) : __real_read(descriptor, bytes, count);
}

// The sanitizers' libraries call write too, so the linker wants this one visible.
[[gnu::visibility("default")]] ssize_t __wrap_write(int descriptor, const void* bytes, size_t count) {
  hang_while(FileFault::writes_hang);
  if (active != FileFault::disk_full && active != FileFault::die_while_writing) {
    return __real_write(descriptor, bytes, count);
  }
  const ssize_t written = __real_write(descriptor, bytes, count / 2);
  die_if(FileFault::die_while_writing);
  return written > 16 ? written : refuse_with(ENOSPC);
}

int __wrap_rename(const char* from, const char* to) {
  die_if(FileFault::die_before_rename);
  if (active == FileFault::stale_handle_on_rename) return refuse_with(ESTALE);
  if (active == FileFault::rename_shows_late) return ::unlink(from);
  const int result = __real_rename(from, to);
  die_if(FileFault::die_after_rename);
  return result;
}

int __wrap_mkdir(const char* path, mode_t mode) {
  return active == FileFault::no_room_for_folders ? refuse_with(ENOSPC) : __real_mkdir(path, mode);
}

int __wrap_flock(int descriptor, int operation) {
  hang_while(FileFault::locks_hang);
  if (active == FileFault::locks_unsupported) return refuse_with(ENOLCK);
  return active == FileFault::locks_node_local ? 0 : __real_flock(descriptor, operation);
}
}

}  // namespace ingot::test
