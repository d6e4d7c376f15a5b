#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <future>
#include <thread>

#include "runtime/base/interruption.h"
#include "runtime/engine/engine.h"
#include "runtime/inspect/report.h"
#include "runtime/python/native/gil.h"
#include "runtime/python/native/values.h"

namespace ingot::python {
namespace {

// Paths come as bytes.
std::string path_of(const nb::bytes& path) { return {path.c_str(), path.size()}; }

std::vector<std::string> paths_of(const std::vector<nb::bytes>& paths) {
  std::vector<std::string> converted;
  converted.reserve(paths.size());
  for (const nb::bytes& path : paths) converted.push_back(path_of(path));
  return converted;
}

// Never destroyed: graphs and queued kernels may point into them until the process ends.
const std::shared_ptr<Residences>& residences_of_process() {
  static const auto* residences = new std::shared_ptr<Residences>(std::make_shared<Residences>());
  return *residences;
}

// It has no log callback: Python code run from inside a call would swallow signals, and could be unwound at
// exit.
Runtime start_runtime(const nb::bytes& cache_dir, const std::vector<nb::bytes>& readonly_cache_dirs,
                      const std::vector<nb::bytes>& route_files, const std::vector<nb::bytes>& operator_dirs,
                      const nb::bytes& record_shapes, const nb::bytes& nvrtc, bool no_compile,
                      bool batch_invariant, bool allow_world_writable_cache) {
  Runtime runtime({.cache_dir = path_of(cache_dir),
                   .readonly_cache_dirs = paths_of(readonly_cache_dirs),
                   .route_files = paths_of(route_files),
                   .nvrtc = path_of(nvrtc),
                   .no_compile = no_compile,
                   .operator_dirs = paths_of(operator_dirs),
                   .record_shapes = path_of(record_shapes),
                   .batch_invariant = batch_invariant,
                   .allow_world_writable_cache = allow_world_writable_cache});
  engine_of(runtime).move_into(residences_of_process());
  return runtime;
}

// Python handles signals only on its main thread, so the work runs on another. It stops once the compiles
// under way have ended.
template <class Work>
auto interruptibly(Work work) {
  std::packaged_task<decltype(work())(std::stop_token)> task([&](std::stop_token token) {
    const InterruptionScope scope(std::move(token));
    return work();
  });
  auto result = task.get_future();
  std::jthread worker(std::move(task));
  while (PyErr_CheckSignals() == 0) {
    const GilRelease release;
    if (result.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready) return result.get();
  }
  {
    const GilRelease release;
    worker = {};
  }
  throw nb::python_error();
}

nb::dict counters_of(const Runtime& runtime) {
  const Counters now = runtime.counters();
  nb::dict counters;
  counters["hits"] = now.hits;
  counters["misses"] = now.misses;
  counters["compiles"] = now.compiles;
  counters["compile_failures"] = now.compile_failures;
  counters["loads"] = now.loads;
  counters["fallbacks"] = now.fallbacks;
  counters["damaged_entries"] = now.damaged_entries;
  counters["compile_seconds"] = now.compile_seconds;
  counters["load_seconds"] = now.load_seconds;
  counters["invalid_data"] = now.invalid_data;
  return counters;
}

}  // namespace

nb::class_<Runtime> bind_runtime(nb::module_& module) {
  using Text = const std::string&;
  const nb::call_guard<GilRelease> without_gil;
  nb::class_<Runtime> type(module, "Runtime");
  module.def("start_runtime", start_runtime);
  type.def("counters", counters_of)
      .def("check", &Runtime::check, without_gil)
      .def("loaded_programs", [](const Runtime& self) { return text_of(report_of(self.loaded_programs())); })
      .def("preload",
           [](Runtime& self, int device, Text op) {
             // The current device is this thread's.
             if (const GilRelease release; device == kCurrentDevice)
               device = engine_of(self).driver().current_device();
             interruptibly([&] { self.preload(device, op); });
           })
      .def("prewarm",
           [](Runtime& self, Text arch, Text op, const nb::bytes& shapes, int jobs, bool check) {
             const PrewarmRequest request{arch, op, path_of(shapes), jobs, check};
             return interruptibly([&] { return self.prewarm(request); });
           })
      .def("dump_routes", [](Runtime& self, Text op, Text arch) { return self.dump_routes(op, arch); })
      .def(
          "explain_route",
          [](Runtime& self, Text op, Text shape, Text arch) { return self.explain_route(op, shape, arch); },
          without_gil);
  return type;
}

}  // namespace ingot::python
