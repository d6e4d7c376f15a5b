#include "tools/bench/gpu.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/base/error.h"

namespace ingot::bench {
namespace {

const OperatorDefinition kHelpers = {"tools/bench/kernels/manifest.json", {}};

// The caller's tables, operators, recording and ban on compiling concern the operators under test.
Settings for_helpers(Settings settings) {
  settings.route_files.clear();
  settings.operator_dirs.clear();
  settings.record_shapes.clear();
  settings.no_compile = false;
  return settings;
}

}  // namespace

const std::array<const OperatorDefinition*, 1> kHelperDefinitions = {&kHelpers};

SourceTree helper_sources() {
  SourceTree sources = builtin_sources();
  sources.merge(bench_sources());
  return sources;
}

void allow_concurrent_streams() { ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0); }

Gpu::Gpu(Settings settings, int ordinal)
    : ordinal_(ordinal),
      helpers_(for_helpers(std::move(settings)), helper_sources(), kHelperDefinitions),
      device_(helpers_.device(ordinal)),
      scope_(device_.enter()) {
  INGOT_CUDA(*this, cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
}

Gpu::~Gpu() { INGOT_SYMBOL(driver().library, cuStreamDestroy)(stream_); }

void Gpu::synchronize() const { INGOT_CUDA(*this, cuStreamSynchronize, stream_); }

void Gpu::run_helper(std::string_view program, const void* params, unsigned blocks) {
  constexpr unsigned kBlocksPerSm = 8;
  const Operator& op = helpers_.registry().defined_by(kHelpers);
  device_.kernel(op, op.program(program))
      .launch({blocks != 0 ? blocks : static_cast<unsigned>(environment().sm_count) * kBlocksPerSm}, params,
              launch());
}

Buffer::Buffer(const Gpu& gpu, std::size_t bytes) : gpu_(gpu), bytes_(bytes) {
  gpu_.driver().check(
      INGOT_SYMBOL(gpu_.driver().library, cuMemAlloc)(&address_, std::max<std::size_t>(bytes, 1)),
      fmt::format("allocating {} bytes on the GPU", bytes));
}

Buffer::~Buffer() { INGOT_SYMBOL(gpu_.driver().library, cuMemFree)(address_); }

void Buffer::fill(unsigned char byte) const {
  INGOT_CUDA(gpu_, cuMemsetD8Async, address_, byte, bytes_, gpu_.stream());
}

void Buffer::copy_in(const void* host, std::size_t bytes) const {
  if (bytes > bytes_) refuse("values", "take {} bytes, but the buffer has {}", bytes, bytes_);
  if (bytes > 0) INGOT_CUDA(gpu_, cuMemcpyHtoDAsync, address_, host, bytes, gpu_.stream());
  gpu_.synchronize();
}

void Buffer::copy_in_repeated(const void* host, std::size_t period) const {
  copy_in(host, std::min(period, bytes_));
  for (std::size_t filled = period; filled != 0 && filled < bytes_; filled *= 2) {
    INGOT_CUDA(gpu_, cuMemcpyDtoDAsync, address_ + filled, address_, std::min(filled, bytes_ - filled),
               gpu_.stream());
  }
  gpu_.synchronize();
}

void Buffer::copy_out(void* host, std::size_t first_byte, std::size_t bytes) const {
  if (bytes > 0) INGOT_CUDA(gpu_, cuMemcpyDtoHAsync, host, address_ + first_byte, bytes, gpu_.stream());
  gpu_.synchronize();
}

}  // namespace ingot::bench
