#pragma once

namespace ingot {

// An NVTX range in the domain "ingot". With no profiler attached it costs a test of a pointer.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace ingot
