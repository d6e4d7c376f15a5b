// A call's place among the kernels around it, on the real driver.
#include "tests/gpu/gemm_specs.h"
#include "tools/bench/kernels/params.h"

namespace ingot::test {

TEST_CASE("a kernel that reads before it waits finds a call's result, unless the call released it early",
          "[concurrent]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const bench::Gpu& gpu = testbed->gpu;
  const GemmProblem problem(gpu, {.labels = Labels(4096, 0), .n = 64, .k = 4096, .groups = 1});
  const bench::Buffer wanted(gpu, problem.run(testbed->runtime, {.stream = gpu.stream(), .max_sms = 1}));
  Engine helpers(gpu.settings(), bench::helper_sources(), bench::kHelperDefinitions);
  const Operator& op = helpers.registry().operators().front();
  const Kernel& reader = helpers.device(0).kernel(op, op.program("audit"));

  const auto stale_words = [&](Launch launch) {
    const bench::Buffer stale(gpu, std::vector<std::uint32_t>{0});
    const kernels::bench::AuditParams params{static_cast<kernels::u32*>(problem.args.d),
                                             wanted.data<kernels::u32>(),
                                             nullptr,
                                             static_cast<kernels::u32>(wanted.bytes() / 4),
                                             0,
                                             stale.data<kernels::u32>()};
    launch.stream = gpu.stream();
    launch.max_sms = 1;
    const Graph graph(gpu, [&] {
      grouped_fp8_gemm(testbed->runtime, problem.args, launch);
      reader.launch({64}, &params, {.stream = gpu.stream(), .pdl = true});
    });
    problem.poison();
    graph.replay();
    return stale.download<std::uint32_t>().front();
  };
  CHECK(stale_words({}) == 0);
  CHECK(stale_words({.pdl = true, .release_early = false}) == 0);
  CHECK(stale_words({.pdl = true}) > 0);
}

TEST_CASE("a call under a green context runs on that context's stream, and is sized for its SMs") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const bench::Gpu& gpu = testbed->gpu;
  CUdevResource all{};
  CUdevResource part{};
  unsigned parts = 1;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext context = nullptr;
  CUstream own_stream = nullptr;
  INGOT_CUDA(gpu, cuDeviceGetDevResource, 0, &all, CU_DEV_RESOURCE_TYPE_SM);
  INGOT_CUDA(gpu, cuDevSmResourceSplitByCount, &part, &parts, &all, nullptr, 0, 16);
  INGOT_CUDA(gpu, cuDevResourceGenerateDesc, &description, &part, 1);
  INGOT_CUDA(gpu, cuGreenCtxCreate, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  INGOT_CUDA(gpu, cuCtxFromGreenCtx, &context, green);
  INGOT_CUDA(gpu, cuGreenCtxStreamCreate, &own_stream, green, CU_STREAM_NON_BLOCKING, 0);
  const Device& device = engine_of(testbed->runtime).device(0);
  CHECK(device.sm_limit({.stream = own_stream}) == static_cast<int>(part.sm.smCount));
  CHECK(device.sm_limit(gpu.launch()) == 0);

  const GemmSpec spec = spec_of({7, 300, 0, 60});
  const GemmProblem problem(gpu, spec);
  const bench::Buffer labels(gpu, spec.labels);
  const bench::Buffer ballast(gpu, std::size_t{1} << 28);
  for (CUstream stream : {CUstream{}, own_stream}) {
    problem.upload_indices(Labels(spec.labels.size(), -1));
    problem.poison();
    gpu.synchronize();
    {
      const ContextScope scope(gpu.driver(), context);
      CHECK(device.sm_limit({.stream = stream}) == static_cast<int>(part.sm.smCount));
      // The labels arrive late, so a call on any other stream would find only padding.
      INGOT_CUDA(gpu, cuMemsetD8Async, ballast.address(), 0, ballast.bytes(), stream);
      INGOT_CUDA(gpu, cuMemcpyDtoDAsync, reinterpret_cast<CUdeviceptr>(problem.args.m_indices),
                 labels.address(), labels.bytes(), stream);
      grouped_fp8_gemm(testbed->runtime, problem.args, {.stream = stream});
      INGOT_CUDA(gpu, cuStreamSynchronize, stream);
    }
    CHECK(problem.judge(problem.output()).all_right());
  }
  INGOT_CUDA(gpu, cuStreamDestroy, own_stream);
  INGOT_CUDA(gpu, cuGreenCtxDestroy, green);
}

}  // namespace ingot::test
