/* The C API of users' own operators. See ingot/c_api.h. */
#ifndef INGOT_C_USER_OPERATOR_H_
#define INGOT_C_USER_OPERATOR_H_

#include "ingot/c/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(readability-identifier-naming) */

enum { INGOT_POINTER = 1, INGOT_INTEGER = 2, INGOT_REAL = 3, INGOT_CHOICE = 4 };

/* These come in arrays, so this struct has no size and never grows. */
typedef struct ingot_argument {
  const char* name;
  int64_t kind;
  union {
    const void* pointer;
    int64_t integer;
    double real;
    const char* choice;
  } value;
} ingot_argument;

INGOT_API ingot_status ingot_call_operator(ingot_runtime* runtime, int32_t device, struct CUstream_st* stream,
                                           const char* op, const ingot_argument* arguments, size_t count,
                                           const ingot_launch_options* options);
INGOT_API ingot_status ingot_prepare_operator(ingot_runtime* runtime, int32_t device, const char* op,
                                              const ingot_argument* arguments, size_t count,
                                              const ingot_launch_options* options, ingot_prepared** prepared);
INGOT_API ingot_status ingot_launch_operator(const ingot_prepared* prepared, struct CUstream_st* stream,
                                             const ingot_argument* arguments, size_t count);

/* NOLINTEND(readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
