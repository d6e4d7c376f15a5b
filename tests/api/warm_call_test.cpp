// Links the shared library as a server would, and watches what it asks of the C library.
#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <thread>

#include "ingot/ingot.h"
#include "tests/support/catch.h"
#include "tests/support/fake_calls.h"

namespace {

struct Requests {
  int allocations = 0;
  int locks = 0;
  int environment_reads = 0;
  int file_reads = 0;
};

thread_local Requests requests;

template <class Function>
Function* next_definition(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

void* __libc_malloc(size_t bytes);

INGOT_API void* malloc(size_t bytes) noexcept {
  ++requests.allocations;
  return __libc_malloc(bytes);
}

INGOT_API int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static auto* const next = next_definition<int(pthread_mutex_t*)>("pthread_mutex_lock");
  ++requests.locks;
  return next(mutex);
}

INGOT_API char* getenv(const char* name) noexcept {
  static auto* const next = next_definition<char*(const char*)>("getenv");
  ++requests.environment_reads;
  return next(name);
}

INGOT_API ssize_t read(int descriptor, void* bytes, size_t count) {
  static auto* const next = next_definition<ssize_t(int, void*, size_t)>("read");
  ++requests.file_reads;
  return next(descriptor, bytes, count);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace ingot::test {
namespace {

RuntimeOptions options() { return {.cache_dir = INGOT_TEST_CACHE_DIR, .driver = INGOT_FAKE_DRIVER}; }

}  // namespace

TEST_CASE("G7: a warm call allocates nothing, locks nothing, and reads no file and no variable") {
  const FakeDriver& driver = reset_fake_driver();
  Runtime(options()).preload();
  requests = {};
  RuntimeOptions with_example = options();
  with_example.operator_dirs = {INGOT_EXAMPLE_OPERATOR};
  Runtime runtime(with_example);
  runtime.preload();
  // Starting up does all of these, which shows that they are being counted.
  const Requests cold = requests;
  CHECK((cold.allocations > 0 && cold.locks > 0 && cold.environment_reads > 0 && cold.file_reads > 0));

  alignas(16) std::array<float, 4> memory{};
  alignas(16) GroupedFp8GemmArgs args{.n = 512,
                                      .k = 4096,
                                      .groups = 64,
                                      .a = &memory,
                                      .a_scales = memory.data(),
                                      .b = &memory,
                                      .b_scales = memory.data(),
                                      .m_indices = reinterpret_cast<std::int32_t*>(&memory),
                                      .d = address(1 << 20)};
  args.m = 128;
  const PreparedGroupedFp8Gemm prepared = prepare_grouped_fp8_gemm(runtime, args);
  Requests warm;
  std::thread([&] {
    requests = {};
    for (args.m = 128; args.m < 1'000'000; args.m += 1000) {
      grouped_fp8_gemm(runtime, args, {.pdl = true});
      grouped_fp8_gemm(runtime, args, {.device = 0, .program = "many_rows"});
      prepared.launch(nullptr, {.a = &args});
      call_operator(runtime, "rms_norm",
                    {{"x", &memory}, {"weight", &memory}, {"out", args.d}, {"rows", args.m}, {"width", 64}});
    }
    warm = requests;
  }).join();
  CHECK(driver.launches == 4000);
  CHECK(driver.synchronisations == 0);
  CHECK(warm.allocations == 0);
  CHECK(warm.locks == 0);
  CHECK(warm.environment_reads == 0);
  CHECK(warm.file_reads == 0);
}

TEST_CASE("G7: a warm mm_fp4 asks for nothing either, whether it is one kernel or several") {
  const FakeDriver& driver = reset_fake_driver();
  Runtime runtime(options());
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto apart = [](std::uintptr_t index) { return reinterpret_cast<void*>(index << 32); };
  constexpr auto kLinear = Fp4ScaleLayout::linear;
  for (const std::int64_t m : {1, 1000}) {
    MmFp4Args args{.m = m,
                   .n = 512,
                   .k = 4096,
                   .a = {apart(1), apart(2), kLinear, m * 256},
                   .b = {apart(1), apart(2), kLinear, std::int64_t{512} * 256},
                   .d = apart(3),
                   .workspace = apart(4)};
    args.workspace_bytes = mm_fp4_workspace_bytes(runtime, args);
    const PreparedMmFp4 prepared = prepare_mm_fp4(runtime, args);
    const int before = driver.launches;
    Requests warm;
    std::thread([&] {
      requests = {};
      args.workspace_bytes = mm_fp4_workspace_bytes(runtime, args);
      mm_fp4(runtime, args, {.pdl = true});
      mm_fp4(runtime, args, {.device = 0, .program = prepared.program()});
      prepared.launch(nullptr, {.a = apart(5)});
      warm = requests;
    }).join();
    CHECK((driver.launches >= before + 3 && driver.synchronisations == 0));
    CHECK((warm.allocations == 0 && warm.locks == 0 && warm.environment_reads == 0 && warm.file_reads == 0));
  }
}

TEST_CASE("G7: nor does a warm moe_layer, which is routed and then routes its steps") {
  const FakeDriver& driver = reset_fake_driver();
  Runtime runtime(options());
  MoeLayerArgs args{32,       4096,     256,      512,      10,       apart(1), apart(2), apart<float>(3),
                    apart(4), apart(5), apart(6), apart(7), apart(8), apart(9)};
  args.workspace_bytes = moe_layer_workspace_bytes(args);
  const PreparedMoeLayer prepared = prepare_moe_layer(runtime, args);
  Requests warm;
  std::thread([&] {
    requests = {};
    moe_layer(runtime, args);
    moe_layer(runtime, args, {.program = "grouped_fp8"});
    prepared.launch(nullptr, {.x = apart(10)});
    warm = requests;
  }).join();
  CHECK((driver.launches == 12 && driver.synchronisations == 0));
  CHECK((warm.allocations == 0 && warm.locks == 0 && warm.environment_reads == 0 && warm.file_reads == 0));
}

TEST_CASE("G7: nor does a warm dense layer, in any of its designs") {
  const FakeDriver& driver = reset_fake_driver();
  Runtime runtime(options());
  runtime.preload(0, "linear");
  Requests warm;
  std::thread([&] {
    requests = {};
    for (const std::int64_t m : {1, 16, 128, 4096}) {
      LinearArgs args{m, 4096, 4096, apart(1), apart(2), apart(3), apart<float>(4)};
      args.weight_type = InputType::e4m3;
      args.workspace = apart(5);
      args.workspace_bytes = linear_workspace_bytes(args);
      linear(runtime, args);
    }
    warm = requests;
  }).join();
  CHECK((driver.launches == 7 && driver.synchronisations == 0));
  CHECK((warm.allocations == 0 && warm.locks == 0 && warm.environment_reads == 0 && warm.file_reads == 0));
}

TEST_CASE("S3: a start on a complete cache does not open NVRTC") {
  // In a child, so that this process has not opened it either.
  REQUIRE(std::system(INGOT_COMMAND " prewarm --arch sm_90 --cache-dir '" INGOT_TEST_CACHE_DIR
                                    "' >/dev/null 2>&1") == 0);
  const auto nvrtc_is_open = [] {
    return ::dlopen("libnvrtc.so.13", RTLD_LAZY | RTLD_NOLOAD) != nullptr ||
           ::dlopen("libnvrtc.so.12", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  };
  if (nvrtc_is_open()) return skip("an earlier test in this process has opened NVRTC");
  reset_fake_driver();
  Runtime runtime(options());
  runtime.preload();
  CHECK((runtime.counters().hits > 0 && runtime.counters().misses == 0));
  CHECK_FALSE(nvrtc_is_open());
}

TEST_CASE("errors cross the shared library's boundary with their type") {
  Runtime runtime(options());
  check_error(error_of([&] { grouped_fp8_gemm(runtime, {.m = 1}); }), ErrorCode::invalid_argument, {"'n'"});
}

}  // namespace ingot::test
