/* The C API of the grouped FP8 GEMM. See ingot/c_api.h. */
#ifndef INGOT_C_GROUPED_FP8_GEMM_H_
#define INGOT_C_GROUPED_FP8_GEMM_H_

#include "ingot/c/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(readability-identifier-naming) */

enum { INGOT_CONTIGUOUS = 0, INGOT_MASKED = 1, INGOT_INDPTR = 2 };
enum { INGOT_NO_EPILOGUE = 0, INGOT_SWIGLU = 1 };
/* Bits of the status word. */
enum { INGOT_LABEL_OUT_OF_RANGE = 1, INGOT_LABEL_MISPLACED = 2 };

typedef struct ingot_grouped_fp8_gemm_args {
  size_t struct_size;
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t groups;
  const void* a;
  const void* a_scales;
  const void* b;
  const void* b_scales;
  const int32_t* m_indices;
  void* d;
  int64_t alignment;  /* 0 is 128 */
  int64_t valid_rows; /* 0 gives no hint */
  int32_t a_scale_layout;
  int32_t b_scale_layout;
  int64_t a_scale_stride;
  int64_t a_row_stride;
  int64_t b_row_stride;
  int64_t b_group_stride;
  int64_t d_row_stride;
  uint32_t* status;
  int32_t scale_format;
  int32_t b_scales_per_row;
  int32_t layout;
  int32_t epilogue;
  void* d_scales;
  int64_t d_scale_layout;
  int64_t d_scale_stride;
  int64_t a_scale_group_stride;
  int64_t d_scale_group_stride;
  int64_t batch_invariant;
} ingot_grouped_fp8_gemm_args;

/* A null pointer keeps the one that the call was prepared with. */
typedef struct ingot_grouped_fp8_gemm_pointers {
  size_t struct_size;
  const void* a;
  const void* a_scales;
  const void* b;
  const void* b_scales;
  const int32_t* m_indices;
  void* d;
  uint32_t* status;
  void* d_scales;
} ingot_grouped_fp8_gemm_pointers;

INGOT_API ingot_status ingot_grouped_fp8_gemm(ingot_runtime* runtime, int32_t device,
                                              struct CUstream_st* stream,
                                              const ingot_grouped_fp8_gemm_args* args,
                                              const ingot_launch_options* options);
INGOT_API ingot_status ingot_prepare_grouped_fp8_gemm(ingot_runtime* runtime, int32_t device,
                                                      const ingot_grouped_fp8_gemm_args* args,
                                                      const ingot_launch_options* options,
                                                      ingot_prepared** prepared);
/* `pointers` may be null. */
INGOT_API ingot_status ingot_launch_grouped_fp8_gemm(const ingot_prepared* prepared,
                                                     struct CUstream_st* stream,
                                                     const ingot_grouped_fp8_gemm_pointers* pointers);

/* NOLINTEND(readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
