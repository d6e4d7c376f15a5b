// What the FP4 GEMM's call and its designs share. A design is the host side of a family of programs, and has:
//   demands(), which says how it wants its operands;
//   launch(operands, launch), which gets them so, with the device's context current.
#pragma once

#include "kernels/mm_fp4/params.h"
#include "runtime/ops/declared_call.h"

namespace ingot::ops::mm_fp4 {

using kernels::mm_fp4::Operand;

struct Operands {
  Operand a{};
  Operand b{};
  kernels::mm_fp4::Output d{};
  u8* scratch = nullptr;  // aligned to 256 bytes
};

// In the forms that a design demands.
struct Converted : Operands {
  const Operands& given;
};

// A call that has been checked. Of `given`, only the pointers can change.
struct Problem {
  kernels::mm_fp4::Sizes sizes{};
  bool mx = false;
  Activations activations = Activations::fp4;
  Operands given{};
  bool batch_invariant = false;
};

// In each form, rows start on 16 bytes.
enum class Form {
  whole_runs,     // FP4 whose scales can be read four at a time; or 16-bit values as they are
  tiled,          // FP4 with 128x4 scales, whose padding may hold anything
  tiled_clean,    // the same, with zeros in the padding along K
  sixteen_bits,   // values with their scales applied
  for_registers,  // those, in the order and with the padding of ExpandParams::for_registers
};

struct Demands {
  Form a;
  Form b;
  bool fp16 = false;  // of 16-bit forms
  u64 scratch_bytes = 0;
  u32 cleared_words = 0;  // at the start of the scratch; only with for_registers
};

// The values of kDefinition.launch_params for the routed program, and of its costs for the call.
struct LaunchParams {
  enum class Design {
    few_rows = 1,
    many_rows = 2,
    block_scaled = 3,
    block_scaled_swapped = 4,
    library_16_bits = 5,
    library_block_scaled = 6,
    weight_only = 7,
    some_rows = 8
  };

  Design design;
  u32 tile_m;
  u32 tile_n;
  bool fp16;
  u32 split_slabs;  // the fewest that fill the program's pipeline

  // Of stream-K, in slabs: exchanging sums, and doing so again in a run that touches two tiles.
  u32 exchange;
  u32 second_exchange;
  // Unless K is too short, this share of the clusters gets work, whatever the exchange costs.
  u32 busy_percent;
  // Of adding a cluster's sums, for each 32 tokens, in the rows of a stage that a block loads.
  u32 cluster_exchange;
};

}  // namespace ingot::ops::mm_fp4
