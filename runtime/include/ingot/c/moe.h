/* The C API of the mixture-of-experts layer. See ingot/c_api.h and ingot/moe.h. */
#ifndef INGOT_C_MOE_H_
#define INGOT_C_MOE_H_

#include "ingot/c/grouped_fp8_gemm.h"

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(readability-identifier-naming) */

enum { INGOT_EXPERT_IDS_INT32 = 0, INGOT_EXPERT_IDS_INT64 = 1 };

typedef struct ingot_moe_layer_args {
  size_t struct_size;
  int64_t tokens;
  int64_t hidden;
  int64_t intermediate;
  int64_t experts;
  int64_t top_k;
  const void* x;
  const void* topk_ids;
  const float* topk_weights;
  const void* gate_up;
  const void* gate_up_scales;
  const void* down;
  const void* down_scales;
  void* out;
  void* workspace;
  int64_t workspace_bytes;
  int32_t id_type;
  int32_t scale_format;
  int32_t weight_scale_layout;
  int32_t weight_scales_per_row;
  int64_t x_row_stride;
  int64_t out_row_stride;
  int64_t alignment;
  int64_t valid_rows; /* 0 gives no hint */
  uint32_t* status;
  int64_t batch_invariant;
  const int32_t* expert_map;
  int64_t global_experts;
} ingot_moe_layer_args;

/* A null pointer keeps the one that the call was prepared with. */
typedef struct ingot_moe_layer_pointers {
  size_t struct_size;
  const void* x;
  const void* topk_ids;
  const float* topk_weights;
  const void* gate_up;
  const void* gate_up_scales;
  const void* down;
  const void* down_scales;
  void* out;
  void* workspace;
  uint32_t* status;
  const int32_t* expert_map;
} ingot_moe_layer_pointers;

INGOT_API ingot_status ingot_moe_layer(ingot_runtime* runtime, int32_t device, struct CUstream_st* stream,
                                       const ingot_moe_layer_args* args, const ingot_launch_options* options);
INGOT_API ingot_status ingot_moe_layer_workspace_bytes(const ingot_moe_layer_args* args, int64_t* bytes);
INGOT_API ingot_status ingot_prepare_moe_layer(ingot_runtime* runtime, int32_t device,
                                               const ingot_moe_layer_args* args,
                                               const ingot_launch_options* options,
                                               ingot_prepared** prepared);
/* `pointers` may be null. */
INGOT_API ingot_status ingot_launch_moe_layer(const ingot_prepared* prepared, struct CUstream_st* stream,
                                              const ingot_moe_layer_pointers* pointers);

typedef struct ingot_moe_dispatch_args {
  size_t struct_size;
  int64_t tokens;
  int64_t hidden;
  int64_t experts;
  int64_t top_k;
  int64_t m;
  const void* x;
  const void* topk_ids;
  void* a;
  void* a_scales;
  int32_t* m_indices;
  int32_t* rows;
  int32_t id_type;
  int32_t layout;
  int64_t alignment; /* 0 is 128 */
  int32_t scale_format;
  int32_t a_scale_layout;
  int64_t a_scale_stride;
  int64_t x_row_stride;
  uint32_t* status;
  const int32_t* expert_map;
  int64_t global_experts;
} ingot_moe_dispatch_args;

INGOT_API ingot_status ingot_moe_dispatch(ingot_runtime* runtime, int32_t device, struct CUstream_st* stream,
                                          const ingot_moe_dispatch_args* args,
                                          const ingot_launch_options* options);
INGOT_API ingot_status ingot_moe_dispatch_rows(const ingot_moe_dispatch_args* args, int64_t* rows);

typedef struct ingot_moe_combine_args {
  size_t struct_size;
  int64_t tokens;
  int64_t hidden;
  int64_t top_k;
  int64_t m;
  const void* d;
  const int32_t* rows;
  const float* topk_weights;
  void* out;
  int64_t out_row_stride;
} ingot_moe_combine_args;

INGOT_API ingot_status ingot_moe_combine(ingot_runtime* runtime, int32_t device, struct CUstream_st* stream,
                                         const ingot_moe_combine_args* args,
                                         const ingot_launch_options* options);

/* NOLINTEND(readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
