/* The C API of sampling. See ingot/c_api.h. */
#ifndef INGOT_C_SAMPLING_H_
#define INGOT_C_SAMPLING_H_

#include "ingot/c/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(readability-identifier-naming) */

enum { INGOT_PROBABILITIES = 0, INGOT_LOGITS = 1 };
enum { INGOT_TOP_K_FIRST = 0, INGOT_JOINT = 1 };

/* Where 0 is a value like any other, a `has_` field says whether there is one. A value other than 0 is
 * refused without it. */

typedef struct ingot_distribution {
  size_t struct_size;
  int64_t rows;
  int64_t vocabulary;
  const void* input;
  int64_t row_stride;
  int32_t scores;
  int32_t input_type; /* 0 is INGOT_INPUT_BF16 */
  /* Each of these that is not null replaces the value below. */
  const float* temperature_per_row;
  const int32_t* top_k_per_row;
  const float* top_p_per_row;
  const float* min_p_per_row;
  float temperature;
  int32_t has_temperature; /* without one, it is 1 */
  float top_p;
  int32_t has_top_p; /* without one, it is 1 */
  int32_t top_k;
  float min_p;
  int32_t order;
  int32_t reserved; /* must be 0 */
} ingot_distribution;

/* A seed or an offset. It lies inside other structs, so it never grows. */
typedef struct ingot_random_state {
  uint64_t value;
  uint64_t* words;
  int64_t per_token;
} ingot_random_state;

typedef struct ingot_sample_args {
  size_t struct_size;
  const ingot_distribution* from; /* on the host; read during the call and not kept */
  void* tokens;
  ingot_random_state seed;
  ingot_random_state offset;
  int32_t advance_offsets;
  int32_t wide_ids;
  const void* indices;
  int64_t index_count;
  uint8_t* valid;
  float* log_probabilities;
  int32_t settings_per_token;
  int32_t tolerate_spoilt_rows;
} ingot_sample_args;

/* What is null or not given keeps what the call was prepared with. */
typedef struct ingot_sample_pointers {
  size_t struct_size;
  const void* input;
  void* tokens;
  uint8_t* valid;
  float* log_probabilities;
  uint64_t seed;
  uint64_t offset;
  int32_t has_seed;
  int32_t has_offset;
} ingot_sample_pointers;

typedef struct ingot_filter_tokens_args {
  size_t struct_size;
  const ingot_distribution* from; /* on the host; read during the call and not kept */
  void* output;
  int64_t output_row_stride;
  int32_t output_type; /* 0 is INGOT_INPUT_BF16 */
  int32_t output_scores;
  uint8_t* valid;
} ingot_filter_tokens_args;

typedef struct ingot_filter_tokens_pointers {
  size_t struct_size;
  const void* input;
  void* output;
  uint8_t* valid;
} ingot_filter_tokens_pointers;

typedef struct ingot_sample_chain_args {
  size_t struct_size;
  int64_t batch;
  int64_t drafts;
  int64_t vocabulary;
  const void* draft_probabilities;
  const int32_t* draft_tokens;
  const void* target_probabilities;
  int32_t* tokens;
  int64_t draft_row_stride;
  int64_t target_row_stride;
  ingot_random_state seed;
  ingot_random_state offset;
  int32_t advance_offsets;
  int32_t input_type; /* 0 is INGOT_INPUT_BF16 */
  int32_t* emitted_counts;
  int32_t* accepted_counts;
  uint8_t* valid;
} ingot_sample_chain_args;

typedef struct ingot_sample_chain_pointers {
  size_t struct_size;
  const void* draft_probabilities;
  const int32_t* draft_tokens;
  const void* target_probabilities;
  int32_t* tokens;
  uint64_t seed;
  uint64_t offset;
  int32_t has_seed;
  int32_t has_offset;
} ingot_sample_chain_pointers;

INGOT_API ingot_status ingot_sample(ingot_runtime* runtime, int32_t device, struct CUstream_st* stream,
                                    const ingot_sample_args* args, const ingot_launch_options* options);
INGOT_API ingot_status ingot_prepare_sample(ingot_runtime* runtime, int32_t device,
                                            const ingot_sample_args* args,
                                            const ingot_launch_options* options, ingot_prepared** prepared);
/* `pointers` may be null. */
INGOT_API ingot_status ingot_launch_sample(const ingot_prepared* prepared, struct CUstream_st* stream,
                                           const ingot_sample_pointers* pointers);

INGOT_API ingot_status ingot_filter_tokens(ingot_runtime* runtime, int32_t device, struct CUstream_st* stream,
                                           const ingot_filter_tokens_args* args,
                                           const ingot_launch_options* options);
INGOT_API ingot_status ingot_prepare_filter_tokens(ingot_runtime* runtime, int32_t device,
                                                   const ingot_filter_tokens_args* args,
                                                   const ingot_launch_options* options,
                                                   ingot_prepared** prepared);
/* `pointers` may be null. */
INGOT_API ingot_status ingot_launch_filter_tokens(const ingot_prepared* prepared, struct CUstream_st* stream,
                                                  const ingot_filter_tokens_pointers* pointers);

INGOT_API ingot_status ingot_sample_chain(ingot_runtime* runtime, int32_t device, struct CUstream_st* stream,
                                          const ingot_sample_chain_args* args,
                                          const ingot_launch_options* options);
INGOT_API ingot_status ingot_prepare_sample_chain(ingot_runtime* runtime, int32_t device,
                                                  const ingot_sample_chain_args* args,
                                                  const ingot_launch_options* options,
                                                  ingot_prepared** prepared);
/* `pointers` may be null. */
INGOT_API ingot_status ingot_launch_sample_chain(const ingot_prepared* prepared, struct CUstream_st* stream,
                                                 const ingot_sample_chain_pointers* pointers);

/* NOLINTEND(readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
