/* The C API of the FP4 GEMM, from plain C99.
 *   ingot_c_mm_fp4_test CACHE FAKE_DRIVER   checks the interface
 *   ingot_c_mm_fp4_test CACHE               checks a result on a GPU, or exits with 77 */
#include <stdlib.h>

#include "c_checks.h"

/* One block in each row, with no pointers. */
static ingot_mm_fp4_args one_block(int64_t m) {
  const ingot_mm_fp4_args args = {.struct_size = sizeof(args),
                                  .m = m,
                                  .n = 1,
                                  .k = 16,
                                  .a_scale_bytes = m,
                                  .b_scale_bytes = 512,
                                  .a_scale_layout = INGOT_FP4_SCALES_LINEAR,
                                  .b_scale_layout = INGOT_FP4_SCALES_128X4};
  return args;
}

/* Programs that were built against the first version depend on these for ever. */
static void test_layouts(void) {
  CHECK(offsetof(ingot_mm_fp4_args, b) == 64 && offsetof(ingot_mm_fp4_args, workspace_bytes) == 128);
  CHECK(offsetof(ingot_mm_fp4_args, a_scale_layout) == 136 && offsetof(ingot_mm_fp4_args, backend) == 156);
  CHECK(offsetof(ingot_mm_fp4_pointers, d) == 40 && offsetof(ingot_mm_fp4_pointers, workspace) == 56);
}

