/* The C API of the MoE layer, from plain C99.
 *   ingot_c_moe_test CACHE FAKE_DRIVER   checks the interface
 *   ingot_c_moe_test CACHE               checks a result on a GPU, or exits with 77 */
#include <stdlib.h>

#include "c_checks.h"

enum { kSide = 128 };

/* One token and one expert, with no pointers. */
static ingot_moe_layer_args small_layer(void) {
  ingot_moe_layer_args args = {.struct_size = sizeof(args),
                               .tokens = 1,
                               .hidden = kSide,
                               .intermediate = kSide,
                               .experts = 1,
                               .top_k = 1};
  OK(ingot_moe_layer_workspace_bytes(&args, &args.workspace_bytes));
  return args;
}

#define REFUSED_WITH(job, field, value)                                \
  do {                                                                 \
    ingot_moe_##job##_args spoilt = args;                              \
    spoilt.field = (value);                                            \
    REFUSED(ingot_moe_##job(runtime, 0, NULL, &spoilt, NULL), #field); \
  } while (0)

static void test_layer(ingot_runtime* runtime) {
  ingot_moe_layer_args args = small_layer();
  const ingot_launch_options pinned = {.struct_size = sizeof(pinned), .program = "combine"};
  ingot_moe_layer_pointers pointers = {.struct_size = sizeof(pointers)};
  ingot_prepared* prepared = NULL;
  const int before = launches();
  REFUSED(ingot_moe_layer_workspace_bytes(&args, NULL), "bytes");
  OK(ingot_prepare_moe_layer(runtime, 0, &args, NULL, &prepared));
  REFUSED(ingot_launch_moe_layer(prepared, NULL, NULL), "x");
  pointers.x = pointers.topk_ids = pointers.topk_weights = args.x = args.topk_ids = args.topk_weights =
      apart(1, 0);
  pointers.gate_up = pointers.gate_up_scales = args.gate_up = args.gate_up_scales = apart(1, 0);
  pointers.down = pointers.down_scales = args.down = args.down_scales = apart(1, 0);
  pointers.out = args.out = apart(2, 0);
  pointers.workspace = args.workspace = apart(3, 0);
  REFUSED_WITH(layer, tokens, -1);
  REFUSED_WITH(layer, hidden, 24);
  REFUSED_WITH(layer, intermediate, 192);
  REFUSED_WITH(layer, experts, 2049);
  REFUSED_WITH(layer, top_k, 33);
  REFUSED_WITH(layer, x, address(8));
  REFUSED_WITH(layer, topk_ids, NULL);
  REFUSED_WITH(layer, topk_weights, NULL);
  REFUSED_WITH(layer, gate_up, NULL);
  REFUSED_WITH(layer, gate_up_scales, NULL);
  REFUSED_WITH(layer, down, NULL);
  REFUSED_WITH(layer, down_scales, NULL);
  REFUSED_WITH(layer, out, NULL);
  REFUSED_WITH(layer, workspace, args.out);
  REFUSED_WITH(layer, workspace, apart(1, 0));
  REFUSED_WITH(layer, workspace, address(128));
  REFUSED_WITH(layer, workspace_bytes, args.workspace_bytes - 1);
  REFUSED_WITH(layer, id_type, 2);
  REFUSED_WITH(layer, scale_format, 2);
  REFUSED_WITH(layer, weight_scale_layout, 2);
  REFUSED_WITH(layer, x_row_stride, 64);
  REFUSED_WITH(layer, out_row_stride, 132);
  REFUSED_WITH(layer, alignment, 48);
  REFUSED_WITH(layer, valid_rows, -1);
  REFUSED_WITH(layer, status, address(2));
  REFUSED_WITH(layer, global_experts, -1);
  args.global_experts = 64;
  REFUSED_WITH(layer, expert_map, NULL);
  args.expert_map = apart(4, 0);
  REFUSED_WITH(layer, global_experts, 0);
  REFUSED_WITH(layer, out, apart(4, 240));
  REFUSED(ingot_moe_layer(runtime, 0, NULL, &args, &pinned), "program");
  CHECK(launches() == before);
  OK(ingot_moe_layer(runtime, 0, NULL, &args, NULL));
  OK(ingot_launch_moe_layer(prepared, NULL, &pointers));
  CHECK(launches() == before + 4);
  ingot_prepared_destroy(prepared);
}

static void test_route(ingot_runtime* runtime) {
  ingot_moe_route_args args = {
      .struct_size = sizeof(args), .tokens = 2, .experts = 9, .top_k = 3, .scoring = INGOT_SCORING_SOFTMAX};
  const int before = launches();
  args.logits = apart(1, 0);
  args.topk_ids = apart(2, 0);
  args.topk_weights = apart(3, 0);
  REFUSED_WITH(route, experts, 1025);
  REFUSED_WITH(route, top_k, 10);
  REFUSED_WITH(route, scoring, 4);
  REFUSED_WITH(route, scoring, INGOT_SCORING_NONE);
  REFUSED_WITH(route, logits, NULL);
  REFUSED_WITH(route, groups, 2);
  REFUSED_WITH(route, topk_weights, apart(2, 20));
  OK(ingot_moe_route(runtime, 0, NULL, &args, NULL));
  CHECK(launches() == before + 1);
}

static void test_dispatch(ingot_runtime* runtime) {
  ingot_moe_dispatch_args args = {
      .struct_size = sizeof(args), .tokens = 2, .hidden = 256, .experts = 9, .top_k = 3};
  const int before = launches();
  OK(ingot_moe_dispatch_rows(&args, &args.m));
  CHECK(args.m == 768);
  args.x = args.topk_ids = apart(1, 0);
  args.a = apart(2, 0);
  args.a_scales = apart(3, 0);
  args.m_indices = apart(4, 0);
  args.rows = apart(5, 0);
  REFUSED_WITH(dispatch, tokens, 1 << 25);
  REFUSED_WITH(dispatch, hidden, 0);
  REFUSED_WITH(dispatch, experts, 0);
  REFUSED_WITH(dispatch, top_k, 0);
  REFUSED_WITH(dispatch, m, 767);
  REFUSED_WITH(dispatch, x, NULL);
  REFUSED_WITH(dispatch, a, apart(1, 512));
  REFUSED_WITH(dispatch, rows, apart(4, 767UL * 4));
  REFUSED_WITH(dispatch, topk_ids, address(2));
  REFUSED_WITH(dispatch, a, NULL);
  REFUSED_WITH(dispatch, a_scales, NULL);
  REFUSED_WITH(dispatch, m_indices, NULL);
  REFUSED_WITH(dispatch, rows, NULL);
  REFUSED_WITH(dispatch, id_type, -1);
  REFUSED_WITH(dispatch, layout, INGOT_MASKED);
  REFUSED_WITH(dispatch, alignment, 16);
  REFUSED_WITH(dispatch, scale_format, 2);
  REFUSED_WITH(dispatch, a_scale_layout, 2);
  REFUSED_WITH(dispatch, a_scale_stride, 1);
  REFUSED_WITH(dispatch, x_row_stride, 260);
  REFUSED_WITH(dispatch, status, address(1));
  OK(ingot_moe_dispatch(runtime, 0, NULL, &args, NULL));
  CHECK(launches() == before + 1);
}

static void test_combine(ingot_runtime* runtime) {
  ingot_moe_combine_args args = {.struct_size = sizeof(args), .tokens = 2, .hidden = 256, .top_k = 3, .m = 6};
  const int before = launches();
  args.rows = args.d = args.topk_weights = apart(1, 0);
  args.out = apart(2, 0);
  REFUSED_WITH(combine, tokens, -1);
  REFUSED_WITH(combine, hidden, 8);
  REFUSED_WITH(combine, top_k, 33);
  REFUSED_WITH(combine, m, -1);
  REFUSED_WITH(combine, d, NULL);
  REFUSED_WITH(combine, rows, NULL);
  REFUSED_WITH(combine, topk_weights, NULL);
  REFUSED_WITH(combine, out, address(8));
  REFUSED_WITH(combine, out, apart(1, 5UL * 512));
  REFUSED_WITH(combine, out_row_stride, 128);
  OK(ingot_moe_combine(runtime, 0, NULL, &args, NULL));
  CHECK(launches() == before + 1);
}

/* Every input and weight is 1, under scales of 1/4. So gate and up are 32, their SwiGLU 1024, and its
 * projection 32768, of which the token takes half. */
static void test_result(ingot_runtime* runtime, ingot_moe_layer_args args) {
  static uint8_t ones[2 * kSide * kSide];
  const float scales[2] = {0.25F, 0.25F};
  const float weight = 0.5F;
  const int32_t expert = 0;
  uint16_t row[kSide];
  void* zeros = calloc((size_t)args.workspace_bytes, 1);
  memset(ones, 0x38, sizeof(ones));
  for (int i = 0; i < kSide; ++i) row[i] = 0x3F80;
  args.x = args.out = on_gpu(row, sizeof(row));
  args.topk_ids = on_gpu(&expert, sizeof(expert));
  args.topk_weights = on_gpu(&weight, sizeof(weight));
  args.gate_up = args.down = on_gpu(ones, sizeof(ones));
  args.gate_up_scales = args.down_scales = on_gpu(scales, sizeof(scales));
  args.workspace = on_gpu(zeros, (size_t)args.workspace_bytes);
  free(zeros);
  OK(ingot_moe_layer(runtime, 0, NULL, &args, NULL));
  from_gpu(row, args.out, sizeof(row));
  CHECK(row[0] == 0x4680 && row[kSide - 1] == 0x4680);
}

/* The same layer from packed weights, with a factor in place of the scales. Its expert is also the shared
 * one, so the token takes one and a half times 32768. */
static void test_block(ingot_runtime* runtime, int real) {
  static uint8_t ones[2 * kSide * kSide];
  static const uint8_t kRoom[1 << 18];
  const float factor = 0.25F;
  const float weight = 0.5F;
  const int32_t expert = 0;
  uint16_t row[kSide];
  ingot_packed_experts experts = {.struct_size = sizeof(experts),
                                  .weights = INGOT_WEIGHT_FORMAT_FP8_CHANNEL,
                                  .experts = 1,
                                  .hidden = kSide,
                                  .intermediate = kSide};
  ingot_moe_pack_args pack = {
      .struct_size = sizeof(pack), .packed = &experts, .gate_up_factor_count = 1, .down_factor_count = 1};
  ingot_moe_block_args args = {
      .struct_size = sizeof(args), .tokens = 1, .top_k = 1, .routed = &experts, .shared = &experts};
  memset(ones, 0x38, sizeof(ones));
  for (int i = 0; i < kSide; ++i) row[i] = 0x3F80;
  OK(ingot_packed_expert_bytes(&experts, &experts.expert_bytes));
  OK(ingot_moe_block_workspace_bytes(&args, &args.workspace_bytes));
  CHECK(experts.expert_bytes <= (int64_t)sizeof(kRoom) && args.workspace_bytes <= (int64_t)sizeof(kRoom));
  pack.gate_up_codes = pack.down_codes = real ? on_gpu(ones, sizeof(ones)) : apart(1, 0);
  pack.gate_up_factors = pack.down_factors = real ? on_gpu(&factor, sizeof(factor)) : apart(1, 0);
  experts.data = real ? on_gpu(kRoom, sizeof(kRoom)) : apart(2, 0);
  args.workspace = real ? on_gpu(kRoom, sizeof(kRoom)) : apart(3, 0);
  args.x = args.out = real ? on_gpu(row, sizeof(row)) : apart(4, 0);
  args.topk_ids = real ? on_gpu(&expert, sizeof(expert)) : apart(1, 0);
  args.topk_weights = real ? on_gpu(&weight, sizeof(weight)) : apart(1, 0);
  REFUSED_WITH(block, routed, NULL);
  REFUSED_WITH(block, activation, 5);
  REFUSED_WITH(block, workspace_bytes, args.workspace_bytes - 1);
  OK(ingot_moe_pack(runtime, 0, NULL, &pack, NULL));
  OK(ingot_moe_block(runtime, 0, NULL, &args, NULL));
  if (real) from_gpu(row, args.out, sizeof(row));
  CHECK(!real || (row[0] == 0x4740 && row[kSide - 1] == 0x4740));

  /* A token in FP8, of twice the value. */
  const float scale = 2;
  args.x = pack.gate_up_codes;
  args.x_scales = real ? on_gpu(&scale, sizeof(scale)) : apart(1, 0);
  args.x_in_fp8 = 1;
  REFUSED_WITH(block, x_scales, NULL);
  REFUSED_WITH(block, scale_format, 2);
  OK(ingot_moe_block(runtime, 0, NULL, &args, NULL));
  if (real) from_gpu(row, args.out, sizeof(row));
  CHECK(!real || (row[0] == 0x4840 && row[kSide - 1] == 0x4840));
}

/* A token of threes, with itself as the residual, normalises to ones. So each logit is 128 times 3. */
static void test_linear(ingot_runtime* runtime, int real) {
  uint16_t threes[kSide];
  uint16_t ones[kSide];
  float logit = 0;
  ingot_linear_args args = {
      .struct_size = sizeof(args), .m = 1, .n = 1, .k = kSide, .out_type = INGOT_INPUT_FP32};
  for (int i = 0; i < kSide; ++i) threes[i] = 0x4040, ones[i] = 0x3F80;
  args.x = args.residual = args.weight = real ? on_gpu(threes, sizeof(threes)) : apart(1, 0);
  args.out = real ? on_gpu(&logit, sizeof(logit)) : apart(2, 0);
  REFUSED(ingot_linear(runtime, 0, NULL, &args, NULL), "gamma");
  args.gamma = real ? on_gpu(ones, sizeof(ones)) : apart(1, 0);
  REFUSED(ingot_linear(runtime, 0, NULL, &args, NULL), "workspace_bytes");
  OK(ingot_linear_workspace_bytes(&args, &args.workspace_bytes));
  args.workspace = real ? on_gpu(ones, (size_t)args.workspace_bytes) : apart(3, 0);
  OK(ingot_linear(runtime, 0, NULL, &args, NULL));
  if (real) from_gpu(&logit, args.out, sizeof(logit));
  CHECK(!real || logit == 384);
}

/* Weights of ones, and a token of threes, give 128 times 3 in each column. */
static void test_packed_linear(ingot_runtime* runtime, int real) {
  static uint16_t ones[2 * kSide * kSide];
  uint16_t row[kSide];
  ingot_packed_matrix matrix = {
      .struct_size = sizeof(matrix), .weights = INGOT_WEIGHT_FORMAT_BF16, .n = kSide, .k = kSide};
  ingot_linear_pack_args pack = {.struct_size = sizeof(pack), .packed = &matrix};
  ingot_packed_linear_args args = {.struct_size = sizeof(args), .m = 1, .packed = &matrix};
  for (int i = 0; i < kSide * kSide; ++i) ones[i] = 0x3F80, row[i % kSide] = 0x4040;
  pack.matrix_codes = real ? on_gpu(ones, sizeof(ones)) : apart(1, 0);
  matrix.data = real ? on_gpu(ones, sizeof(ones)) : apart(2, 0);
  args.x = real ? on_gpu(row, sizeof(row)) : apart(3, 0);
  args.out = real ? on_gpu(row, sizeof(row)) : apart(4, 0);
  REFUSED(ingot_linear_pack(runtime, 0, NULL, &pack, NULL), "data_bytes");
  OK(ingot_packed_matrix_bytes(&matrix, &matrix.data_bytes));
  OK(ingot_linear_pack(runtime, 0, NULL, &pack, NULL));
  OK(ingot_packed_linear(runtime, 0, NULL, &args, NULL));
  if (real) from_gpu(row, args.out, sizeof(row));
  CHECK(!real || (row[0] == 0x43C0 && row[kSide - 1] == 0x43C0));
}

int main(int argc, char** argv) {
  ingot_runtime* runtime = start_test(argc, argv);
  if (argc > 2) {
    test_layer(runtime);
    test_route(runtime);
    test_dispatch(runtime);
    test_combine(runtime);
  } else {
    if (lacks_gpu(ingot_preload(runtime, 0, "moe_routing"))) return 77;
    enter_primary_context();
    test_result(runtime, small_layer());
  }
  test_block(runtime, argc <= 2);
  test_linear(runtime, argc <= 2);
  test_packed_linear(runtime, argc <= 2);
  return finish_test(runtime);
}
