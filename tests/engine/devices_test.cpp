// Targets, drivers and several devices.
#include "tests/support/catch.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

bool knows_sm_107a(const ToyFixture& fixture) {
  return fixture.start()->store().compiler().knows(Target::sm_107a);
}

}  // namespace

TEST_CASE_METHOD(ToyFixture, "D4: GPUs of every kind share one cache, each with code of its own target") {
  driver.gpus = {{9, 0}, {10, 0}, {10, 3}};
  const auto engine = start();
  const auto runs = [&](const char* program, int device, const char* target, int number, unsigned threads) {
    return call_toy(*engine, program, device).record.target == target &&
           last_fake_launch().device == device && last_fake_launch().compiled_for == number &&
           last_fake_launch().threads == threads;
  };
  CHECK(runs("anywhere", 0, "sm_90a", 90, 64));
  CHECK(runs("anywhere", 1, "sm_100a", 100, 128));
  CHECK(runs("anywhere", 2, "sm_103a", 103, 160));
  CHECK(runs("family", 1, "sm_100f", 100, 32));
  CHECK(runs("family", 2, "sm_100f", 100, 32));
  CHECK(engine->counters().compiles == 4);
  CHECK(list_folder(fs::path(options.cache_dir) / "v1") ==
        Strings{"sm_100a", "sm_100f", "sm_103a", "sm_90a"});
}

TEST_CASE_METHOD(ToyFixture, "D3: sm_107 maps to sm_100f where the compiler lacks sm_107a") {
  if (knows_sm_107a(*this)) return skip("the usual NVRTC knows sm_107a");
  driver.gpus = {{10, 7}};
  const auto engine = start();
  CHECK(call_toy(*engine).record.target == "sm_100f");
  CHECK(last_fake_launch().threads == 256);
  check_error(error_of([&] { call_toy(*engine, "rubin"); }), ErrorCode::compiler_unavailable,
              {"sm_107a needs NVRTC 13.4 or later", engine->store().compiler().version().text()});
}

TEST_CASE_METHOD(ToyFixture, "sm_107 is native with a newer compiler, unless the program lacks sm_107a") {
  if (newer_nvrtc().empty()) return skip("INGOT_TEST_NEWER_NVRTC is not set");
  driver.gpus = {{10, 7}};
  options.nvrtc = newer_nvrtc();
  const auto builder = start();
  CHECK(call_toy(*builder).record.target == "sm_107a");
  CHECK(last_fake_launch().compiled_for == 107);
  CHECK(call_toy(*builder, "family").record.target == "sm_100f");

  // A server with an older compiler takes what the build host left.
  options.nvrtc = usual_nvrtc();
  const auto server = start();
  CHECK(call_toy(*server).record.target == "sm_107a");
  CHECK(server->counters().compiles == 0);
}

TEST_CASE_METHOD(ToyFixture, "serving takes a cached family build rather than compile a native one") {
  driver.gpus = {{10, 3}};
  prepare_toy(*start(), "anywhere", "sm_100f");
  const auto engine = start();
  CHECK(call_toy(*engine).record.target == "sm_100f");
  CHECK(engine->counters().compiles == 0);
  CHECK(prepare_toy(*engine, "anywhere", "sm_103").build->target == Target::sm_103a);
}

TEST_CASE_METHOD(ToyFixture, "any other GPU gets an error that names it and what is supported") {
  driver.gpus = {{8, 0, "NVIDIA A100"}, {12, 0, "GeForce RTX 5090"}, {10, 1, "Thor"}, {9, 0}};
  const auto engine = start();
  const std::array<const char*, 3> names = {"NVIDIA A100 is sm_80", "GeForce RTX 5090 is sm_120",
                                            "Thor is sm_101"};
  for (std::size_t device = 0; device < names.size(); ++device) {
    check_error(error_of([&] { call_toy(*engine, {}, static_cast<int>(device)); }),
                ErrorCode::unsupported_device, {names[device], "sm_90, sm_100, sm_103, sm_107"});
  }
  CHECK(call_toy(*engine, {}, 3).record.device == 3);
  for (const int device : {4, -2}) {
    check_error(error_of([&] { engine->device(device); }), ErrorCode::invalid_argument,
                {"'device'", "GPUs, 4"});
  }
}

TEST_CASE_METHOD(ToyFixture,
                 "D3: a driver that is missing, too old or without a GPU is refused with the reason") {
  std::string reason;
  SECTION("missing") {
    options.driver = scratch / "libcuda.so.1";
    reason = "there is no NVIDIA driver";
  }
  SECTION("older than Ingot needs") {
    driver.version = 11'080;
    reason = "supports CUDA 11.8, but Ingot needs 12.0";
  }
  SECTION("without a GPU") {
    driver.init_result = CUDA_ERROR_NO_DEVICE;
    reason = "cannot start";
  }
  const auto engine = start();
  check_error(error_of([&] { call_toy(*engine); }), ErrorCode::driver_unavailable, {reason});
  CHECK(prepare_toy(*engine, "anywhere").compiled);
}

TEST_CASE_METHOD(ToyFixture, "D3: a compiler that is too new for the driver is refused with both versions") {
  const auto engine = start();
  const Version compiler = engine->store().compiler().version();
  if (compiler.major < 13) return skip("no supported driver is too old for the usual NVRTC");
  driver.version = 12'080;
  check_error(error_of([&] { call_toy(*engine); }), ErrorCode::driver_unavailable,
              {"NVRTC " + compiler.text(), "CUDA 13.0 or later", "supports 12.8"});
}

TEST_CASE_METHOD(ToyFixture,
                 "D6: a call uses its own device's handle, and leaves the thread's context alone") {
  driver.gpus.resize(2);
  const auto engine = start();
  const auto current = [&] {
    CUdevice device = -1;
    engine->driver().cuCtxGetDevice(&device);
    return device;
  };
  CHECK(call_toy(*engine, {}, kCurrentDevice).record.device == 0);
  CHECK(current() == -1);
  const ContextScope hosts_own = engine->device(1).enter();
  CHECK(call_toy(*engine, {}, kCurrentDevice).record.device == 1);
  call_toy(*engine, {}, 0);
  CHECK(last_fake_launch().device == 0);
  CHECK(current() == 1);
  CHECK((engine->counters().compiles == 1 && engine->counters().loads == 2));
}

TEST_CASE_METHOD(ToyFixture, "the driver's failures come back typed, leak nothing, and can be retried") {
  const auto engine = start();
  driver.on_load = [] { return CUDA_ERROR_OUT_OF_MEMORY; };
  check_error(error_of([&] { call_toy(*engine); }), ErrorCode::driver_failed, {"loading toy/anywhere"});
  driver.on_load = nullptr;
  driver.max_threads = 32;
  check_error(error_of([&] { call_toy(*engine); }), ErrorCode::unsupported_device,
              {"needs 64 threads", "only 32"});
  CHECK(driver.live_modules == 0);
  driver.max_threads = 1024;
  driver.launch_result = CUDA_ERROR_INVALID_HANDLE;
  check_error(error_of([&] { call_toy(*engine); }), ErrorCode::driver_failed,
              {"launching toy/anywhere on device 0"});
  driver.launch_result = CUDA_SUCCESS;
  call_toy(*engine);
  CHECK(driver.launches == 1);
}

}  // namespace ingot::test
