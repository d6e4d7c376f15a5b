// That the emulator reports a small kernel's faults, and says where they are.
#include <numeric>

#include "tests/emulator/tests/edited.h"
#include "tests/emulator/tests/params.h"

namespace ingot::test::emulator_reports {
namespace {

constexpr std::string_view kExchange = "tests/emulator/tests/exchange.cuh";
constexpr unsigned kBlocks = 32;
constexpr unsigned kWords = kBlocks * 64;

struct Outcome {
  std::string report;
  unsigned wrong_words = 0;
};

Outcome run_exchange(const std::vector<Edit>& edits, unsigned allocated = kWords) {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  std::vector<kernels::u32> words(allocated);
  std::iota(words.begin(), words.end(), 0);
  const bench::Buffer buffer(testbed->gpu, words);
  const kernels::emulator_test::ExchangeParams params{buffer.data<kernels::u32>()};
  EditedEngine engine(testbed->gpu, edits);
  Outcome outcome{report_of(testbed->gpu, [&] { engine.launch("exchange", kBlocks, &params); })};
  words = buffer.download<kernels::u32>();
  for (unsigned i = 0; i < allocated; ++i) outcome.wrong_words += words[i] != (i ^ 32) ? 1U : 0U;
  return outcome;
}

void check_all_in(const std::string& report, const std::vector<std::string_view>& parts) {
  for (const std::string_view part : parts) check_report(report, {part});
}

TEST_CASE("the emulator runs a sound kernel with no report", "[.emulator]") {
  const Outcome outcome = run_exchange({});
  check_report(outcome.report, {});
  CHECK(outcome.wrong_words == 0);
}

TEST_CASE("the emulator reports an access just out of bounds, or misaligned, with its place", "[.emulator]") {
  check_all_in(run_exchange({}, kWords - 1).report,
               {"out of bounds: 4 bytes of global memory, 8188 from the start of an allocation of 8188",
                "at block 31, warp 1, line ", "ld.global"});
  check_all_in(run_exchange({{kExchange, "words[threadIdx.x] =", "words[threadIdx.x + 1] ="}}).report,
               {"out of bounds: 4 bytes at 1288 of shared memory", "warp 1", "st.shared"});
  check_all_in(run_exchange({{kExchange, "= p.words +", "= (u32*)((u8*)p.words + 2) +"}}).report,
               {"misaligned address"});
}

TEST_CASE("the emulator reports a deadlock with the place of each warp", "[.emulator]") {
  const Edit second_warp_strays{kExchange, "shared.written.arrive();",
                                "if (threadIdx.x >= 32) sync_threads(1, 64); shared.written.arrive();"};
  const std::string report = run_exchange({second_warp_strays}).report;
  check_all_in(report,
               {"deadlock", "32 lanes of block 0, warp 0, line ", "32 lanes of block 0, warp 1, line "});
  CHECK(report.find("mbarrier.try_wait") < report.find("warp 1"));
  CHECK(contains(report.substr(report.find("warp 1")), "bar.sync"));
}

TEST_CASE("the emulator refuses an instruction or a modifier that it does not know", "[.emulator]") {
  check_all_in(run_exchange({{kExchange, "__syncthreads();", R"(asm volatile("pmevent 1;");)"}}).report,
               {"line ", "unknown instruction pmevent"});
  check_all_in(run_exchange({{kExchange, "__syncthreads();",
                              R"(asm volatile("add.sat.s32 %0, %0, 1;" : "+r"(*own));)"}})
                   .report,
               {"unknown instruction add.sat.s32"});
}

TEST_CASE("the emulator's order of warps exposes a missing wait", "[.emulator]") {
  CHECK(run_exchange({{kExchange, "shared.written.wait(0);", ""}}).wrong_words > 0);
  check_report(run_exchange({{kExchange, "__syncthreads();", ""}}).report,
               {"the mbarrier is not initialised"});
}

}  // namespace
}  // namespace ingot::test::emulator_reports
