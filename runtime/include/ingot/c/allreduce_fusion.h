/* The C API of the fused all-reduce. See ingot/c_api.h, ingot/communicator.h and ingot/allreduce_fusion.h. */
#ifndef INGOT_C_ALLREDUCE_FUSION_H_
#define INGOT_C_ALLREDUCE_FUSION_H_

#include "ingot/c/fp4.h"

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(readability-identifier-naming) */

struct ncclComm;
typedef struct ingot_communicator ingot_communicator;

/* Returns 0, or else a number that the error will quote. */
typedef int32_t (*ingot_all_gather)(void* context, const void* mine, void* all, size_t bytes);

typedef struct ingot_communicator_options {
  size_t struct_size;
  ingot_all_gather all_gather;
  void* all_gather_context;
  struct ncclComm* nccl_comm;
  int64_t max_tokens;
  int64_t hidden;
  double timeout_seconds; /* 0 means 60 */
  int32_t rank;
  int32_t world;
  int32_t type;
  int32_t max_sms;
  int64_t no_peer_memory;
  int64_t no_preload;
} ingot_communicator_options;

INGOT_API ingot_status ingot_communicator_create(ingot_runtime* runtime, int32_t device,
                                                 const ingot_communicator_options* options,
                                                 ingot_communicator** communicator);
/* Takes null too. */
INGOT_API void ingot_communicator_destroy(ingot_communicator* communicator);
INGOT_API ingot_status ingot_communicator_check(const ingot_communicator* communicator);
INGOT_API ingot_status ingot_communicator_detach_nccl(const ingot_communicator* communicator);
/* Valid until the communicator is destroyed; "" if the ranks share memory. */
INGOT_API const char* ingot_communicator_why_no_peer_memory(const ingot_communicator* communicator);

enum {
  INGOT_ALLREDUCE_SUM = 0,
  INGOT_ALLREDUCE_NORM = 1,
  INGOT_ALLREDUCE_FP8 = 2,
  INGOT_ALLREDUCE_NVFP4 = 3,
  INGOT_ALLREDUCE_NORM_AND_FP8 = 4,
  INGOT_ALLREDUCE_NORM_AND_NVFP4 = 5,
  INGOT_ALLREDUCE_GROUP_FP8 = 8,
  INGOT_ALLREDUCE_NORM_AND_GROUP_FP8 = 9,
  INGOT_ALLREDUCE_TOKEN_FP8 = 10,
  INGOT_ALLREDUCE_NORM_AND_TOKEN_FP8 = 11
};

enum {
  INGOT_ALGORITHM_AUTOMATIC = 0,
  INGOT_ALGORITHM_ONESHOT = 1,
  INGOT_ALGORITHM_TWOSHOT = 2,
  INGOT_ALGORITHM_NCCL = 3
};

typedef struct ingot_allreduce_fusion_args {
  size_t struct_size;
  int64_t tokens;
  int64_t hidden;
  const void* input;
  const void* residual_in;
  const void* gamma;
  const float* scale_factor;
  void* allreduce_out;
  void* residual_out;
  void* norm_out;
  void* quant_out;
  void* scale_out;
  int64_t scale_bytes;
  float eps; /* 0 means 1e-6; for next to none, give FLT_MIN */
  float weight_bias;
  int32_t pattern;
  int32_t type;
  int32_t fp32_acc;
  int32_t scale_layout;
  int32_t group_size;
  int32_t algorithm;
} ingot_allreduce_fusion_args;

/* A null pointer keeps the one that the call was prepared with. */
typedef struct ingot_allreduce_pointers {
  size_t struct_size;
  const void* input;
  const void* residual_in;
  const void* gamma;
  const float* scale_factor;
  void* allreduce_out;
  void* residual_out;
  void* norm_out;
  void* quant_out;
  void* scale_out;
} ingot_allreduce_pointers;

INGOT_API ingot_status ingot_allreduce_scale_bytes(const ingot_allreduce_fusion_args* args, int64_t* bytes);
INGOT_API ingot_status ingot_allreduce_fusion(const ingot_communicator* communicator,
                                              struct CUstream_st* stream,
                                              const ingot_allreduce_fusion_args* args,
                                              const ingot_launch_options* options);
INGOT_API ingot_status ingot_prepare_allreduce_fusion(const ingot_communicator* communicator,
                                                      const ingot_allreduce_fusion_args* args,
                                                      const ingot_launch_options* options,
                                                      ingot_prepared** prepared);
/* `pointers` may be null. */
INGOT_API ingot_status ingot_launch_allreduce_fusion(const ingot_prepared* prepared,
                                                     struct CUstream_st* stream,
                                                     const ingot_allreduce_pointers* pointers);

/* NOLINTEND(readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
