// The GPU suite. `--record FILE`, alone, runs all of it and adds to the proof record in that file if all of
// it passes. After `--emulate TARGET` it runs on the emulator, and then "all of it" is the tests tagged
// [proof], which must between them vouch for every program of the target.
#include "tests/gpu/ranks.h"
#include "tests/support/dry_run.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace ingot::test;
  ingot::bench::allow_concurrent_streams();
  std::vector<char*> words(argv, argv + argc);
  if (const auto status = serve_as_rank(words)) return *status;
  const auto take_option = [&](std::string_view name) -> std::string {
    if (words.size() < 3 || words[1] != name) return {};
    std::string value = words[2];
    words.erase(words.begin() + 1, words.begin() + 3);
    return value;
  };
  const std::string target = take_option("--emulate");
  if (!target.empty() && !emulate(target)) {
    fmt::print("SKIPPED: no NVRTC here knows {}\n", target);
    return kSkippedStatus;
  }
  const std::string record = words.size() == 3 ? take_option("--record") : "";
  std::string proof_tag = "[proof]";
  const bool proves_target = !target.empty() && words.size() == 1;
  if (proves_target) words.push_back(proof_tag.data());

  argc = static_cast<int>(words.size());
  const int status = is_dry_run() ? dry_run_tests(argc, words.data()) : run_tests(argc, words.data());
  if (status != 0) return status;
  if (const ingot::Strings missed = proves_target ? unproven_programs() : ingot::Strings(); !missed.empty()) {
    fmt::print("FAILED: no test ran and vouched for {}\n", ingot::join(missed));
    return 1;
  }
  if (record.empty()) return 0;
  // A dry run must be able to make the record, but has proved nothing.
  const std::string proof = proof_record(record);
  if (!is_dry_run()) ingot::write_file_atomically(record, proof);
  return 0;
}
