// Owners of the CUDA objects that a server has anyway. Nothing here is Ingot's.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

template <class T, auto Destroy>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Destroy), Destroy>>;
using Stream = Owned<CUstream_st, cudaStreamDestroy>;
using Graph = Owned<CUgraphExec_st, cudaGraphExecDestroy>;

inline Stream new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

template <class Enqueue>
Graph capture(cudaStream_t stream, const Enqueue& enqueue) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  enqueue();
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream, &graph));
  const Owned<CUgraph_st, cudaGraphDestroy> owner(graph);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph));
  return Graph(executable);
}

template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(std::size_t count) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, count * sizeof(T)));
    memory_.reset(memory);
  }

  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(values.size()) {
    upload(values, nullptr);
    check(cudaStreamSynchronize(nullptr));
  }

  [[nodiscard]] T* get() const { return static_cast<T*>(memory_.get()); }

  void upload(std::span<const T> values, cudaStream_t stream) const {
    check(cudaMemcpyAsync(get(), values.data(), values.size_bytes(), cudaMemcpyHostToDevice, stream));
  }

  // Waits for the stream.
  [[nodiscard]] std::vector<T> download(std::size_t count, cudaStream_t stream) const {
    std::vector<T> values(count);
    check(cudaMemcpyAsync(values.data(), get(), count * sizeof(T), cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    return values;
  }

 private:
  Owned<void, cudaFree> memory_;
};
