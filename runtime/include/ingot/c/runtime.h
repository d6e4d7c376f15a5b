/* The C API of errors, the runtime, and what all calls share. See ingot/c_api.h. */
#ifndef INGOT_C_RUNTIME_H_
#define INGOT_C_RUNTIME_H_

#include <stddef.h>
#include <stdint.h>

#include "ingot/c/input_type.h"
#include "ingot/c/scales.h"
#include "ingot/export.h"

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(readability-identifier-naming) */

struct CUstream_st; /* what both cudaStream_t and CUstream point to */

/* "major.minor.patch" */
INGOT_API const char* ingot_version(void);

/* ---- Errors ---- */

typedef int32_t ingot_status;

/* Later versions may add more. */
enum {
  INGOT_OK = 0,
  INGOT_INVALID_ARGUMENT = 1,
  INGOT_INVALID_FILE = 2,
  INGOT_UNSUPPORTED_DEVICE = 3,
  INGOT_NO_ROUTE = 4,
  INGOT_NOT_CACHED = 5,
  INGOT_COMPILER_UNAVAILABLE = 6,
  INGOT_COMPILE_FAILED = 7,
  INGOT_DRIVER_UNAVAILABLE = 8,
  INGOT_DRIVER_FAILED = 9,
  INGOT_IO_FAILED = 10,
  INGOT_INTERNAL = 11,
  INGOT_PEER_FAILED = 12,
  INGOT_INVALID_DATA = 13
};

/* Such as "invalid_argument". */
INGOT_API const char* ingot_status_name(ingot_status status);
/* Of the calling thread's latest failure, and valid until its next. Never null. */
INGOT_API const char* ingot_error_message(void);
/* The argument that was at fault in that failure, or "". */
INGOT_API const char* ingot_error_argument(void);

/* ---- The runtime ---- */

typedef struct ingot_runtime ingot_runtime;

enum { INGOT_LOG_INFO = 1, INGOT_LOG_WARNING = 2 };
typedef void (*ingot_log_callback)(void* context, int32_t level, const char* message);

/* The lists end with a null pointer. */
typedef struct ingot_runtime_options {
  size_t struct_size;
  const char* cache_dir;
  const char* const* readonly_cache_dirs;
  const char* const* route_files;
  const char* const* operator_dirs;
  const char* record_shapes;
  const char* nvrtc;
  const char* driver;
  ingot_log_callback log;
  void* log_context;
  int32_t no_compile;
  int32_t ignore_environment;
  int64_t batch_invariant;
  int64_t allow_world_writable_cache;
} ingot_runtime_options;

/* `options` may be null. */
INGOT_API ingot_status ingot_runtime_create(const ingot_runtime_options* options, ingot_runtime** runtime);
/* Only after its kernels have finished and its graphs are gone. Takes null too. */
INGOT_API void ingot_runtime_destroy(ingot_runtime* runtime);

/* The device of the calling thread's current CUDA context, or device 0 if it has none. */
enum { INGOT_CURRENT_DEVICE = -1 };

/* Loads every program of the operator, or of all if it is null. */
INGOT_API ingot_status ingot_preload(ingot_runtime* runtime, int32_t device, const char* op);

/* Waits for the devices that the runtime has used. Gives INGOT_INVALID_DATA, with a message that names each
 * cause, if kernels have met bad data since the last check. */
INGOT_API ingot_status ingot_check(ingot_runtime* runtime);

typedef struct ingot_counters {
  size_t struct_size;
  uint64_t hits;
  uint64_t misses;
  uint64_t compiles;
  uint64_t compile_failures;
  uint64_t loads;
  uint64_t fallbacks;
  uint64_t damaged_entries;
  double compile_seconds;
  double load_seconds;
  uint64_t invalid_data;
} ingot_counters;

INGOT_API ingot_status ingot_get_counters(ingot_runtime* runtime, ingot_counters* counters);

typedef struct ingot_prewarm_request {
  size_t struct_size;
  const char* arch;
  const char* op;
  const char* shapes;
  int32_t jobs;
  int32_t check;
} ingot_prewarm_request;

/* These give JSON text, which the caller hands to ingot_free_text(). For prewarm `json` may be null. */
INGOT_API ingot_status ingot_prewarm(ingot_runtime* runtime, const ingot_prewarm_request* request,
                                     char** json);
INGOT_API ingot_status ingot_dump_routes(ingot_runtime* runtime, const char* op, const char* arch,
                                         char** json);
INGOT_API ingot_status ingot_explain_route(ingot_runtime* runtime, const char* op, const char* shape,
                                           const char* arch, char** json);
INGOT_API ingot_status ingot_loaded_programs(ingot_runtime* runtime, char** json);
INGOT_API void ingot_free_text(char* text);

/* ---- Calls ---- */

/* When a dependent launch that follows the call may start. */
enum { INGOT_RELEASE_AS_PDL = 0, INGOT_RELEASE_EARLY = 1, INGOT_RELEASE_AT_END = 2 };

/* Every call names its device, by ordinal or as INGOT_CURRENT_DEVICE, and its stream. These may be null. */
typedef struct ingot_launch_options {
  size_t struct_size;
  const char* program;
  int32_t pdl;
  int32_t max_sms;
  int64_t release;
} ingot_launch_options;

/* A call that has been checked and routed. Any number of threads may launch it at once, through the
 * function of the operator that prepared it. It keeps its runtime's code loaded. */
typedef struct ingot_prepared ingot_prepared;

/* The ID of its program; "" if it has nothing to launch. */
INGOT_API const char* ingot_prepared_program(const ingot_prepared* prepared);
/* Takes null too. */
INGOT_API void ingot_prepared_destroy(ingot_prepared* prepared);

/* NOLINTEND(readability-identifier-naming) */
#ifdef __cplusplus
}
#endif

#endif
