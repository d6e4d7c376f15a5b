// The FP4 GEMM's back ends on the host, over the fake driver and the fake libraries.
#include <cstdlib>

#include "ingot/linear.h"
#include "ingot/mm_fp4.h"
#include "runtime/vendor/cublaslt_abi.h"
#include "runtime/vendor/cudnn_abi.h"
#include "tests/support/catch.h"
#include "tests/support/fake_driver.h"
#include "tests/support/fake_libraries.h"
#include "tests/support/scratch.h"

namespace ingot::test::fp4_backends {
namespace {

using namespace vendor::dnn;
using namespace vendor::lt;
using Numbers = std::vector<std::int64_t>;
using Variables = std::map<std::string, std::string>;

constexpr std::array kLibraryBackends = {Fp4Backend::cublaslt, Fp4Backend::cudnn};
enum Address : std::int64_t {
  kA = 0x1000000,
  kAScales = 0x2000000,
  kB = 0x3000000,
  kBScales = 0x4000000,
  kD = 0x5000000,
  kAlpha = 0x6000004,
  kStream = 0x7000,
  kWorkspace = 0x10000000
};

// Never read: nothing runs.
template <class T = void>
T* at(std::int64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

MmFp4Args call_for(Fp4Backend backend, std::int64_t k = 1024, Fp4Format format = Fp4Format::nvfp4) {
  constexpr auto kLayout = Fp4ScaleLayout::tiles_128x4;
  return {.m = 5,
          .n = 520,
          .k = k,
          .a = {at(kA), at(kAScales), kLayout, fp4_scale_bytes(format, kLayout, 5, k)},
          .b = {at(kB), at(kBScales), kLayout, fp4_scale_bytes(format, kLayout, 520, k)},
          .d = at(kD),
          .alpha = at<float>(kAlpha),
          .format = format,
          .backend = backend,
          .workspace = at(kWorkspace),
          .workspace_bytes = 1 << 30};
}

struct BackendsFixture {
  FakeDriver& driver = reset_fake_driver();
  FakeLibraries& libraries = reset_fake_libraries();

  static Runtime start(Variables variables = {}) {
    variables.insert({{"INGOT_CUBLASLT", INGOT_FAKE_LIBRARIES}, {"INGOT_CUDNN", INGOT_FAKE_LIBRARIES}});
    RuntimeOptions options = shared_cache_options();
    options.driver = INGOT_FAKE_DRIVER;
    options.use_environment = true;
    for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
    const std::shared_ptr<void> restore(nullptr, [&](void*) {
      for (const auto& variable : variables) ::unsetenv(variable.first.c_str());
    });
    return Runtime(options);
  }

  void check_refused(Runtime& runtime, const MmFp4Args& args, std::initializer_list<std::string_view> parts) {
    const int before = driver.launches + libraries.launches;
    check_error(error_of([&] { mm_fp4(runtime, args); }), ErrorCode::no_route, parts);
    CHECK(driver.launches + libraries.launches == before);
  }

  // The tensor that cuDNN's last launch had at that address.
  FakeAttributes tensor_at(std::int64_t address) {
    const Numbers& addresses = libraries.pack.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    const auto index = std::find(addresses.begin(), addresses.end(), address) - addresses.begin();
    return libraries.tensors.at(
        libraries.pack.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS).at(static_cast<std::size_t>(index)));
  }

  void check_tensor(std::int64_t address, std::int64_t type, const Numbers& sizes, const Numbers& strides) {
    FakeAttributes tensor = tensor_at(address);
    CHECK(tensor[CUDNN_ATTR_TENSOR_DATA_TYPE] == Numbers{type});
    CHECK(tensor[CUDNN_ATTR_TENSOR_DIMENSIONS] == sizes);
    CHECK(tensor[CUDNN_ATTR_TENSOR_STRIDES] == strides);
  }
};

std::string program_for(Runtime& runtime, const MmFp4Args& args) {
  return std::string(prepare_mm_fp4(runtime, args).program());
}

}  // namespace

TEST_CASE_METHOD(BackendsFixture, "R5: a library is neither chosen nor opened unasked") {
  driver.gpus[0].major = GENERATE(9, 10);
  Runtime runtime = start();
  mm_fp4(runtime, call_for(Fp4Backend::automatic));
  mm_fp4(runtime, call_for(Fp4Backend::ingot));
  CHECK(driver.launches >= 2);
  CHECK(libraries.version_queries == 0);
  mm_fp4(runtime, call_for(Fp4Backend::cudnn));
  CHECK(libraries.version_queries == 1);
  CHECK(libraries.launches == 1);
  CHECK(runtime.counters().fallbacks == 0);
}

TEST_CASE_METHOD(BackendsFixture, "R7: the argument's back end beats the variable's, which beats the table") {
  Runtime runtime = start({{"INGOT_MM_FP4_BACKEND", "cudnn"}});
  CHECK(program_for(runtime, call_for(Fp4Backend::automatic)) == "cudnn_16bit");
  CHECK(program_for(runtime, call_for(Fp4Backend::cublaslt)) == "cublaslt_16bit");
  CHECK(program_for(runtime, call_for(Fp4Backend::ingot)).starts_with("few_"));
  check_error(error_of([] {
                start({{"INGOT_MM_FP4_BACKEND", "trtllm"}});
              }),
              ErrorCode::invalid_argument, {"INGOT_MM_FP4_BACKEND", "trtllm"});
}

TEST_CASE_METHOD(BackendsFixture, "sizing a dense FP4 layer makes the plan that its launch uses") {
  Runtime runtime = start({{"INGOT_MM_FP4_BACKEND", "cublaslt"}});
  PackedLinearArgs args{.m = 64,
                        .x = at(kA),
                        .out = at(kD),
                        .packed = {.weights = WeightFormat::nvfp4, .n = 256, .k = 256, .data = at(kB)},
                        .norm = {.gamma = GENERATE(false, true) ? at(kAScales) : nullptr},
                        .x_row_stride = 384,
                        .out_row_stride = 512,
                        .workspace = at(kWorkspace)};
  args.packed.data_bytes = packed_matrix_bytes(args.packed);
  args.workspace_bytes = packed_linear_workspace_bytes(runtime, args);
  packed_linear(runtime, args);
  CHECK((libraries.plans == 1 && libraries.launches == 1));
}

TEST_CASE_METHOD(BackendsFixture, "R7, F5: a pinned back end that cannot run is refused with the reason") {
  Runtime without = start({{"INGOT_CUDNN", "off"}, {"INGOT_CUBLASLT", "/nowhere/lt.so"}});
  check_refused(without, call_for(Fp4Backend::cudnn), {"pinned to cudnn", "INGOT_CUDNN is off"});
  check_refused(without, call_for(Fp4Backend::cublaslt),
                {"cuBLASLt, which is unavailable", "/nowhere/lt.so"});
  Runtime mistaken = start({{"INGOT_CUDNN", INGOT_FAKE_DRIVER}});
  check_refused(mistaken, call_for(Fp4Backend::cudnn), {"has no function cudnnGetVersion"});

  driver.gpus[0].major = 10;
  libraries.version = 91'200;
  Runtime blackwell = start();
  check_refused(blackwell, call_for(Fp4Backend::cudnn), {"cudnn >= 9.13", "9.12"});
  check_refused(blackwell, call_for(Fp4Backend::cublaslt, 1024, Fp4Format::mxfp4), {"needs format", "mxfp4"});
}

TEST_CASE_METHOD(BackendsFixture, "F5: a shape that a library declines is refused, and asked about once") {
  for (const Fp4Backend backend : kLibraryBackends) {
    const bool cudnn = backend == Fp4Backend::cudnn;
    Runtime runtime = start();
    // Its failure for another cause is not remembered.
    libraries.plan_status = cudnn ? 4003 : 3;
    check_error(error_of([&] { mm_fp4(runtime, call_for(backend)); }), ErrorCode::driver_failed,
                {"_STATUS_FAKE"});
    libraries.plan_status = cudnn ? int{CUDNN_STATUS_NOT_SUPPORTED} + 2 : int{CUBLAS_STATUS_NOT_SUPPORTED};
    check_refused(runtime, call_for(backend), {"cannot run m=5 n=520 k=1024", "_STATUS_FAKE"});
    const int plans = libraries.plans;
    check_refused(runtime, call_for(backend), {cudnn ? "an imagined cause" : "no algorithm"});
    CHECK(libraries.plans == plans);

    libraries.plan_status = 0;
    libraries.launch_status = 5000;
    check_error(error_of([&] { mm_fp4(runtime, call_for(backend, 512)); }), ErrorCode::driver_failed,
                {"launching"});
  }
}

TEST_CASE_METHOD(BackendsFixture, "R4: a library plans each shape once, and is closed with the runtime") {
  const Fp4Backend backend = GENERATE(from_range(kLibraryBackends));
  {
    Runtime runtime = start();
    MmFp4Args args = call_for(backend);
    // The library's own part, and both operands in 16 bits.
    CHECK(mm_fp4_workspace_bytes(runtime, args) == 1024 + (5 + 520) * 1024 * 2);
    for (int call = 0; call < 3; ++call) mm_fp4(runtime, args, {.stream = at<CUstream_st>(kStream)});
    CHECK(libraries.stream == at(kStream));
    CHECK(libraries.launches == 3);
    CHECK(libraries.packs == (backend == Fp4Backend::cudnn ? 1 : 0));
    args.alpha = nullptr;
    mm_fp4(runtime, args);
    CHECK(libraries.stream == nullptr);
    CHECK(libraries.packs == (backend == Fp4Backend::cudnn ? 2 : 0));
    CHECK(libraries.plans == 1);
    args.d_row_stride = 528;
    mm_fp4(runtime, args);
    CHECK(libraries.plans == 2);
    CHECK(libraries.live_handles > 0);
  }
  CHECK(libraries.live_handles == 0);
}

TEST_CASE_METHOD(BackendsFixture, "an output that a library cannot write is made from its FP32 sums") {
  Runtime runtime = start();
  MmFp4Args args = call_for(Fp4Backend::cublaslt, 1024, Fp4Format::mxfp4);
  args.output_type = InputType::fp16;
  mm_fp4(runtime, args);
  const FakeLtMatmul& matmul = libraries.matmul;
  CHECK(matmul.layouts[0][0] == CUDA_R_16BF);
  CHECK(matmul.layouts[2][0] == CUDA_R_32F);
  CHECK(matmul.matrices[2] == at(kWorkspace + 1024));
  REQUIRE(matmul.alpha != args.alpha);
  CHECK(*static_cast<const float*>(matmul.alpha) == 1);
  CHECK(std::string(last_fake_launch().kernel) == "ingot_mm_fp4_narrow");
}

TEST_CASE_METHOD(BackendsFixture,
                 "nothing is released early before a library, or after it unless that is asked for") {
  Runtime runtime = start();
  MmFp4Args args = call_for(GENERATE(from_range(kLibraryBackends)), 1024, Fp4Format::mxfp4);
  // The helpers' initials, in capitals if they release the next kernel early.
  const auto steps = [&](const Launch& launch) {
    std::string initials;
    driver.on_launch = [&](const FakeLaunch& each) {
      const char initial = each.kernel[std::string_view("ingot_mm_fp4_").size()];
      initials += each.state.release_early ? static_cast<char>(initial - 'a' + 'A') : initial;
    };
    mm_fp4(runtime, args, launch);
    driver.on_launch = {};
    return initials;
  };
  CHECK(steps({}) == "Een");
  CHECK(steps({.pdl = true, .release_early = false}) == "Een");
  CHECK(steps({.pdl = true}) == "Ee");
  args.activations = Activations::fp16;
  args.output_type = InputType::fp16;
  args.a = {at(kA)};
  CHECK(steps({}) == "em");
  CHECK(steps({.pdl = true}) == "eM");
}

TEST_CASE_METHOD(BackendsFixture, "cuDNN's engines that sum loosely are passed over") {
  libraries.workspace_bytes = 1023;
  libraries.engine_notes = {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
                            CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION};
  Runtime runtime = start();
  check_refused(runtime, call_for(Fp4Backend::cudnn, 512), {"no engine that sums in FP32"});
  libraries.engine_notes.push_back(0);
  CHECK(mm_fp4_workspace_bytes(runtime, call_for(Fp4Backend::cudnn)) == 1280 + (5 + 520) * 1024 * 2);
}

TEST_CASE_METHOD(BackendsFixture, "on Blackwell cuBLASLt gets the weights first, and FP4 in place") {
  driver.gpus[0].major = 10;
  Runtime runtime = start();
  mm_fp4(runtime, call_for(Fp4Backend::cublaslt), {.pdl = true});
  CHECK(driver.launches == 0);
  const FakeLtMatmul& matmul = libraries.matmul;
  CHECK(matmul.layouts ==
        decltype(matmul.layouts){{{33, 1024, 520, 1024}, {33, 1024, 5, 1024}, {14, 520, 5, 520}}});
  CHECK(matmul.matrices == std::array<const void*, 3>{at(kB), at(kA), at(kD)});
  CHECK(matmul.operation ==
        FakeAttributes{{CUBLASLT_MATMUL_DESC_TRANSA, {CUBLAS_OP_T}},
                       {CUBLASLT_MATMUL_DESC_POINTER_MODE, {CUBLASLT_POINTER_MODE_DEVICE}},
                       {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, {1}},
                       {CUBLASLT_MATMUL_DESC_B_SCALE_MODE, {1}},
                       {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, {kBScales}},
                       {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, {kAScales}}});
  CHECK(matmul.alpha == at(kAlpha));
  CHECK(matmul.beta == 0);

  // F1, F2: half of a last 16 bytes is filled out, from copies whose padding is clean.
  mm_fp4(runtime, call_for(Fp4Backend::cublaslt, 1040), {.pdl = true});
  CHECK(driver.launches == 2);
  CHECK(matmul.layouts[0] == std::array<std::int64_t, 4>{33, 1056, 520, 1056});
  CHECK(matmul.operation.at(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER)[0] >= kWorkspace);
}

TEST_CASE_METHOD(BackendsFixture, "on Blackwell cuDNN gets a graph that dequantises by blocks") {
  const bool mx = GENERATE(false, true);
  driver.gpus[0].major = 10;
  Runtime runtime = start();
  mm_fp4(runtime, call_for(Fp4Backend::cudnn, 1024, mx ? Fp4Format::mxfp4 : Fp4Format::nvfp4));
  const std::int64_t block = mx ? 32 : 16;
  const std::int64_t columns = 1024 / block;
  const std::int64_t scale_type = mx ? CUDNN_DATA_FP8_E8M0 : CUDNN_DATA_FP8_E4M3;
  check_tensor(kA, CUDNN_DATA_FP4_E2M1, {1, 5, 1024}, {5120, 1024, 1});
  check_tensor(kB, CUDNN_DATA_FP4_E2M1, {1, 1024, 520}, {532'480, 1, 1024});
  check_tensor(kAScales, scale_type, {1, 128, columns}, {128 * columns, columns, 1});
  check_tensor(kBScales, scale_type, {1, columns, 640}, {640 * columns, 1, columns});
  check_tensor(kAlpha, CUDNN_DATA_FLOAT, {1, 1, 1}, {1, 1, 1});
  check_tensor(kD, CUDNN_DATA_BFLOAT16, {1, 5, 520}, {2600, 520, 1});
  for (const Address scales : {kAScales, kBScales})
    CHECK(tensor_at(scales)[CUDNN_ATTR_TENSOR_REORDERING_MODE] == Numbers{CUDNN_TENSOR_REORDERING_F8_128x4});
  REQUIRE(libraries.dequantisations.size() == 2);
  CHECK(libraries.dequantisations[0][CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_BLOCK_SIZE] ==
        Numbers{1, block});
  CHECK(libraries.dequantisations[1][CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_BLOCK_SIZE] ==
        Numbers{block, 1});
}

TEST_CASE_METHOD(BackendsFixture, "R5: the example table takes cuDNN from 9.15 on, and not before") {
  const auto choice = [&](std::size_t cudnn, Fp4Backend backend = Fp4Backend::automatic) {
    libraries.version = cudnn;
    Runtime runtime = start({{"INGOT_ROUTES", INGOT_EXAMPLE_OPERATOR "/../routes/mm_fp4_cudnn.json"}});
    return program_for(runtime, call_for(backend));
  };
  const std::string own = choice(91'500, Fp4Backend::ingot);
  CHECK(own.starts_with("few_"));
  CHECK(choice(91'500) == "cudnn_16bit");
  CHECK(choice(91'499) == own);
}

TEST_CASE_METHOD(BackendsFixture,
                 "passing over a rule's variants is no fallback, but passing over the rule is") {
  const auto fallbacks = [](const std::string& variants, Fp4Format format) {
    const Scratch scratch;
    const std::string table = R"({"schema": 1, "op": "mm_fp4", "rules": [{"id": "mine", )" + variants +
                              R"("use": ["few_nvfp4_bf16_m8_w4", "few_nvfp4_fp4_m8_w4"]}]})";
    Runtime runtime = start({{"INGOT_ROUTES", scratch.write("mine.json", table)}});
    mm_fp4(runtime, call_for(Fp4Backend::automatic, 1024, format));
    return runtime.counters().fallbacks;
  };
  CHECK(fallbacks("", Fp4Format::nvfp4) == 1);
  CHECK(fallbacks(R"("variants": false, )", Fp4Format::nvfp4) == 1);
  CHECK(fallbacks(R"("variants": true, )", Fp4Format::nvfp4) == 0);
  CHECK(fallbacks(R"("variants": true, )", Fp4Format::mxfp4) == 1);
  check_error(error_of([&] { fallbacks(R"("variants": 1, )", Fp4Format::nvfp4); }), ErrorCode::invalid_file,
              {"variants"});
}

}  // namespace ingot::test::fp4_backends
