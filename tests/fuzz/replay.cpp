// Stands in for libFuzzer: gives the reader every file below the folders that the arguments name.
#include <span>

#include "runtime/base/files.h"
#include "tests/fuzz/reader.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): that fails the test.
  int accepted = 0;
  for (const char* folder : std::span(argv + 1, argv + argc)) {
    for (const ingot::fs::directory_entry& entry : ingot::fs::recursive_directory_iterator(folder)) {
      if (!entry.is_regular_file()) continue;
      std::fprintf(stderr, "%s\n", entry.path().c_str());
      accepted += ingot::fuzz::accepts(ingot::read_file(entry.path())) ? 1 : 0;
    }
  }
  ingot::fuzz::require(accepted > 0, "some seed gets through the reader");
}
