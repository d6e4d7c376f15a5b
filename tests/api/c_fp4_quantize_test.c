/* The FP4 quantisers from C99. Arguments: a cache folder, and the fake driver, or else the real one is used.
 */
#include <stddef.h>

#include "c_checks.h"

static const float kValues[16] = {0,     0.125F, -0.25F, 0.375F, 0.5F,   -0.625F, 0.875F,    1,
                                  1.25F, -1.5F,  1.75F,  2,      -2.25F, 2.375F,  -0.03125F, 2.5F};

static void test_calls(ingot_runtime* runtime) {
  void* const in = address(1 << 20);
  void* const out = address(2 << 20);
  ingot_quantize_fp4_args rows = {
      .struct_size = sizeof(rows), .m = 130, .k = 96, .input_type = INGOT_INPUT_FP16};
  ingot_quantize_fp4_pointers pointers = {.struct_size = sizeof(pointers), .x = in, .q = out, .scales = out};
  ingot_dequantize_fp4_args back = {.struct_size = sizeof(back),
                                    .m = 1,
                                    .k = 32,
                                    .x = out,
                                    .q = in,
                                    .scales = in,
                                    .scale_bytes = 1,
                                    .format = INGOT_FP4_MXFP4,
                                    .scale_layout = INGOT_FP4_SCALES_LINEAR};
  ingot_convert_fp4_scales_args scales = {.struct_size = sizeof(scales),
                                          .rows = 130,
                                          .k = 96,
                                          .from = in,
                                          .to = out,
                                          .from_bytes = 780,
                                          .to_bytes = 1088,
                                          .from_layout = INGOT_FP4_SCALES_LINEAR,
                                          .to_layout = INGOT_FP4_SCALES_8X4};
  ingot_prepared* prepared = NULL;
  CHECK(offsetof(ingot_quantize_fp4_args, inverse_global_scale) == 92 &&
        offsetof(ingot_quantize_fp4_pointers, global_scale) == 32);
  CHECK(offsetof(ingot_dequantize_fp4_args, inverse_global_scale) == 92 &&
        offsetof(ingot_convert_fp4_scales_args, reserved) == 76);

  REFUSED(ingot_fp4_scale_bytes(INGOT_FP4_NVFP4, 0, 130, 96, &rows.scale_bytes), "layout");
  REFUSED(ingot_fp4_scale_bytes(INGOT_FP4_NVFP4, INGOT_FP4_SCALES_8X4, 130, 96, NULL), "bytes");
  OK(ingot_fp4_scale_bytes(INGOT_FP4_NVFP4, INGOT_FP4_SCALES_128X4, 130, 96, &rows.scale_bytes));
  CHECK(rows.scale_bytes == 2048);

  REFUSED(ingot_quantize_fp4(runtime, 0, NULL, &rows, NULL), "scale_layout");
  rows.scale_layout = INGOT_FP4_SCALES_128X4;
  REFUSED(ingot_quantize_fp4(runtime, 0, NULL, &rows, NULL), "x");
  OK(ingot_prepare_quantize_fp4(runtime, 0, &rows, NULL, &prepared));
  CHECK(strcmp(ingot_prepared_program(prepared), "quantize_fp16") == 0);
  REFUSED(ingot_launch_quantize_fp4(prepared, NULL, NULL), "x");
  REFUSED(ingot_launch_quantize_fp8(prepared, NULL, NULL), "prepared");
  REFUSED(ingot_launch_quantize_fp4(prepared, NULL, &pointers), "scales");
  pointers.scales = address(3 << 20);
  REFUSED(ingot_launch_quantize_fp4(prepared, NULL, &pointers), "global_scale");
  pointers.global_scale = in;
  OK(ingot_launch_quantize_fp4(prepared, NULL, &pointers));
  ingot_prepared_destroy(prepared);

  OK(ingot_dequantize_fp4(runtime, 0, NULL, &back, NULL));
  back.global_scale = in;
  REFUSED(ingot_dequantize_fp4(runtime, 0, NULL, &back, NULL), "global_scale");

  OK(ingot_convert_fp4_scales(runtime, 0, NULL, &scales, NULL));
  scales.reserved = 1;
  REFUSED(ingot_convert_fp4_scales(runtime, 0, NULL, &scales, NULL), "reserved");
  CHECK(launches() == 3);
}

static void test_results(ingot_runtime* runtime) {
  const unsigned char golden[8] = {0x10, 0x29, 0xB2, 0x44, 0xE5, 0x66, 0x7F, 0x78};
  const float inverse = 1.0F / 256;
  unsigned char bytes[32] = {0};
  float values[16] = {0};
  const ingot_quantize_fp4_args rows = {.struct_size = sizeof(rows),
                                        .m = 1,
                                        .k = 16,
                                        .x = on_gpu(kValues, sizeof(kValues)),
                                        .q = on_gpu(bytes, 8),
                                        .scales = on_gpu(bytes, 32),
                                        .global_scale = on_gpu(&inverse, 4),
                                        .scale_bytes = 32,
                                        .input_type = INGOT_INPUT_FP32,
                                        .scale_layout = INGOT_FP4_SCALES_8X4,
                                        .inverse_global_scale = 1};
  const ingot_convert_fp4_scales_args scales = {.struct_size = sizeof(scales),
                                                .rows = 1,
                                                .k = 16,
                                                .from = rows.scales,
                                                .to = on_gpu(bytes, 1),
                                                .from_bytes = 32,
                                                .to_bytes = 1,
                                                .from_layout = INGOT_FP4_SCALES_8X4,
                                                .to_layout = INGOT_FP4_SCALES_LINEAR};
  const ingot_dequantize_fp4_args back = {.struct_size = sizeof(back),
                                          .m = 1,
                                          .k = 16,
                                          .x = on_gpu(values, sizeof(values)),
                                          .q = rows.q,
                                          .scales = scales.to,
                                          .global_scale = rows.global_scale,
                                          .scale_bytes = 1,
                                          .output_type = INGOT_INPUT_FP32,
                                          .scale_layout = INGOT_FP4_SCALES_LINEAR,
                                          .inverse_global_scale = 1};
  OK(ingot_quantize_fp4(runtime, 0, NULL, &rows, NULL));
  OK(ingot_convert_fp4_scales(runtime, 0, NULL, &scales, NULL));
  OK(ingot_dequantize_fp4(runtime, 0, NULL, &back, NULL));
  from_gpu(bytes, rows.q, 8);
  from_gpu(bytes + 8, scales.to, 1);
  from_gpu(values, back.x, sizeof(values));
  CHECK(memcmp(bytes, golden, 8) == 0 && bytes[8] == 0x6D);
  CHECK(values[2] == -0.5F * 104 / 256 && values[15] == 6.0F * 104 / 256);
}

int main(int argc, char** argv) {
  ingot_runtime* runtime = start_test(argc, argv);
  if (argc > 2) {
    test_calls(runtime);
  } else {
    if (lacks_gpu(ingot_preload(runtime, 0, "fp4_quantize"))) return 77;
    enter_primary_context();
    test_results(runtime);
  }
  return finish_test(runtime);
}
