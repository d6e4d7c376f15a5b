#include "tests/support/fake_libraries.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "runtime/vendor/cublaslt_abi.h"
#include "runtime/vendor/cudnn_abi.h"

using namespace ingot::test;
using namespace ingot::vendor::dnn;
using namespace ingot::vendor::lt;

namespace {

FakeLibraries fresh_libraries() {
  FakeLibraries fresh;
  if (const char* version = std::getenv("INGOT_FAKE_VERSION"))
    fresh.version = std::strtoul(version, nullptr, 10);
  return fresh;
}

FakeLibraries libraries = fresh_libraries();
thread_local FakeAttributes last_operation;

struct Bag {
  Kind kind;
  FakeAttributes attributes{};
  std::size_t engine = 0;
};

Bag& bag_at(void* descriptor) { return *static_cast<Bag*>(descriptor); }

std::vector<std::int64_t> widened(const void* values, std::size_t bytes_each, std::size_t count) {
  std::vector<std::int64_t> wide(count);
  for (std::size_t i = 0; i < count; ++i)
    std::memcpy(&wide[i], static_cast<const char*>(values) + i * bytes_each, bytes_each);
  return wide;
}

std::size_t bytes_of(Type type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  const bool wide = type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                    type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return wide ? 8 : 4;
}

int open_handle(void** handle) {
  ++libraries.live_handles;
  *handle = &libraries;
  return 0;
}

int close_handle() {
  --libraries.live_handles;
  return 0;
}

std::size_t query_version() {
  ++libraries.version_queries;
  return libraries.version;
}

int count_launch() {
  if (libraries.launch_status == 0) ++libraries.launches;
  return libraries.launch_status;
}

}  // namespace

FakeLibraries& ingot::test::reset_fake_libraries() { return libraries = fresh_libraries(); }

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

std::size_t cublasLtGetVersion() { return query_version(); }
const char* cublasLtGetStatusName(int /*status*/) { return "CUBLAS_STATUS_FAKE"; }
int cublasLtCreate(void** handle) { return open_handle(handle); }
int cublasLtDestroy(void* /*handle*/) { return close_handle(); }
int cublasLtMatmulPreferenceInit_internal(Preference*, std::size_t) { return 0; }
int cublasLtMatmulPreferenceSetAttribute(Preference*, int, const void*, std::size_t) { return 0; }

int cublasLtMatmulDescInit_internal(Operation*, std::size_t, int, int) {
  last_operation.clear();
  return 0;
}

int cublasLtMatmulDescSetAttribute(Operation*, int attribute, const void* value, std::size_t bytes) {
  last_operation[attribute] = widened(value, bytes, 1);
  return 0;
}

int cublasLtMatrixLayoutInit_internal(Layout* layout, std::size_t, int type, std::uint64_t rows,
                                      std::uint64_t columns, std::int64_t stride) {
  *layout = {static_cast<std::uint64_t>(type), rows, columns, static_cast<std::uint64_t>(stride)};
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void*, const Operation*, const Layout* a, const Layout*, const Layout*,
                                   const Layout* d, const Preference*, int, Heuristic* result, int* found) {
  ++libraries.plans;
  // As the real one, it does not go from one 16-bit type to the other.
  *found = (*a)[0] == (*d)[0] || (*a)[0] == CUDA_R_4F_E2M1 || (*d)[0] == CUDA_R_32F ? 1 : 0;
  *result = {{}, libraries.workspace_bytes, 0, 0, {}};
  return libraries.plan_status;
}

int cublasLtMatmul(void*, const Operation*, const void* alpha, const void* a, const Layout* a_layout,
                   const void* b, const Layout* b_layout, const void* beta, const void*, const Layout*,
                   void* d, const Layout* d_layout, const Algorithm*, void*, std::size_t, CUstream stream) {
  // Unlike cuDNN's, these launches are not serialised by their caller.
  static std::mutex recording;
  const std::lock_guard lock(recording);
  // The fake driver's memory is the host's.
  libraries.matmul = {last_operation, {}, {a, b, d}, *static_cast<const float*>(beta), alpha};
  auto* to = libraries.matmul.layouts.data();
  for (const Layout* layout : {a_layout, b_layout, d_layout}) std::memcpy(to++, layout, sizeof(*to));
  libraries.stream = stream;
  return count_launch();
}

std::size_t cudnnGetVersion() { return query_version(); }
const char* cudnnGetErrorString(int /*status*/) { return "CUDNN_STATUS_FAKE"; }
void cudnnGetLastErrorString(char* text, std::size_t room) { std::strncpy(text, "an imagined cause", room); }
int cudnnCreate(void** handle) { return open_handle(handle); }
int cudnnDestroy(void* /*handle*/) { return close_handle(); }

int cudnnSetStream(void*, CUstream stream) {
  libraries.stream = stream;
  return 0;
}

int cudnnBackendCreateDescriptor(Kind kind, void** descriptor) {
  *descriptor = new Bag{kind};
  return 0;
}

int cudnnBackendDestroyDescriptor(void* descriptor) {
  delete &bag_at(descriptor);
  return 0;
}

int cudnnBackendSetAttribute(void* descriptor, Attribute name, Type type, std::int64_t count,
                             const void* values) {
  Bag& bag = bag_at(descriptor);
  bag.attributes[name] = widened(values, bytes_of(type), static_cast<std::size_t>(count));
  if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
    bag.engine = bag_at(*static_cast<void* const*>(values)).engine;
  return 0;
}

int cudnnBackendGetAttribute(void* descriptor, Attribute name, Type, std::int64_t room, std::int64_t* count,
                             void* values) {
  const std::size_t engine = bag_at(descriptor).engine;
  *count = name == CUDNN_ATTR_ENGINEHEUR_RESULTS ? std::ssize(libraries.engine_notes) : 1;
  for (std::size_t i = 0; i < static_cast<std::size_t>(std::min(room, *count)); ++i) {
    if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
      *static_cast<int*>(values) = libraries.engine_notes[engine];
    } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
      *static_cast<std::size_t*>(values) = libraries.workspace_bytes + engine;
    } else {
      bag_at(static_cast<void**>(values)[i]).engine = engine + i;
    }
  }
  return 0;
}

int cudnnBackendFinalize(void* descriptor) {
  const Bag& bag = bag_at(descriptor);
  if (bag.kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR)
    libraries.tensors[bag.attributes.at(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]] = bag.attributes;
  if (bag.kind == CUDNN_BACKEND_OPERATION_BLOCK_SCALE_DEQUANTIZE_DESCRIPTOR)
    libraries.dequantisations.push_back(bag.attributes);
  if (bag.kind == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR) ++libraries.packs;
  if (bag.kind != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return 0;
  ++libraries.plans;
  return libraries.plan_status;
}

int cudnnBackendExecute(void*, void*, void* pack) {
  libraries.pack = bag_at(pack).attributes;
  return count_launch();
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
