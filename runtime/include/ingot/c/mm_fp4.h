/* The C API of the FP4 GEMM. See ingot/c_api.h and ingot/mm_fp4.h. */
#ifndef INGOT_C_MM_FP4_H_
#define INGOT_C_MM_FP4_H_

#include "ingot/c/fp4.h"

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(readability-identifier-naming) */

enum { INGOT_ACTIVATIONS_FP4 = 0, INGOT_ACTIVATIONS_BF16 = 1, INGOT_ACTIVATIONS_FP16 = 2 };

enum {
  INGOT_FP4_BACKEND_AUTOMATIC = 0,
  INGOT_FP4_BACKEND_INGOT = 1,
  INGOT_FP4_BACKEND_CUBLASLT = 2,
  INGOT_FP4_BACKEND_CUDNN = 3
};

typedef struct ingot_mm_fp4_args {
  size_t struct_size;
  int64_t m;
  int64_t n;
  int64_t k;
  const void* a;
  const void* a_scales;
  int64_t a_scale_bytes;
  int64_t a_row_bytes;
  const void* b;
  const void* b_scales;
  int64_t b_scale_bytes;
  int64_t b_row_bytes;
  void* d;
  int64_t d_row_stride;
  const float* alpha;
  void* workspace;
  int64_t workspace_bytes;
  int32_t a_scale_layout;
  int32_t b_scale_layout;
  int32_t format;
  int32_t activations;
  int32_t output_type;
  int32_t backend;
  int64_t batch_invariant;
} ingot_mm_fp4_args;

/* A null pointer keeps the one that the call was prepared with. */
typedef struct ingot_mm_fp4_pointers {
  size_t struct_size;
  const void* a;
  const void* a_scales;
  const void* b;
  const void* b_scales;
  void* d;
  const float* alpha;
  void* workspace;
} ingot_mm_fp4_pointers;

INGOT_API ingot_status ingot_mm_fp4(ingot_runtime* runtime, int32_t device, struct CUstream_st* stream,
                                    const ingot_mm_fp4_args* args, const ingot_launch_options* options);
INGOT_API ingot_status ingot_mm_fp4_workspace_bytes(ingot_runtime* runtime, int32_t device,
                                                    const ingot_mm_fp4_args* args,
                                                    const ingot_launch_options* options, int64_t* bytes);
INGOT_API ingot_status ingot_prepare_mm_fp4(ingot_runtime* runtime, int32_t device,
                                            const ingot_mm_fp4_args* args,
                                            const ingot_launch_options* options, ingot_prepared** prepared);
/* `pointers` may be null. */
INGOT_API ingot_status ingot_launch_mm_fp4(const ingot_prepared* prepared, struct CUstream_st* stream,
                                           const ingot_mm_fp4_pointers* pointers);

/* NOLINTEND(readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
