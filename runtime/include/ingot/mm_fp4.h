// The product of activations and FP4 weights, summed in FP32:
//
//   d[m, n] = alpha * sum over k of a[m, k] * b[n, k]
//
// Each function throws Error before launching anything. docs/fp4.md has the rest.
#pragma once

#include "ingot/fp4.h"
#include "ingot/input_type.h"
#include "ingot/prepared.h"

namespace ingot {

// The last two are for weight-only quantisation, W4A16.
enum class Activations { fp4 = 0, bf16 = 1, fp16 = 2 };

enum class Fp4Backend {
  automatic = 0,  // INGOT_MM_FP4_BACKEND if that is set, or else the route table's choice
  ingot = 1,
  cublaslt = 2,
  cudnn = 3,
};

// `rows` rows of k values of `type`.
struct Fp4Operand {
  //: per_element = fp4 ? 2 : 1

  // Rows that are not aligned to 16 bytes cost a copy in the workspace.
  //: type[rows, k / per_element]; aligned 16; stride row_bytes; rows aligned fp4 ? 8 : 16
  const void* data = nullptr;
  const void* scales = nullptr;  //: scale_type(format)[scale_bytes]; aligned 16; only if fp4
  Fp4ScaleLayout scale_layout = Fp4ScaleLayout::unstated;
  std::int64_t scale_bytes = 0;  // must be what fp4_scale_bytes() gives
  std::int64_t row_bytes = 0;    //: 0..2^36
};

struct MmFp4Args {
  //: empty if m == 0

  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;  // whole blocks

  Fp4Operand a{};                //: rows = m; type = activations; fp4 = activations is fp4
  Fp4Operand b{};                //: rows = n; type = e2m1x2; fp4 = true
  void* d = nullptr;             //: output_type[m, n]; aligned 16; stride d_row_stride; rows aligned 2
  const float* alpha = nullptr;  //: [1]; optional  // null means 1

  Fp4Format format = Fp4Format::nvfp4;
  Activations activations = Activations::fp4;
  InputType output_type = InputType::bf16;  //: bf16 or fp16
  std::int64_t d_row_stride = 0;            //: 0..2^36  // 0 or n, or else a multiple of 8

  // A back end that is named runs the call, or the call is refused with the reason.
  Fp4Backend backend = Fp4Backend::automatic;

  // Its contents matter neither before nor after, but calls that overlap in time need one each.
  void* workspace = nullptr;  //: bytes[workspace_bytes]; aligned 256
  std::int64_t workspace_bytes = 0;

  // A row gets the same bits in a batch of any size, at any position. Programs that cannot promise it are
  // passed over, or refused if pinned.
  bool batch_invariant = false;
};

INGOT_API void mm_fp4(Runtime& runtime, const MmFp4Args& args, const Launch& launch = {});

// What the routed program needs, which may be 0. Pointers and the workspace may be left out. Loads the
// program.
[[nodiscard]] INGOT_API std::int64_t mm_fp4_workspace_bytes(Runtime& runtime, const MmFp4Args& args,
                                                            const Launch& launch = {});

// What a prepared call may change at each launch. Null keeps what was prepared.
struct MmFp4Pointers {
  const void* a = nullptr;
  const void* a_scales = nullptr;
  const void* b = nullptr;
  const void* b_scales = nullptr;
  void* d = nullptr;
  const float* alpha = nullptr;
  void* workspace = nullptr;  // of the prepared `workspace_bytes`
};

using PreparedMmFp4 = Prepared<MmFp4Pointers>;

// Checks and routes the call, and loads its programs. Pointers may be left null until a launch.
[[nodiscard]] INGOT_API PreparedMmFp4 prepare_mm_fp4(Runtime& runtime, const MmFp4Args& args,
                                                     const Launch& launch = {});

}  // namespace ingot
