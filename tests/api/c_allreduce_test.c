/* The C API of the fused all-reduce, from plain C99.
 *   ingot_c_allreduce_test CACHE FAKE_DRIVER   checks the interface
 *   ingot_c_allreduce_test CACHE               checks a result on a GPU, or exits with 77 */
#include "c_checks.h"

/* The fake driver reads no memory. */
static void* array(uintptr_t number) { return (void*)(number << 20); } /* NOLINT(performance-no-int-to-ptr) */

static const ingot_communicator_options one_rank = {
    .struct_size = sizeof(one_rank), .max_tokens = 2, .hidden = 16, .world = 1};

/* Programs that were built against the first version depend on these for ever. */
static void test_layouts(void) {
  CHECK(offsetof(ingot_communicator_options, rank) == 56 &&
        offsetof(ingot_communicator_options, no_peer_memory) == 72);
  CHECK(offsetof(ingot_allreduce_fusion_args, scale_bytes) == 96 &&
        offsetof(ingot_allreduce_fusion_args, algorithm) == 132);
  CHECK(offsetof(ingot_allreduce_pointers, scale_out) == 72);
}

static int32_t failing_all_gather(void* context, const void* mine, void* all, size_t bytes) {
  memcpy(all, mine, bytes);
  return *(const int32_t*)context;
}

static void test_set_up(ingot_runtime* runtime) {
  ingot_communicator* communicator = array(1);
  ingot_communicator_options options = one_rank;
  int32_t result = 41;
  options.world = 2;
  REFUSED(ingot_communicator_create(runtime, 0, &options, &communicator), "all_gather");
  CHECK(communicator == NULL);
  options.all_gather = failing_all_gather;
  options.all_gather_context = &result;
  CHECK(ingot_communicator_create(runtime, 0, &options, &communicator) == INGOT_PEER_FAILED);
  CHECK(strstr(ingot_error_message(), "failed with 41"));
  CHECK(strcmp(ingot_status_name(INGOT_PEER_FAILED), "peer_failed") == 0);
  REFUSED(ingot_communicator_check(NULL), "communicator");
  ingot_communicator_destroy(NULL);
}

#define REFUSED_WITH(field, value)                                              \
  do {                                                                          \
    ingot_allreduce_fusion_args spoilt = args;                                  \
    spoilt.field = (value);                                                     \
    REFUSED(ingot_allreduce_fusion(communicator, NULL, &spoilt, NULL), #field); \
  } while (0)

static void test_calls(const ingot_communicator* communicator) {
  ingot_allreduce_fusion_args args = {.struct_size = sizeof(args),
                                      .tokens = 2,
                                      .hidden = 16,
                                      .input = array(1),
                                      .gamma = array(2),
                                      .scale_factor = array(3),
                                      .quant_out = array(4),
                                      .scale_out = array(5),
                                      .pattern = INGOT_ALLREDUCE_NVFP4,
                                      .scale_layout = INGOT_FP4_SCALES_8X4};
  const ingot_allreduce_pointers pointers = {.struct_size = sizeof(pointers), .input = array(6)};
  ingot_prepared* prepared = NULL;
  void* const askew = (char*)array(7) + 1;
  OK(ingot_allreduce_scale_bytes(&args, &args.scale_bytes));
  CHECK(args.scale_bytes == 32);
  REFUSED_WITH(tokens, 3);
  REFUSED_WITH(hidden, 8);
  REFUSED_WITH(input, askew);
  REFUSED_WITH(residual_in, askew);
  REFUSED_WITH(gamma, askew);
  REFUSED_WITH(scale_factor, askew);
  REFUSED_WITH(allreduce_out, askew);
  REFUSED_WITH(residual_out, askew);
  REFUSED_WITH(norm_out, askew);
  REFUSED_WITH(quant_out, askew);
  REFUSED_WITH(scale_out, askew);
  REFUSED_WITH(scale_bytes, 2);
  REFUSED_WITH(eps, -1);
  REFUSED_WITH(pattern, 7);
  REFUSED_WITH(type, 3);
  REFUSED_WITH(scale_layout, 0);
  REFUSED_WITH(algorithm, INGOT_ALGORITHM_TWOSHOT);
  CHECK(launches() == 0);
  OK(ingot_allreduce_fusion(communicator, NULL, &args, NULL));

  args.input = NULL;
  OK(ingot_prepare_allreduce_fusion(communicator, &args, NULL, &prepared));
  REFUSED(ingot_launch_allreduce_fusion(prepared, NULL, NULL), "input");
  OK(ingot_launch_allreduce_fusion(prepared, NULL, &pointers));
  CHECK(launches() == 2);
  ingot_prepared_destroy(prepared);
}

static void test_result(const ingot_communicator* communicator) {
  const float row[4] = {1, -2, 3, 4};
  const float gamma[4] = {0.5F, 0.5F, 0.5F, 0.5F};
  const float scale = 0.015625F;
  uint32_t codes = 0;
  const ingot_allreduce_fusion_args args = {.struct_size = sizeof(args),
                                            .tokens = 1,
                                            .hidden = 4,
                                            .input = on_gpu(row, sizeof(row)),
                                            .gamma = on_gpu(gamma, sizeof(gamma)),
                                            .scale_factor = on_gpu(&scale, sizeof(scale)),
                                            .quant_out = on_gpu(&codes, sizeof(codes)),
                                            .eps = 1e-6F,
                                            .weight_bias = 1,
                                            .pattern = INGOT_ALLREDUCE_FP8,
                                            .type = INGOT_INPUT_FP32};
  OK(ingot_allreduce_fusion(communicator, NULL, &args, NULL));
  from_gpu(&codes, args.quant_out, sizeof(codes));
  CHECK(codes == 0x716DE961);
}

/* With `eps` left out. */
static void test_row_of_zeros(const ingot_communicator* communicator) {
  float row[4] = {0, 0, 0, 0};
  const float ones[4] = {1, 1, 1, 1};
  const ingot_allreduce_fusion_args args = {.struct_size = sizeof(args),
                                            .tokens = 1,
                                            .hidden = 4,
                                            .input = on_gpu(row, sizeof(row)),
                                            .gamma = on_gpu(ones, sizeof(ones)),
                                            .norm_out = on_gpu(ones, sizeof(ones)),
                                            .pattern = INGOT_ALLREDUCE_NORM,
                                            .type = INGOT_INPUT_FP32};
  OK(ingot_allreduce_fusion(communicator, NULL, &args, NULL));
  from_gpu(row, args.norm_out, sizeof(row));
  CHECK(row[0] == 0 && row[3] == 0);
}

int main(int argc, char** argv) {
  ingot_runtime* runtime = start_test(argc, argv);
  ingot_communicator* communicator = NULL;
  if (lacks_gpu(ingot_communicator_create(runtime, 0, &one_rank, &communicator))) return 77;
  if (argc > 2) {
    test_layouts();
    test_set_up(runtime);
    test_calls(communicator);
  } else {
    enter_primary_context();
    test_result(communicator);
    test_row_of_zeros(communicator);
  }
  OK(ingot_communicator_detach_nccl(communicator));
  OK(ingot_communicator_check(communicator));
  CHECK(strcmp(ingot_communicator_why_no_peer_memory(communicator), "") == 0);
  ingot_communicator_destroy(communicator);
  return finish_test(runtime);
}
