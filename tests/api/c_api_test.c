/* The C API from plain C99.
 *   ingot_c_test CACHE OPERATOR_FOLDER FAKE_DRIVER   checks the interface
 *   ingot_c_test CACHE OPERATOR_FOLDER               checks results on a GPU, or exits with 77 */
#include "ingot/c_api.h"

#include <sys/stat.h>

#include "c_checks.h"

enum { kRows = 256, kColumns = 64, kDepth = 256, kGroups = 2, kWidth = 4 };

static const ingot_grouped_fp8_gemm_args kSizes = {.struct_size = sizeof(ingot_grouped_fp8_gemm_args),
                                                   .m = kRows,
                                                   .n = kColumns,
                                                   .k = kDepth,
                                                   .groups = kGroups};

static void count_message(void* context, int32_t level, const char* message) {
  if (level == INGOT_LOG_INFO && strstr(message, "loaded ")) ++*(int*)context;
}

static int holds_and_free(char* json, const char* part) {
  const int holds = json != NULL && strstr(json, part) != NULL;
  ingot_free_text(json);
  return holds;
}

/* Programs that were built against the first version depend on these for ever. */
static void test_layouts(void) {
  CHECK(offsetof(ingot_runtime_options, log) == 64 &&
        offsetof(ingot_runtime_options, ignore_environment) == 84);
  CHECK(offsetof(ingot_counters, loads) == 40 && offsetof(ingot_counters, load_seconds) == 72);
  CHECK(offsetof(ingot_prewarm_request, shapes) == 24 && offsetof(ingot_prewarm_request, check) == 36);
  CHECK(offsetof(ingot_launch_options, pdl) == 16 && offsetof(ingot_launch_options, max_sms) == 20);
  CHECK(offsetof(ingot_grouped_fp8_gemm_args, d) == 80 &&
        offsetof(ingot_grouped_fp8_gemm_args, status) == 152);
  CHECK(offsetof(ingot_grouped_fp8_gemm_pointers, status) == 56);
  CHECK(sizeof(ingot_argument) == 24 && offsetof(ingot_argument, value) == 16);
  CHECK(strcmp(ingot_status_name(INGOT_OK), "ok") == 0 && strcmp(ingot_status_name(99), "unknown") == 0);
  CHECK(strcmp(ingot_status_name(INGOT_COMPILE_FAILED), "compile_failed") == 0);
  CHECK(strcmp(ingot_status_name(INGOT_INVALID_DATA), "invalid_data") == 0);
}

/* The fake driver reads no memory. */
static ingot_grouped_fp8_gemm_args args_at(size_t place) {
  ingot_grouped_fp8_gemm_args args = kSizes;
  void* pointer = address(place);
  args.a = args.b = pointer;
  args.d = apart(1, place);
  args.a_scales = args.b_scales = pointer;
  args.m_indices = pointer;
  return args;
}

static void test_struct_sizes(ingot_runtime* runtime) {
  struct {
    ingot_grouped_fp8_gemm_args known;
    int64_t later;
  } newer = {args_at(4096), 0};
  struct {
    ingot_counters known;
    uint64_t later;
  } counters = {{.struct_size = sizeof(counters)}, 7};
  const int before = launches();
  newer.known.struct_size = sizeof(newer);
  OK(ingot_grouped_fp8_gemm(runtime, 0, NULL, &newer.known, NULL));
  newer.later = 1;
  REFUSED(ingot_grouped_fp8_gemm(runtime, 0, NULL, &newer.known, NULL), "args");
  newer.known.struct_size = 0;
  REFUSED(ingot_grouped_fp8_gemm(runtime, 0, NULL, &newer.known, NULL), "args");
  newer.known.struct_size = (size_t)-8;
  REFUSED(ingot_grouped_fp8_gemm(runtime, 0, NULL, &newer.known, NULL), "args");
  /* The first version ended with `status`, so what lies after it must not be read. */
  newer.known.struct_size = offsetof(ingot_grouped_fp8_gemm_args, scale_format);
  newer.known.epilogue = INGOT_SWIGLU;
  OK(ingot_grouped_fp8_gemm(runtime, 0, NULL, &newer.known, NULL));
  newer.known.struct_size = sizeof(newer.known);
  REFUSED(ingot_grouped_fp8_gemm(runtime, 0, NULL, &newer.known, NULL), "n");
  CHECK(launches() == before + 2);

  OK(ingot_get_counters(runtime, &counters.known));
  CHECK(counters.known.loads == 1 && counters.known.struct_size == sizeof(counters) && counters.later == 0);
  counters.known.struct_size = 16;
  REFUSED(ingot_get_counters(runtime, &counters.known), "counters");
}

