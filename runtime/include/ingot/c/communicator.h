/* The C API of the ranks that all-reduce together. See ingot/c_api.h and ingot/communicator.h. */
#ifndef INGOT_C_COMMUNICATOR_H_
#define INGOT_C_COMMUNICATOR_H_

#include "ingot/c/runtime.h"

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

/* NOLINTEND(readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
