/* What the C tests share: their checks, and the driver. Each test is one file. */
#ifndef TESTS_API_C_CHECKS_H_
#define TESTS_API_C_CHECKS_H_

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "ingot/c_api.h"

static int failures = 0;

static inline void check(int holds, int line, const char* claim) {
  if (!holds) {
    fprintf(stderr, "line %d: %s (latest error: %s)\n", line, claim, ingot_error_message());
    ++failures;
  }
}

#define CHECK(claim) check((claim) != 0, __LINE__, #claim)
#define OK(call) CHECK((call) == INGOT_OK)
#define REFUSED(call, argument)                                                              \
  CHECK((call) == INGOT_INVALID_ARGUMENT && strcmp(ingot_error_argument(), argument) == 0 && \
        strstr(ingot_error_message(), argument))

static void* driver = NULL;

/* ISO C has no cast from dlsym's result to a function. */
#define IMPORT(function, name)                   \
  do {                                           \
    void* symbol = dlsym(driver, name);          \
    memcpy(&(function), &symbol, sizeof(void*)); \
  } while (0)

/* The fake driver reads no memory. */
static inline void* address(uintptr_t value) { return (void*)value; } /* NOLINT(performance-no-int-to-ptr) */
/* In one of many places that lie too far apart for any operands to overlap. */
static inline void* apart(uintptr_t index, uintptr_t offset) { return address((index << 44) + offset); }

static inline int launches(void) {
  int (*count)(void) = NULL;
  IMPORT(count, "fake_launch_count");
  return count();
}

static inline void* on_gpu(const void* host, size_t bytes) {
  int (*allocate)(void**, size_t) = NULL;
  int (*upload)(void*, const void*, size_t) = NULL;
  void* memory = NULL;
  IMPORT(allocate, "cuMemAlloc_v2");
  IMPORT(upload, "cuMemcpyHtoD_v2");
  CHECK(allocate(&memory, bytes) == 0 && upload(memory, host, bytes) == 0);
  return memory;
}

static inline void from_gpu(void* host, const void* memory, size_t bytes) {
  int (*download)(void*, const void*, size_t) = NULL;
  IMPORT(download, "cuMemcpyDtoH_v2");
  CHECK(download(host, memory, bytes) == 0);
}

static inline void enter_primary_context(void) {
  int (*retain)(void**, int) = NULL;
  int (*set_current)(void*) = NULL;
  void* context = NULL;
  IMPORT(retain, "cuDevicePrimaryCtxRetain");
  IMPORT(set_current, "cuCtxSetCurrent");
  CHECK(retain(&context, 0) == 0 && set_current(context) == 0);
}

/* Whether a call failed for want of a GPU that can run it. If so, it says why. */
static inline int lacks_gpu(ingot_status status) {
  if (status != INGOT_DRIVER_UNAVAILABLE && status != INGOT_UNSUPPORTED_DEVICE && status != INGOT_NO_ROUTE)
    return 0;
  printf("skipped: %s\n", ingot_error_message());
  return 1;
}

/* From the arguments CACHE [FAKE_DRIVER]. Also opens `driver`. */
static inline ingot_runtime* start_test(int argc, char** argv) {
  const ingot_runtime_options options = {
      .struct_size = sizeof(options), .cache_dir = argv[1], .driver = argc > 2 ? argv[2] : "libcuda.so.1"};
  ingot_runtime* runtime = NULL;
  OK(ingot_runtime_create(&options, &runtime));
  driver = dlopen(options.driver, RTLD_NOW);
  return runtime;
}

/* Returns the exit status. */
static inline int finish_test(ingot_runtime* runtime) {
  ingot_runtime_destroy(runtime);
  printf("Ingot %s: %d failures\n", ingot_version(), failures);
  return failures != 0;
}

#endif