static void test_gemm_calls(ingot_runtime* runtime) {
  ingot_grouped_fp8_gemm_args args = args_at(4096);
  ingot_grouped_fp8_gemm_pointers pointers = {.struct_size = sizeof(pointers), .a = args.a};
  ingot_launch_options launch = {.struct_size = 8};
  ingot_prepared* prepared = NULL;
  const int before = launches();

  REFUSED(ingot_grouped_fp8_gemm(NULL, 0, NULL, &args, NULL), "runtime");
  REFUSED(ingot_grouped_fp8_gemm(runtime, 0, NULL, NULL, NULL), "args");
  REFUSED(ingot_grouped_fp8_gemm(runtime, 0, NULL, &args, &launch), "options");
  launch.struct_size = sizeof(launch);
  REFUSED(ingot_grouped_fp8_gemm(runtime, 5, NULL, &args, NULL), "device");
  launch.program = "many_rows";
  args.a = NULL;
  REFUSED(ingot_grouped_fp8_gemm(runtime, 0, NULL, &args, &launch), "a");

  OK(ingot_prepare_grouped_fp8_gemm(runtime, INGOT_CURRENT_DEVICE, &args, &launch, &prepared));
  CHECK(strcmp(ingot_prepared_program(prepared), "many_rows") == 0);
  REFUSED(ingot_launch_grouped_fp8_gemm(prepared, NULL, NULL), "a");
  REFUSED(ingot_launch_operator(prepared, NULL, NULL, 0), "prepared");
  REFUSED(ingot_launch_grouped_fp8_gemm(NULL, NULL, &pointers), "prepared");
  CHECK(launches() == before);
  OK(ingot_launch_grouped_fp8_gemm(prepared, NULL, &pointers));
  CHECK(launches() == before + 1);
  ingot_prepared_destroy(prepared);

  args.k = 100;
  REFUSED(ingot_prepare_grouped_fp8_gemm(runtime, INGOT_CURRENT_DEVICE, &args, &launch, &prepared), "k");
  CHECK(prepared == NULL);
  ingot_prepared_destroy(prepared);
}

