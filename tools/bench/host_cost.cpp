#include "tools/bench/host_cost.h"

#include "runtime/base/stopwatch.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "tools/bench/gemm_problem.h"

namespace ingot::bench {
namespace {

// Well within the driver's queue, so that the host never waits for the GPU.
constexpr int kCallsPerBatch = 100;

template <class Call>
double microseconds_per_call(const Gpu& gpu, Call call) {
  gpu.synchronize();
  const Stopwatch stopwatch;
  for (int i = 0; i < kCallsPerBatch; ++i) call();
  return stopwatch.seconds() * 1e6 / kCallsPerBatch;
}

}  // namespace

std::optional<HostCost> measure_host_cost(Gpu& gpu, Runtime& runtime, const GemmShape& shape,
                                          std::string_view program, int batches) {
  // With every row padding, the kernel reads only the labels, which can then stand in for each operand.
  const Buffer labels(
      gpu, std::vector<std::int32_t>(static_cast<std::size_t>(std::max(shape.m, shape.groups + 1)), -1));
  GroupedFp8GemmArgs args = arguments_of(shape);
  args.a = args.b = args.d = labels.data();
  args.a_scales = args.b_scales = labels.data<float>();
  args.m_indices = labels.data<std::int32_t>();
  if (shape.epilogue == Epilogue::swiglu) args.d_scales = labels.data();
  Launch launch = gpu.launch();
  launch.program = program;
  engine_of(runtime).device(launch.device);

  const std::uint64_t loads_before = runtime.counters().loads;
  const Stopwatch first_call;
  grouped_fp8_gemm(runtime, args, launch);
  const double first_call_ms = first_call.seconds() * 1e3;
  gpu.synchronize();
  if (runtime.counters().loads == loads_before) return std::nullopt;

  const ops::grouped_fp8_gemm::Call plan(engine_of(runtime), args, launch);
  const LaunchConfig config(plan.kernel->build(), plan.grid, launch);
  ops::grouped_fp8_gemm::Binding binding = plan.bound();
  void* argument = &binding.params;
  // As a server would: with the weights, and given the rest at each launch.
  const PreparedGroupedFp8Gemm prepared = [&] {
    GroupedFp8GemmArgs weights_only = args;
    weights_only.a = weights_only.d = nullptr;
    return prepare_grouped_fp8_gemm(runtime, weights_only, launch);
  }();
  const Driver& driver = gpu.driver();
  std::vector<double> calls;
  std::vector<double> prepared_launches;
  std::vector<double> bare_launches;
  for (int batch = 0; batch < batches; ++batch) {
    calls.push_back(microseconds_per_call(gpu, [&] { grouped_fp8_gemm(runtime, args, launch); }));
    prepared_launches.push_back(
        microseconds_per_call(gpu, [&] { prepared.launch(launch.stream, {.a = args.a, .d = args.d}); }));
    bare_launches.push_back(microseconds_per_call(gpu, [&] {
      driver.check(driver.cuLaunchKernelEx(config.get(), plan.kernel->function(), &argument, nullptr),
                   "a bare launch");
    }));
  }
  gpu.synchronize();
  return HostCost{plan.kernel->program().id, plan.kernel->record.compiled,  first_call_ms,
                  Spread::of(calls),         Spread::of(prepared_launches), Spread::of(bare_launches)};
}

}  // namespace ingot::bench
