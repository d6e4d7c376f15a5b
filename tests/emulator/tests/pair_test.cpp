// Pairs of blocks (cta_group::2): a sound GEMM, and faults planted in it.
#include <numeric>
#include <random>

#include "runtime/driver/tensor_map.h"
#include "tests/emulator/tests/edited.h"
#include "tests/emulator/tests/params.h"

namespace ingot::test::emulator_pairs {
namespace {

using namespace kernels::emulator_test;

constexpr std::string_view kPair = "tests/emulator/tests/pair.cuh";
// Each of eight pairs takes two tiles, and its ring wraps within each.
constexpr unsigned kBlocks = 16;
constexpr std::size_t kM = std::size_t{kBlocks} * kPairRows;
constexpr std::size_t kK = std::size_t{3} * kPairStageK;

// Of -1, 0 and 1, so that the product is exact.
struct Operand {
  Operand(const bench::Gpu& gpu, std::size_t rows, unsigned box_rows)
      : values(rows * kK), on_device(gpu, rows * kK) {
    std::minstd_rand random(box_rows);
    std::vector<std::uint8_t> codes;
    for (int& value : values) {
      value = static_cast<int>(random() % 3) - 1;
      codes.push_back(value == 0 ? 0 : value == 1 ? 0x38 : 0xB8);
    }
    on_device.upload(codes);
    encode_tensor_map(gpu.driver(),
                      {.base = on_device.data(),
                       .sizes = {kK, rows, 1},
                       .stride_bytes = {kK, rows * kK},
                       .box = {kPairStageK, box_rows, 1}},
                      map);
  }

  std::vector<int> values;
  bench::Buffer on_device;
  kernels::TensorMap map{};
};

struct Fault {
  const char* name;
  Edit edit;
  std::vector<std::string_view> reports;  // with none, only the result can show it
};

const std::vector<Fault> kFaults = {
    {"only the leader's bytes expected",
     {kPair, "(2 * sizeof(PairStage))", "(sizeof(PairStage))"},
     {"operand changed", "deadlock", "more arrivals"}},
    {"a commit in the leader alone",
     {"kernels/common/tcgen05.cuh", "kBothBlocks = 3", "kBothBlocks = 1"},
     {"deadlock"}},
    {"a load that signals the leader without saying so",
     {"kernels/common/copy.cuh", "\".cta_group::2 [", "\" ["},
     {"the mbarrier is not in the block"}},
    {"the partner's release left out",
     {kPair, "accumulator.slot().empty.arrive_in_block(0);",
      "for (u32 i = 0; i < 2 && rank == 0; ++i) accumulator.slot().empty.arrive();"},
     {"write before release", "unfenced write", "load before completion", "unfenced load"}},
    {"one block's M",
     {kPair, "plain_instruction(kPairRows,", "plain_instruction(kPairRows / 2,"},
     {"bad shape"}},
    {"Rubin's K", {kPair, "(kPairRows, kPairColumns), k", "(kPairRows, kPairColumns, 64), k"}, {"bad shape"}},
    {"the same half of B twice", {kPair, "{k, rank * kPairColumns / 2}", "{k, 0}"}, {}},
    {"no cluster barrier after set-up",
     {kPair, "sync_cluster();  // after", "__syncthreads();  //"},
     {"not initialised", "not allocated"}},
    {"no cluster barrier before leaving",
     {kPair, "sync_cluster();  // before", "__syncthreads();  //"},
     {"which has exited"}},
};

TEST_CASE("the emulator multiplies on pairs of blocks, and catches their faults", "[.emulator]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  const bench::Gpu& gpu = testbed->gpu;
  const Operand a(gpu, kM, kPairRows / 2);
  const Operand b(gpu, kPairColumns, kPairColumns / 2);
  std::vector<float> wanted;
  for (const int* row = a.values.data(); wanted.size() < kM * kPairColumns; row += kK) {
    for (std::size_t n = 0; n < kPairColumns; ++n)
      wanted.push_back(static_cast<float>(std::inner_product(row, row + kK, &b.values[n * kK], 0)));
  }
  const bench::Buffer d(gpu, wanted.size() * sizeof(float));
  const PairParams params{a.map, b.map, d.data<float>(), kM, kK};
  const auto run = [&](const std::vector<Edit>& edits, int launches) {
    EditedEngine engine(gpu, edits);
    d.fill(0xFF);
    return report_of(gpu, [&] {
      for (int i = 0; i < launches; ++i) engine.launch("pair", kBlocks, &params);
    });
  };

  const emulator::Counts counts = counts_of(gpu, [&] { check_report(run({}, 1), {}); });
  CHECK((d.download<float>() == wanted));
  CHECK(counts.multiply_adds == kM * kPairColumns * kK);
  CHECK(counts.bytes_delivered == kM / kPairRows * (kPairRows + kPairColumns) * kK);
  CHECK(counts.busy_blocks == kBlocks);

  for (const Fault& fault : kFaults) {
    INFO(fault.name);
    // A race shows in only some orders.
    check_report(run({fault.edit}, 8), fault.reports);
    if (fault.reports.empty()) CHECK((d.download<float>() != wanted));
  }
}

}  // namespace
}  // namespace ingot::test::emulator_pairs