static void test_quantize_calls(ingot_runtime* runtime) {
  void* const in = apart(1, 0);
  void* const out = apart(2, 0);
  void* const scales = apart(3, 0);
  ingot_quantize_fp8_args rows = {.struct_size = sizeof(rows), .m = 4, .k = kDepth, .swiglu = 1};
  const ingot_quantize_fp8_pointers pointers = {
      .struct_size = sizeof(pointers), .x = in, .q = out, .scales = scales};
  ingot_quantize_fp8_blocks_args blocks = {
      .struct_size = sizeof(blocks), .n = 4, .k = kDepth, .x = in, .q = out, .scales = scales};
  ingot_pack_ue8m0_args pack = {
      .struct_size = sizeof(pack), .rows = 4, .k_blocks = 3, .scales = in, .packed = out};
  ingot_prepared* prepared = NULL;
  const int before = launches();
  CHECK(offsetof(ingot_quantize_fp8_args, amax_floor) == 100 &&
        offsetof(ingot_quantize_fp8_pointers, m_indices) == 32);
  CHECK(offsetof(ingot_quantize_fp8_blocks_args, reserved) == 76 &&
        offsetof(ingot_pack_ue8m0_args, status) == 96);

  REFUSED(ingot_quantize_fp8(runtime, 0, NULL, &rows, NULL), "x");
  OK(ingot_prepare_quantize_fp8(runtime, 0, &rows, NULL, &prepared));
  CHECK(strcmp(ingot_prepared_program(prepared), "tokens_swiglu") == 0);
  REFUSED(ingot_launch_quantize_fp8(prepared, NULL, NULL), "x");
  REFUSED(ingot_launch_grouped_fp8_gemm(prepared, NULL, NULL), "prepared");
  OK(ingot_launch_quantize_fp8(prepared, NULL, &pointers));
  ingot_prepared_destroy(prepared);
  rows.x = in;
  rows.q = out;
  rows.scales = scales;
  OK(ingot_quantize_fp8(runtime, 0, NULL, &rows, NULL));
  rows.amax_floor = -1;
  REFUSED(ingot_quantize_fp8(runtime, 0, NULL, &rows, NULL), "amax_floor");

  OK(ingot_quantize_fp8_blocks(runtime, 0, NULL, &blocks, NULL));
  blocks.input_type = INGOT_INPUT_E4M3;
  REFUSED(ingot_quantize_fp8_blocks(runtime, 0, NULL, &blocks, NULL), "x_scales");
  blocks.reserved = 1;
  REFUSED(ingot_quantize_fp8_blocks(runtime, 0, NULL, &blocks, NULL), "reserved");

  OK(ingot_pack_ue8m0(runtime, 0, NULL, &pack, NULL));
  pack.rows_per_scale = 64;
  REFUSED(ingot_pack_ue8m0(runtime, 0, NULL, &pack, NULL), "rows_per_scale");
  CHECK(launches() == before + 4);
}

static void test_inspection(ingot_runtime* runtime) {
  ingot_prewarm_request request = {.struct_size = sizeof(request), .arch = "sm_100", .op = "rms_norm"};
  char* json = NULL;
  OK(ingot_prewarm(runtime, &request, NULL));
  request.check = 1;
  OK(ingot_prewarm(runtime, &request, &json));
  CHECK(holds_and_free(json, "\"cached\": 2"));
  OK(ingot_dump_routes(runtime, NULL, NULL, &json));
  CHECK(holds_and_free(json, "\"id\": \"narrow\""));
  OK(ingot_explain_route(runtime, "rms_norm", "rows=4 width=2048", "sm_90", &json));
  CHECK(holds_and_free(json, "\"program\": \"block_per_row\""));
  REFUSED(ingot_explain_route(runtime, "rms_norm", "rows=4", "sm_90", &json), "width");
  CHECK(json == NULL);
  OK(ingot_loaded_programs(runtime, &json));
  CHECK(holds_and_free(json, "\"program\": \"many_rows\""));
  REFUSED(ingot_preload(runtime, 0, "nothing"), "op");
}

static void test_bad_options(void) {
  const char* const tables[] = {"no-such-table.json", NULL};
  const ingot_runtime_options options = {.struct_size = sizeof(options), .route_files = tables};
  ingot_runtime* runtime = (ingot_runtime*)&failures;
  CHECK(ingot_runtime_create(&options, &runtime) == INGOT_INVALID_FILE);
  CHECK(runtime == NULL && strstr(ingot_error_message(), tables[0]) && *ingot_error_argument() == '\0');
  REFUSED(ingot_runtime_create(NULL, NULL), "runtime");
  ingot_runtime_destroy(NULL);
}

/* Gives whether a compile went to the root's common folder. */
static int shares_its_root(ingot_runtime_options options, const char* root) {
  const ingot_prewarm_request request = {
      .struct_size = sizeof(request), .arch = "sm_90", .op = "moe_routing"};
  char path[4200];
  struct stat status;
  ingot_runtime* runtime = NULL;
  options.cache_dir = root;
  OK(ingot_runtime_create(&options, &runtime));
  OK(ingot_prewarm(runtime, &request, NULL));
  ingot_runtime_destroy(runtime);
  snprintf(path, sizeof(path), "%s/v1", root);
  return stat(path, &status) == 0;
}

