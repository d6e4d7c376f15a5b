// The values are those that CUTLASS 4.7.0's builders give.
#include "kernels/common/tcgen05_descriptors.h"
#include "tests/support/catch.h"

namespace ingot::test {

TEST_CASE("tcgen05's instruction descriptors are the golden ones") {
  using namespace kernels::tcgen05;
  CHECK(plain_instruction(128, 128) == 0x08200010);
  CHECK(plain_instruction(128, 256) == 0x08400010);
  CHECK(scaled_instruction(128, 16, 0, 0) == 0x08840000);
  CHECK(scaled_instruction(128, 128, 0, 0) == 0x08A00000);
  CHECK(scaled_instruction(128, 256, 0, 0) == 0x08C00000);
  CHECK(scaled_instruction(256, 256, 0, 0) == 0x10C00000);
  CHECK(scaled_instruction(128, 128, 1, 1) == 0x28A00010);
  CHECK(scaled_instruction(128, 128, 2, 2) == 0x48A00020);
  CHECK(scaled_instruction(128, 128, 3, 3) == 0x68A00030);
  CHECK(scaled_instruction(128, 128, 1, 2) == 0x28A00020);
  CHECK(scaled_instruction(128, 256, 2, 2, 64) == 0xC8C00020);
}

TEST_CASE("tcgen05's instruction descriptors for FP4 are the golden ones") {
  using namespace kernels::tcgen05;
  CHECK(fp4_instruction(128, 128, false, 0, 0) == 0x08200480);
  CHECK(fp4_instruction(128, 256, false, 0, 0) == 0x08400480);
  CHECK(fp4_instruction(256, 256, false, 0, 0) == 0x10400480);
  CHECK(fp4_instruction(128, 128, true, 0, 0) == 0x08A00480);
  CHECK(fp4_instruction(128, 128, true, 2, 2) == 0x48A004A0);
  CHECK(fp4_instruction(256, 256, false, 2, 2, 96) == 0xD04004A0);
  CHECK(fp4_instruction(256, 256, false, 0, 0, 128) == 0x10400488);
}

TEST_CASE("tcgen05's matrix descriptors are the golden ones") {
  using namespace kernels::tcgen05;
  CHECK(tile_descriptor(0x400) == 0x4000404000010040);
  CHECK(scales_descriptor(0x400) == 0x0000400800000040);
  CHECK(matrix_descriptor(0x400, 16, 8 * 64, 4) == 0x8000402000010040);
  // The window's address has the block's rank in its top byte.
  CHECK(tile_descriptor(0x3000400) == tile_descriptor(0x400));
}

}  // namespace ingot::test
