// The GPU suite. `--record FILE`, alone, runs all of it and writes the proof record if all of it passes.
#include "tests/gpu/ranks.h"
#include "tests/support/dry_run.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace ingot::test;
  ingot::bench::allow_concurrent_streams();
  if (const auto status = serve_as_rank({argv, argv + argc})) return *status;
  const bool record = argc == 3 && std::string_view(argv[1]) == "--record";
  if (record) argc = 1;
  const int status = is_dry_run() ? dry_run_tests(argc, argv) : run_tests(argc, argv);
  if (!record || status != 0) return status;
  // A dry run must be able to make the record, but has proved nothing.
  const std::string proof = proof_record();
  if (!is_dry_run()) ingot::write_file_atomically(argv[2], proof);
  return 0;
}