static void test_a_world_writable_cache(const char* cache) {
  char root[4096];
  ingot_runtime_options options = {.struct_size = sizeof(options), .allow_world_writable_cache = 1};
  int allowed = 0;
  for (; allowed < 2; ++allowed) {
    snprintf(root, sizeof(root), "%s/c_api_world_writable_%d", cache, allowed);
    mkdir(root, 0755);
    CHECK(chmod(root, 0777) == 0);
    options.struct_size =
        allowed ? sizeof(options) : offsetof(ingot_runtime_options, allow_world_writable_cache);
    CHECK(shares_its_root(options, root) == allowed);
  }
}

/* On Hopper it changes no route, so only a recording shows it. */
static void test_batch_invariance_is_passed_on(const char* cache, const char* fake_driver) {
  char path[4096];
  char line[512];
  const ingot_runtime_options options = {
      .struct_size = sizeof(options), .cache_dir = cache, .record_shapes = path, .driver = fake_driver};
  ingot_grouped_fp8_gemm_args args = args_at(4096);
  ingot_runtime* runtime = NULL;
  FILE* recording = NULL;
  snprintf(path, sizeof(path), "%s/c_api_shapes.jsonl", cache);
  remove(path);
  OK(ingot_runtime_create(&options, &runtime));
  args.batch_invariant = 1;
  OK(ingot_grouped_fp8_gemm(runtime, 0, NULL, &args, NULL));
  args.struct_size = offsetof(ingot_grouped_fp8_gemm_args, batch_invariant);
  OK(ingot_grouped_fp8_gemm(runtime, 0, NULL, &args, NULL));
  ingot_runtime_destroy(runtime);
  recording = fopen(path, "r");
  CHECK(recording != NULL);
  if (recording == NULL) return;
  CHECK(fgets(line, sizeof(line), recording) && strstr(line, "\"batch_invariant\": \"on\""));
  CHECK(fgets(line, sizeof(line), recording) && strstr(line, "\"batch_invariant\": \"off\""));
  fclose(recording);
  remove(path);
}

/* Launches the example operator twice: with the default eps into `out`, and prepared with eps 5 into
 * `second`. */
static void run_rms_norm(ingot_runtime* runtime, const void* x, const void* weight, void* out, void* second) {
  ingot_argument arguments[] = {{"out", INGOT_POINTER, {.pointer = out}},
                                {"x", INGOT_POINTER, {.pointer = x}},
                                {"weight", INGOT_POINTER, {.pointer = weight}},
                                {"rows", INGOT_INTEGER, {.integer = 1}},
                                {"width", INGOT_INTEGER, {.integer = kWidth}}};
  const ingot_argument replaced[] = {{"out", INGOT_POINTER, {.pointer = second}},
                                     {"eps", INGOT_REAL, {.real = 5}}};
  ingot_prepared* prepared = NULL;
  OK(ingot_call_operator(runtime, 0, NULL, "rms_norm", arguments, 5, NULL));
  OK(ingot_prepare_operator(runtime, INGOT_CURRENT_DEVICE, "rms_norm", arguments, 5, NULL, &prepared));
  OK(ingot_launch_operator(prepared, NULL, replaced, 2));
  ingot_prepared_destroy(prepared);
  REFUSED(ingot_call_operator(runtime, 0, NULL, "rms_norm", NULL, 5, NULL), "arguments");
  REFUSED(ingot_call_operator(runtime, 0, NULL, "rms_norm", arguments, 1000, NULL), "count");
  arguments[0].kind = 0;
  REFUSED(ingot_call_operator(runtime, 0, NULL, "rms_norm", arguments, 5, NULL), "out");
}

