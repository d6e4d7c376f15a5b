// The C API of the runtime handle.
#include <cstdlib>

#include "runtime/api/c_boundary.h"
#include "runtime/inspect/report.h"

namespace ingot::c_api {
namespace {

std::string owned(const char* text) { return std::string(text_or_empty(text)); }

std::vector<std::string> owned(const char* const* list) {
  std::vector<std::string> items;
  while (list != nullptr && *list != nullptr) items.emplace_back(*list++);
  return items;
}

RuntimeOptions options_of(const ingot_runtime_options* given) {
  if (given == nullptr) return {};
  const auto c = read_struct("options", given, kFirstOptionsSize);
  LogCallback log;
  if (c.log != nullptr) {
    log = [callback = c.log, context = c.log_context](LogLevel level, std::string_view message) {
      callback(context, static_cast<std::int32_t>(level), std::string(message).c_str());
    };
  }
  return {.cache_dir = owned(c.cache_dir),
          .readonly_cache_dirs = owned(c.readonly_cache_dirs),
          .route_files = owned(c.route_files),
          .nvrtc = owned(c.nvrtc),
          .no_compile = c.no_compile != 0,
          .log = log,
          .driver = owned(c.driver),
          .use_environment = c.ignore_environment == 0,
          .operator_dirs = owned(c.operator_dirs),
          .record_shapes = owned(c.record_shapes),
          .batch_invariant = c.batch_invariant != 0,
          .allow_world_writable_cache = c.allow_world_writable_cache != 0};
}

template <class Make>
ingot_status give_json(char** json, Make make) {
  return guarded([&] {
    char*& result = result_slot("json", json);
    result = ::strdup(make().c_str());
    if (result == nullptr) throw std::bad_alloc();
  });
}

}  // namespace
}  // namespace ingot::c_api

using namespace ingot::c_api;

const char* ingot_version() { return ingot::version(); }

ingot_status ingot_runtime_create(const ingot_runtime_options* options, ingot_runtime** runtime) {
  return guarded([&] {
    ingot_runtime*& result = result_slot("runtime", runtime);
    result = new ingot_runtime{ingot::Runtime(options_of(options))};
  });
}

void ingot_runtime_destroy(ingot_runtime* runtime) { delete runtime; }

ingot_status ingot_preload(ingot_runtime* runtime, int32_t device, const char* op) {
  return guarded([&] { runtime_of(runtime).preload(device, text_or_empty(op)); });
}

ingot_status ingot_check(ingot_runtime* runtime) {
  return guarded([&] { runtime_of(runtime).check(); });
}

ingot_status ingot_get_counters(ingot_runtime* runtime, ingot_counters* counters) {
  return guarded([&] {
    const std::size_t size = required("counters", counters).struct_size;
    check_struct_size("counters", size, kFirstCountersSize);
    const ingot::Counters now = runtime_of(runtime).counters();
    const ingot_counters known{size,
                               now.hits,
                               now.misses,
                               now.compiles,
                               now.compile_failures,
                               now.loads,
                               now.fallbacks,
                               now.damaged_entries,
                               now.compile_seconds,
                               now.load_seconds,
                               now.invalid_data};
    std::memset(counters, 0, size);
    std::memcpy(counters, &known, std::min(size, sizeof(known)));
  });
}

ingot_status ingot_prewarm(ingot_runtime* runtime, const ingot_prewarm_request* request, char** json) {
  const auto prewarm = [&] {
    const auto c = read_struct("request", request, kFirstRequestSize);
    return runtime_of(runtime).prewarm({owned(c.arch), owned(c.op), owned(c.shapes), c.jobs, c.check != 0});
  };
  return json != nullptr ? give_json(json, prewarm) : guarded(prewarm);
}

ingot_status ingot_dump_routes(ingot_runtime* runtime, const char* op, const char* arch, char** json) {
  return give_json(json,
                   [&] { return runtime_of(runtime).dump_routes(text_or_empty(op), text_or_empty(arch)); });
}

ingot_status ingot_explain_route(ingot_runtime* runtime, const char* op, const char* shape, const char* arch,
                                 char** json) {
  return give_json(json, [&] {
    return runtime_of(runtime).explain_route(text_or_empty(op), text_or_empty(shape), text_or_empty(arch));
  });
}

ingot_status ingot_loaded_programs(ingot_runtime* runtime, char** json) {
  return give_json(json,
                   [&] { return ingot::text_of(ingot::report_of(runtime_of(runtime).loaded_programs())); });
}

void ingot_free_text(char* text) { std::free(text); }
