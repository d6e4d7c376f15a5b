// Faults for the file system calls that Ingot makes. The linker routes those calls here (--wrap).
#pragma once

namespace ingot::test {

enum class FileFault {
  none,
  disk_full,
  no_room_for_folders,
  stale_handle_once,  // on the next read
  reads_fail,
  die_while_writing,
  die_before_rename,
  die_after_rename,
  stale_handle_on_rename,
  rename_shows_late,  // it succeeds, but the name does not appear
  locks_unsupported,
  locks_node_local,  // everyone gets the lock
  reads_hang,        // until the fault ends
  writes_hang,
  locks_hang,
};

// In force for its lifetime.
class FaultScope {
 public:
  explicit FaultScope(FileFault fault);
  FaultScope(const FaultScope&) = delete;
  FaultScope& operator=(const FaultScope&) = delete;
  ~FaultScope();
};

}  // namespace ingot::test
