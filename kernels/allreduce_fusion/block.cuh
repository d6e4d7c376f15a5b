// A block's shared memory, and its place in the grid: a cluster lies along x, and clusters take tokens in
// turn.
#pragma once

#include "kernels/allreduce_fusion/params.h"
#include "kernels/common/entry.cuh"
#include "kernels/common/fp4.cuh"
#include "kernels/common/mbarrier.cuh"

namespace ingot::kernels::allreduce_fusion {

constexpr u32 kMaxRowWarps = kMaxRowVectors / 32;

struct Shared {
  float partials[2][kMaxRowWarps];
  Mbarrier partials_landed[2];
  GlobalScale global_scale;
  float quantizer_factor;
  u32 met_bad_data;

  u32 call;  // the count of calls
  u64 deadline;
  volatile Fault fault;
};

__forceinline__ Shared& shared() { return shared_memory<Shared>(); }

__forceinline__ u32 cluster_blocks() { return gridDim.x; }
__forceinline__ u32 first_token() { return blockIdx.y; }
__forceinline__ u32 token_step() { return gridDim.y; }

// This thread's vector of each row, if it is below `row_vectors`.
__forceinline__ u32 row_position() { return blockIdx.x * blockDim.x + threadIdx.x; }

__forceinline__ u32 grid_block() { return blockIdx.y * gridDim.x + blockIdx.x; }
__forceinline__ u32 grid_blocks() { return gridDim.y * gridDim.x; }

}  // namespace ingot::kernels::allreduce_fusion
