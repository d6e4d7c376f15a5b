// The FP4 GEMM through cuBLASLt and cuDNN, against the product in double precision.
#include <thread>
#include <utility>

#include "runtime/base/error.h"
#include "tests/gpu/testbed.h"
#include "tools/bench/mm_fp4/problem.h"

namespace ingot::test::fp4_backends {
namespace {

using bench::Fp4Problem;
using bench::Fp4Spec;

class Backend {
 public:
  // Unset if there is no GPU or no such library.
  static std::optional<Backend> open(Library library) {
    std::unique_ptr<Testbed> testbed = Testbed::open();
    if (!testbed) return std::nullopt;
    const LibraryStatus& status = engine_of(testbed->runtime).libraries().status(library);
    if (status.version) return Backend(std::move(testbed), library);
    not_applicable(fmt::format("{} is unavailable: {}", title_of(library), status.reason));
    return std::nullopt;
  }

  [[nodiscard]] Testbed& testbed() const { return *testbed_; }
  [[nodiscard]] Runtime& runtime() const { return testbed_->runtime; }
  [[nodiscard]] const bench::Gpu& gpu() const { return testbed_->gpu; }
  [[nodiscard]] Fp4Backend backend() const {
    return library_ == Library::cudnn ? Fp4Backend::cudnn : Fp4Backend::cublaslt;
  }

  [[nodiscard]] MmFp4Args fresh_args(Fp4Problem& problem, const Launch& launch) const {
    problem.args.backend = backend();
    return problem.fresh_args(mm_fp4_workspace_bytes(runtime(), problem.args, launch));
  }

  // The call is right; or it is one that the library's Blackwell program does not take, and is refused.
  void check(const Fp4Spec& spec, int max_sms = 0) const {
    INFO(spec.m << " x " << spec.n << " x " << spec.k << ", format " << static_cast<int>(spec.format)
                << ", activations " << static_cast<int>(spec.activations) << ", output "
                << static_cast<int>(spec.output_type));
    Fp4Problem problem(gpu(), spec);
    Launch launch = gpu().launch();
    launch.max_sms = max_sms;
    if (!takes(spec)) {
      check_error(error_of([&] { (void)fresh_args(problem, launch); }), ErrorCode::no_route,
                  {"pinned", "needs"});
      return;
    }
    try {
      const PreparedMmFp4 call = prepare_mm_fp4(runtime(), fresh_args(problem, launch), launch);
      CHECK(call.program().starts_with(name_of(library_)));
      call.launch(launch.stream);
      check_none(problem.fault());
    } catch (const Error& error) {
      FAIL_CHECK(error.what());
    }
  }

 private:
  Backend(std::unique_ptr<Testbed> testbed, Library library)
      : testbed_(std::move(testbed)), library_(library) {}

  [[nodiscard]] bool takes(const Fp4Spec& spec) const {
    return gpu().environment().architecture == Architecture::sm_90 ||
           (spec.activations == Activations::fp4 && spec.n % 8 == 0 &&
            (spec.format == Fp4Format::nvfp4 || library_ == Library::cudnn));
  }

