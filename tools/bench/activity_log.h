// The GPU's own record of when each kernel and memset ran, from CUPTI.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "runtime/compile/library_search.h"

namespace ingot::bench {

struct Activity {
  std::string kernel;  // empty for a memset
  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;
};

// CUPTI has one client in a process, so there may be only one of these at a time. It slows launches.
class ActivityLog {
 public:
  // Throws Error if CUPTI is missing or will not start.
  explicit ActivityLog(const SearchHints& hints);
  ~ActivityLog();

  // What has finished since the last call, by start time.
  std::vector<Activity> take();

 private:
  struct Api;
  std::unique_ptr<Api> api_;
};

}  // namespace ingot::bench