static void test_gemm_results(ingot_runtime* runtime) {
  enum { kOneInE4M3 = 0x38, kUntouched = 0xFFFF, k384InBf16 = 0x43C0, k1536InBf16 = 0x44C0, kLiveRows = 100 };
  static unsigned char ones[kRows * kDepth];
  static uint16_t out[kRows * kColumns];
  const float b_scales[kGroups * 2] = {1, 2, 4, 8};
  float a_scales[kRows * 2];
  int32_t labels[kRows];
  ingot_grouped_fp8_gemm_args args = kSizes;
  ingot_grouped_fp8_gemm_pointers second = {.struct_size = sizeof(second)};
  ingot_prepared* prepared = NULL;
  memset(ones, kOneInE4M3, sizeof(ones));
  memset(out, 0xFF, sizeof(out));
  for (int i = 0; i < kRows * 2; ++i) a_scales[i] = 1;
  for (int row = 0; row < kRows; ++row) labels[row] = row % 128 < kLiveRows ? row / 128 : -1;
  args.a = args.b = on_gpu(ones, sizeof(ones));
  args.a_scales = on_gpu(a_scales, sizeof(a_scales));
  args.b_scales = on_gpu(b_scales, sizeof(b_scales));
  args.m_indices = on_gpu(labels, sizeof(labels));
  args.d = on_gpu(out, sizeof(out));
  second.d = on_gpu(out, sizeof(out));

  OK(ingot_grouped_fp8_gemm(runtime, 0, NULL, &args, NULL));
  OK(ingot_prepare_grouped_fp8_gemm(runtime, INGOT_CURRENT_DEVICE, &args, NULL, &prepared));
  OK(ingot_launch_grouped_fp8_gemm(prepared, NULL, &second));
  ingot_prepared_destroy(prepared);
  for (int pass = 0; pass < 2; ++pass) {
    int wrong = 0;
    from_gpu(out, pass == 0 ? args.d : second.d, sizeof(out));
    for (int i = 0; i < kRows * kColumns; ++i) {
      const int32_t label = labels[i / kColumns];
      wrong += out[i] != (label < 0 ? kUntouched : label == 0 ? k384InBf16 : k1536InBf16);
    }
    CHECK(wrong == 0);
  }
}

static void test_rms_norm_results(ingot_runtime* runtime) {
  const float x[kWidth] = {2, -2, 2, -2};
  const float weight[kWidth] = {3, 6, 9, 12};
  float out[kWidth] = {0};
  void* outputs[] = {on_gpu(out, sizeof(out)), on_gpu(out, sizeof(out))};
  run_rms_norm(runtime, on_gpu(x, sizeof(x)), on_gpu(weight, sizeof(weight)), outputs[0], outputs[1]);
  for (int pass = 0; pass < 2; ++pass) {
    from_gpu(out, outputs[pass], sizeof(out));
    for (int i = 0; i < kWidth; ++i) {
      const float error = out[i] - x[i] * weight[i] / (pass == 0 ? 2.0F : 3.0F);
      CHECK(error > -1e-4F && error < 1e-4F);
    }
  }
}

int main(int argc, char** argv) {
  const char* const folders[] = {argv[2], NULL};
  int loads_logged = 0;
  const ingot_runtime_options options = {.struct_size = sizeof(options),
                                         .cache_dir = argv[1],
                                         .operator_dirs = folders,
                                         .driver = argc > 3 ? argv[3] : "libcuda.so.1",
                                         .log = count_message,
                                         .log_context = &loads_logged};
  ingot_runtime* runtime = NULL;
  OK(ingot_runtime_create(&options, &runtime));
  driver = dlopen(options.driver, RTLD_NOW);
  if (argc > 3) {
    test_layouts();
    test_bad_options();
    test_struct_sizes(runtime);
    test_gemm_calls(runtime);
    run_rms_norm(runtime, &failures, &failures, &failures, &failures);
    test_inspection(runtime);
    CHECK(loads_logged == 3);
    test_quantize_calls(runtime);
    test_batch_invariance_is_passed_on(argv[1], argv[3]);
    test_a_world_writable_cache(argv[1]);
  } else {
    if (lacks_gpu(ingot_preload(runtime, 0, "grouped_fp8_gemm"))) return 77;
    enter_primary_context();
    test_gemm_results(runtime);
    test_rms_norm_results(runtime);
  }
  return finish_test(runtime);
}