  std::unique_ptr<Testbed> testbed_;
  Library library_;
};

void check_types(Library library) {
  const auto subject = Backend::open(library);
  if (!subject) return;
  for (const Fp4Format format : {Fp4Format::nvfp4, Fp4Format::mxfp4}) {
    for (const Activations activations : {Activations::fp4, Activations::bf16, Activations::fp16}) {
      for (const InputType output : {InputType::bf16, InputType::fp16}) {
        subject->check({.m = 48,
                        .n = 256,
                        .k = 512,
                        .format = format,
                        .activations = activations,
                        .output_type = output});
      }
    }
    subject->check({.m = 127, .n = 128, .k = 64, .format = format, .every_scale = true});
    subject->check({.m = 37, .n = 136, .k = 384, .format = format, .nan_scales = true});
  }
  subject->check({.m = 270,
                  .n = 523,
                  .k = 160,
                  .format = Fp4Format::mxfp4,
                  .activations = Activations::fp16,
                  .far_scales = true});
  subject->check({.m = 48, .n = 256, .k = 512, .alpha = {}});
  subject->check(
      {.m = 37, .n = 131, .k = 720, .activations = Activations::bf16, .output_type = InputType::fp16});
  subject->testbed().vouch_for_loaded_programs();
}

void check_shapes(Library library) {
  const auto subject = Backend::open(library);
  if (!subject) return;
  subject->check({.m = 1, .n = 1, .k = 16, .alpha = {}});
  subject->check({.m = 1, .n = 64, .k = 16384});
  subject->check({.m = 5, .n = 1376, .k = 2368, .output_type = InputType::fp16});
  subject->check({.m = 37, .n = 131, .k = 3696});
  subject->check({.m = 11,
                  .n = 136,
                  .k = 432,
                  .a_layout = Fp4ScaleLayout::tiles_8x4,
                  .b_layout = Fp4ScaleLayout::linear});
}

void check_strides(Library library) {
  const auto subject = Backend::open(library);
  if (!subject) return;
  subject->check({.m = 130, .n = 304, .k = 720, .padded_rows = true});
  subject->check({.m = 130, .n = 300, .k = 720, .activations = Activations::bf16, .padded_rows = true});
  subject->check({.m = 600, .n = 520, .k = 160}, 16);
}

constexpr Fp4Spec kDecode = {.m = 9, .n = 200, .k = 4208, .b_layout = Fp4ScaleLayout::linear};

void check_graphs(Library library) {
  const auto subject = Backend::open(library);
  if (!subject) return;
  Launch launch = subject->gpu().launch();
  launch.pdl = true;
  Fp4Problem problem(subject->gpu(), kDecode);
  problem.args.backend = subject->backend();
  // Asking for the size would start the library and make the plan, which are to happen in the capture.
  MmFp4Args args = problem.fresh_args(std::int64_t{64} << 20);
  Graph(subject->gpu(), [&] { mm_fp4(subject->runtime(), args, launch); }).replay();
  check_none(problem.fault());
  const std::vector<std::uint16_t> first = problem.output();

  args = subject->fresh_args(problem, launch);
  const MmFp4Pointers late{.a = std::exchange(args.a.data, nullptr),
                           .d = std::exchange(args.d, nullptr),
                           .alpha = std::exchange(args.alpha, nullptr)};
  const PreparedMmFp4 prepared = prepare_mm_fp4(subject->runtime(), args, launch);
  const Graph graph(subject->gpu(), [&] {
    for (int call = 0; call < 3; ++call) prepared.launch(launch.stream, late);
  });
  graph.replay();
  graph.replay();
  CHECK((problem.output() == first));
}

// Pairs of threads share a shape. Each has its own stream, the first being the default one.
void check_threads(Library library) {
  const auto subject = Backend::open(library);
  if (!subject) return;
  const bench::Gpu& gpu = subject->gpu();
  constexpr std::uint32_t kThreads = 4;
  std::deque<Fp4Problem> problems;
  std::array<MmFp4Args, kThreads> calls;
  std::array<CUstream, kThreads> streams{};
  for (std::uint32_t i = 0; i < kThreads; ++i) {
    Fp4Problem& problem = problems.emplace_back(gpu, Fp4Spec{.m = 24 + i / 2, .n = 256, .k = 512, .seed = i});
    problem.args.backend = subject->backend();
    calls[i] = problem.fresh_args(std::int64_t{40} << 20);
    if (i > 0) INGOT_CUDA(gpu, cuStreamCreate, &streams[i], CU_STREAM_NON_BLOCKING);
  }
  gpu.synchronize();
  std::array<std::string, kThreads> failures;
  std::vector<std::jthread> threads;
  for (std::uint32_t i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      try {
        for (int call = 0; call < 50; ++call)
          mm_fp4(subject->runtime(), calls[i], {.device = 0, .stream = streams[i]});
      } catch (const Error& error) {
        failures[i] = error.what();
      }
    });
  }
  threads.clear();
  for (std::uint32_t i = 0; i < kThreads; ++i) {
    INGOT_CUDA(gpu, cuStreamSynchronize, streams[i]);
    if (i > 0) INGOT_CUDA(gpu, cuStreamDestroy, streams[i]);
    if (!failures[i].empty()) FAIL_CHECK(failures[i]);
    check_none(problems[i].fault());
  }
}

}  // namespace

TEST_CASE("F4: cuBLASLt is right in every FP4 format and type", "[fp4][libraries]") {
  check_types(Library::cublaslt);
}

TEST_CASE("F1, F2, F3: cuBLASLt is right off the tile grid", "[fp4][libraries]") {
  check_shapes(Library::cublaslt);
}

TEST_CASE("F2: cuBLASLt is right with padded rows and on few SMs", "[fp4][libraries]") {
  check_strides(Library::cublaslt);
}

TEST_CASE("cuBLASLt starts inside a capture and gives the same bits again", "[fp4][libraries]") {
  check_graphs(Library::cublaslt);
}

TEST_CASE("cuBLASLt serves several threads and streams at once", "[fp4][libraries]") {
  check_threads(Library::cublaslt);
}

TEST_CASE("F4: cuDNN is right in every FP4 format and type", "[fp4][libraries]") {
  check_types(Library::cudnn);
}

TEST_CASE("F1, F2, F3: cuDNN is right off the tile grid", "[fp4][libraries]") {
  check_shapes(Library::cudnn);
}

TEST_CASE("F2: cuDNN is right with padded rows and on few SMs", "[fp4][libraries]") {
  check_strides(Library::cudnn);
}

TEST_CASE("cuDNN starts inside a capture and gives the same bits again", "[fp4][libraries]") {
  check_graphs(Library::cudnn);
}

TEST_CASE("cuDNN serves several threads and streams at once", "[fp4][libraries]") {
  check_threads(Library::cudnn);
}

// Hopper cannot run them, but a library checks a description before it looks for an engine.
TEST_CASE("the libraries take the descriptions of Blackwell's products", "[fp4][libraries]") {
  using vendor::Element;
  for (const auto& [library, operands] : {std::pair{Library::cublaslt, Element::nvfp4},
                                          {Library::cudnn, Element::nvfp4},
                                          {Library::cudnn, Element::mxfp4}}) {
    const auto subject = Backend::open(library);
    if (!subject) continue;
    const vendor::Planned& planned = engine_of(subject->runtime())
                                         .device(0)
                                         .plans(library)
                                         .find({5, 520, 1024, 1024, 1024, 520, operands});
    INFO(planned.refusal);
    for (const char* fault : {"describing", "setting", "joining", "BAD_PARAM", "INVALID_VALUE"})
      CHECK_FALSE(contains(planned.refusal, fault));
  }
}

}  // namespace ingot::test::fp4_backends
