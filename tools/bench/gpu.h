// What a benchmark or a GPU test needs around the calls that it makes: memory, a stream, and the
// kernels that check and evict.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/engine/engine.h"

// Calls a Driver API function that the runtime itself has no use for, and throws if it fails.
#define INGOT_CUDA(gpu, function, ...) \
  (gpu).driver().check(INGOT_SYMBOL((gpu).driver().library, function)(__VA_ARGS__), #function)

namespace ingot::bench {

inline std::size_t to_size(std::int64_t value) { return static_cast<std::size_t>(value); }

// The files under tools/bench that were embedded at build time.
SourceTree bench_sources();

// The library's sources and those, for an engine with kHelperDefinitions.
SourceTree helper_sources();
extern const std::array<const OperatorDefinition*, 1> kHelperDefinitions;

// Gives 16 streams a hardware queue each, so that none waits behind another's kernel. Call it before the
// driver starts, and before any other thread does.
void allow_concurrent_streams();

// Holds the device's context current on the thread that made it.
class Gpu {
 public:
  Gpu(Settings settings, int ordinal);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  [[nodiscard]] const Driver& driver() const { return device_.driver(); }
  [[nodiscard]] const Environment& environment() const { return device_.environment(); }
  [[nodiscard]] const Settings& settings() const { return helpers_.settings(); }
  [[nodiscard]] CUstream stream() const { return stream_; }
  [[nodiscard]] Launch launch() const { return {.device = ordinal_, .stream = stream_}; }

  void synchronize() const;

  // A program of tools/bench/kernels. With no block count, enough blocks to fill the GPU.
  void run_helper(std::string_view program, const void* params, unsigned blocks = 0);

 private:
  int ordinal_;
  Engine helpers_;
  Device& device_;
  ContextScope scope_;
  CUstream stream_ = nullptr;
};

// Device memory. Its operations are ordered on the Gpu's stream.
class Buffer {
 public:
  Buffer(const Gpu& gpu, std::size_t bytes);
  template <class T>
  Buffer(const Gpu& gpu, const std::vector<T>& values) : Buffer(gpu, values.size() * sizeof(T)) {
    upload(values);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] CUdeviceptr address() const { return address_; }
  template <class T = void>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(address_);  // NOLINT(performance-no-int-to-ptr)
  }

  void fill(unsigned char byte) const;

  template <class T>
  void upload(const std::vector<T>& values) const {
    copy_in(values.data(), values.size() * sizeof(T));
  }

  // Fills the buffer with copies of them, of which the last may be cut short.
  template <class T>
  void upload_repeated(const std::vector<T>& values) const {
    copy_in_repeated(values.data(), values.size() * sizeof(T));
  }

  template <class T>
  [[nodiscard]] std::vector<T> download(std::size_t first_byte = 0) const {
    std::vector<T> values((bytes_ - first_byte) / sizeof(T));
    copy_out(values.data(), first_byte, values.size() * sizeof(T));
    return values;
  }

 private:
  void copy_in(const void* host, std::size_t bytes) const;
  void copy_in_repeated(const void* host, std::size_t period) const;
  void copy_out(void* host, std::size_t first_byte, std::size_t bytes) const;

  const Gpu& gpu_;
  std::size_t bytes_;
  CUdeviceptr address_ = 0;
};

}  // namespace ingot::bench