#define REFUSED_WITH(field, value)                                  \
  do {                                                              \
    ingot_mm_fp4_args spoilt = args;                                \
    spoilt.field = (value);                                         \
    REFUSED(ingot_mm_fp4(runtime, 0, NULL, &spoilt, NULL), #field); \
  } while (0)

static void test_each_field_is_passed_on_and_named(ingot_runtime* runtime) {
  ingot_mm_fp4_args args = one_block(1000);
  int64_t bytes = 1;
  const int before = launches();
  REFUSED(ingot_mm_fp4_workspace_bytes(runtime, 0, NULL, NULL, &bytes), "args");
  CHECK(bytes == 0);
  REFUSED(ingot_mm_fp4_workspace_bytes(runtime, 0, &args, NULL, NULL), "bytes");
  OK(ingot_mm_fp4_workspace_bytes(runtime, 0, &args, NULL, &args.workspace_bytes));
  args.a = args.a_scales = args.b = args.b_scales = address(256);
  args.d = address(1 << 20);
  args.workspace = address(2 << 20);
  REFUSED_WITH(m, -1);
  REFUSED_WITH(n, 0);
  REFUSED_WITH(k, 8);
  REFUSED_WITH(a, NULL);
  REFUSED_WITH(a_scales, NULL);
  REFUSED_WITH(a_scale_bytes, 512);
  REFUSED_WITH(a_row_bytes, 9);
  REFUSED_WITH(a_scale_layout, 0);
  REFUSED_WITH(b, NULL);
  REFUSED_WITH(b_scales, NULL);
  REFUSED_WITH(b_scale_bytes, 1);
  REFUSED_WITH(b_row_bytes, 9);
  REFUSED_WITH(b_scale_layout, 0);
  REFUSED_WITH(d, NULL);
  REFUSED_WITH(d, address(512));
  REFUSED_WITH(workspace, args.d);
  REFUSED_WITH(d_row_stride, 3);
  REFUSED_WITH(alpha, address(2));
  REFUSED_WITH(workspace, NULL);
  REFUSED_WITH(workspace_bytes, args.workspace_bytes - 1);
  REFUSED_WITH(format, 2);
  REFUSED_WITH(activations, 3);
  REFUSED_WITH(output_type, INGOT_INPUT_FP32);
  REFUSED_WITH(backend, 4);
  CHECK(launches() == before);
  OK(ingot_mm_fp4(runtime, 0, NULL, &args, NULL));
  CHECK(launches() > before);
}

static void test_prepared(ingot_runtime* runtime) {
  ingot_mm_fp4_args args = one_block(1000);
  ingot_mm_fp4_pointers pointers = {.struct_size = sizeof(pointers)};
  ingot_prepared* prepared = NULL;
  const int before = launches();
  REFUSED(ingot_prepare_mm_fp4(runtime, 0, &args, NULL, &prepared), "workspace_bytes");
  OK(ingot_mm_fp4_workspace_bytes(runtime, 0, &args, NULL, &args.workspace_bytes));
  OK(ingot_prepare_mm_fp4(runtime, 0, &args, NULL, &prepared));
  CHECK(strlen(ingot_prepared_program(prepared)) > 0);
  REFUSED(ingot_launch_quantize_fp8(prepared, NULL, NULL), "prepared");
  REFUSED(ingot_launch_mm_fp4(prepared, NULL, NULL), "a");
  pointers.a = address(256);
  REFUSED(ingot_launch_mm_fp4(prepared, NULL, &pointers), "a_scales");
  pointers.a_scales = address(256);
  REFUSED(ingot_launch_mm_fp4(prepared, NULL, &pointers), "b");
  pointers.b = address(256);
  REFUSED(ingot_launch_mm_fp4(prepared, NULL, &pointers), "b_scales");
  pointers.b_scales = address(256);
  REFUSED(ingot_launch_mm_fp4(prepared, NULL, &pointers), "d");
  pointers.d = address(1 << 20);
  REFUSED(ingot_launch_mm_fp4(prepared, NULL, &pointers), "workspace");
  pointers.workspace = address(2 << 20);
  CHECK(launches() == before);
  OK(ingot_launch_mm_fp4(prepared, NULL, &pointers));
  CHECK(launches() > before);
  ingot_prepared_destroy(prepared);
}

static int shares_k_among_warps(ingot_runtime* runtime, const ingot_mm_fp4_args* args) {
  ingot_prepared* prepared = NULL;
  int shares = 0;
  OK(ingot_prepare_mm_fp4(runtime, 0, args, NULL, &prepared));
  shares = strncmp(ingot_prepared_program(prepared), "few_", 4) == 0;
  ingot_prepared_destroy(prepared);
  return shares;
}

/* The structs of older callers end before the field, so what lies there must not be read. */
static void test_batch_invariance(ingot_runtime* runtime, const char* cache, const char* fake_driver) {
  ingot_runtime_options options = {.cache_dir = cache, .driver = fake_driver, .batch_invariant = 1};
  ingot_mm_fp4_args args = one_block(1);
  args.workspace_bytes = 1 << 20;
  args.batch_invariant = 1;
  CHECK(!shares_k_among_warps(runtime, &args));
  args.struct_size = offsetof(ingot_mm_fp4_args, batch_invariant);
  CHECK(shares_k_among_warps(runtime, &args));

  for (int older = 0; older < 2; ++older) {
    ingot_runtime* other = NULL;
    options.struct_size = older ? offsetof(ingot_runtime_options, batch_invariant) : sizeof(options);
    OK(ingot_runtime_create(&options, &other));
    CHECK(shares_k_among_warps(other, &args) == older);
    ingot_runtime_destroy(other);
  }
}

/* A block times itself is 29.335693359375, which rounds to 29.375. */
static void test_result(ingot_runtime* runtime, ingot_mm_fp4_args args) {
  const uint8_t data[] = {0x10, 0x29, 0xB2, 0x44, 0xE5, 0x66, 0x7F, 0x78};
  const uint8_t scales[512] = {0x6D};
  const float alpha = 1.0F / 65536;
  uint16_t product = 0;
  void* zeros = calloc((size_t)args.workspace_bytes + 1, 1);
  args.a = args.b = on_gpu(data, sizeof(data));
  args.a_scales = args.b_scales = on_gpu(scales, sizeof(scales));
  args.alpha = on_gpu(&alpha, sizeof(alpha));
  args.d = on_gpu(&product, sizeof(product));
  args.workspace = on_gpu(zeros, (size_t)args.workspace_bytes + 1);
  free(zeros);
  OK(ingot_mm_fp4(runtime, 0, NULL, &args, NULL));
  from_gpu(&product, args.d, sizeof(product));
  CHECK(product == 0x41EB);
}

int main(int argc, char** argv) {
  ingot_runtime* runtime = start_test(argc, argv);
  if (argc > 2) {
    test_layouts();
    test_each_field_is_passed_on_and_named(runtime);
    test_prepared(runtime);
    test_batch_invariance(runtime, argv[1], argv[2]);
  } else {
    ingot_mm_fp4_args args = one_block(1);
    if (lacks_gpu(ingot_mm_fp4_workspace_bytes(runtime, 0, &args, NULL, &args.workspace_bytes))) return 77;
    enter_primary_context();
    test_result(runtime, args);
  }
  return finish_test(runtime);
}
