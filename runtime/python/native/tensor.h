// A framework's tensors and its current stream, read through DLPack's C exchange API.
#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <initializer_list>
#include <span>
#include <string>

#include "ingot/error.h"
#include "runtime/python/native/bindings.h"

constexpr bool operator==(DLDataType x, DLDataType y) {
  return x.code == y.code && x.bits == y.bits && x.lanes == y.lanes;
}

namespace ingot::python {

using Dtype = DLDataType;

inline constexpr Dtype kBytes = {kDLUInt, 8, 1};
inline constexpr Dtype kInt8 = {kDLInt, 8, 1};
inline constexpr Dtype kInt32 = {kDLInt, 32, 1};
inline constexpr Dtype kInt64 = {kDLInt, 64, 1};
inline constexpr Dtype kUInt64 = {kDLUInt, 64, 1};
inline constexpr Dtype kBool = {kDLBool, 8, 1};
inline constexpr Dtype kFloat32 = {kDLFloat, 32, 1};
inline constexpr Dtype kFloat16 = {kDLFloat, 16, 1};
inline constexpr Dtype kBFloat16 = {kDLBfloat, 16, 1};
inline constexpr Dtype kE4M3 = {kDLFloat8_e4m3fn, 8, 1};
inline constexpr Dtype kE8M0 = {kDLFloat8_e8m0fnu, 8, 1};
inline constexpr Dtype kE2M1Pairs = {kDLFloat4_e2m1fn, 4, 2};

// As PyTorch spells it.
std::string name_of(Dtype dtype);

// Such as "[2, 3]".
std::string describe(std::span<const std::int64_t> sizes);

// The refusal of a tensor's element type. By then, all of the call's tensors are known to be readable.
struct DtypeError : Error {
  explicit DtypeError(const Error& error) : Error(error) {}
};

// A tensor on a CUDA device. Its checks throw Error(invalid_argument), naming it.
struct Tensor {
  static constexpr std::size_t kMostDimensions = 8;
  using Sizes = std::array<std::int64_t, kMostDimensions>;

  std::string_view name;
  void* data = nullptr;
  Dtype dtype{};
  bool given = false;
  bool empty = false;
  std::size_t dimensions = 0;
  Sizes shape{};
  Sizes strides{};  // in elements; 0 wherever there is no second element to step to

  [[nodiscard]] std::span<const std::int64_t> sizes() const { return std::span(shape).first(dimensions); }
  [[nodiscard]] std::int64_t elements() const;
  [[nodiscard]] bool steps(std::size_t dimension) const { return shape[dimension] > 1 && !empty; }
  // Whether it has these strides, in the dimensions where strides matter.
  [[nodiscard]] bool has_strides(std::span<const std::int64_t> wanted) const;

  void require(Dtype wanted, std::size_t wanted_dimensions) const;
  void require_dimensions(std::size_t wanted) const;
  void require_contiguous() const;
  void require_like(const Tensor& prepared) const;
  [[noreturn]] void refuse_dtype(std::string_view wanted) const;
  [[noreturn]] void refuse_strides(std::string_view rule) const;

  // Of a contiguous tensor with that many elements. One that was not given stays as it is.
  void reshape(std::initializer_list<std::int64_t> wanted);
  void transpose();  // of a matrix
};

// Reads the tensors of one call, which must share a device.
class Placement {
 public:
  Placement() = default;
  Placement(int device, std::string_view owner) : device_(device), device_owner_(owner), fixed_(true) {}

  // Fills in a tensor that has only its name.
  void read(nb::handle object, Tensor& tensor);

  [[nodiscard]] bool empty() const { return !any_; }
  // Sets the device, and the framework's current stream there.
  void place(Launch& launch) const;

 private:
  int device_ = kCurrentDevice;
  std::string_view device_owner_;
  bool fixed_ = false;  // or else the owner is the first tensor
  const DLPackExchangeAPI* api_ = nullptr;
  bool any_ = false;
};

}  // namespace ingot::python
