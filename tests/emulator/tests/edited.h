// Kernels that exist only to test the emulator, and the built-in ones with faults planted in them.
#pragma once

#include <map>

#include "tests/emulator/counts.h"
#include "tests/gpu/testbed.h"

namespace ingot::test {

// Replaces the first text by the second, in a file of the source tree.
struct Edit {
  std::string_view file;
  std::string_view from;
  std::string_view to;
};

class EditedEngine {
 public:
  explicit EditedEngine(const bench::Gpu& gpu, const std::vector<Edit>& edits = {});

  // A GEMM's program.
  Subject subject(std::string_view id);
  // One of those in this folder.
  void launch(std::string_view id, unsigned blocks, const void* params);

 private:
  const bench::Gpu& gpu_;
  std::map<std::string_view, std::string> texts_;
  std::unique_ptr<Engine> engine_;
};

// Runs the action and waits for its kernels. Gives the emulator's report, or "" if it has none.
std::string report_of(const bench::Gpu& gpu, const std::function<void()>& action);

// Fails the test unless the report holds one of these, or is empty if there are none.
void check_report(const std::string& report, const std::vector<std::string_view>& any_of);

emulator::Counts counts_of(const bench::Gpu& gpu, const std::function<void()>& action);

}  // namespace ingot::test
