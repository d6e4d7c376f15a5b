#include "runtime/python/native/tensor.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/python/native/values.h"

namespace ingot::python {

namespace {

// The module that serves a PyTorch from before the exchange API. Never released, like the types below.
nb::handle older_torch;

// How to read tensors of one type.
struct TensorType {
  const DLPackExchangeAPI* api = nullptr;
  nb::handle is_neg;  // PyTorch may put off a negation, and neither way of reading a tensor sees that
};

const DLPackExchangeAPI* look_up_api(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  auto* version =
      static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (version != nullptr && version->version.major != DLPACK_MAJOR_VERSION) version = version->prev_api;
  const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(version);
  return api != nullptr && api->dltensor_from_py_object_no_sync != nullptr ? api : nullptr;
}

// The GIL guards the list. `is_neg` lives as long as the type.
TensorType type_of(nb::handle object) {
  constexpr std::size_t kMostTypes = 16;
  static std::vector<std::pair<PyObject*, TensorType>> known;
  for (const auto& [type, found] : known) {
    if (type == object.type().ptr()) return found;
  }
  nb::object is_neg = nb::getattr(object.type(), "is_neg", nb::none());
  const TensorType found{look_up_api(object.type()), is_neg};
  if (found.api != nullptr && known.size() < kMostTypes) {
    known.emplace_back(object.type().inc_ref().ptr(), found);
    is_neg.release();
  }
  return found;
}

void set_dimensions(Tensor& tensor, std::size_t count) {
  if (count > Tensor::kMostDimensions) {
    refuse(tensor.name, "must have at most {} dimensions, not {}", Tensor::kMostDimensions, count);
  }
  tensor.dimensions = count;
}

// Both return the CUDA device, or -1 for any other.
int read_through(const DLPackExchangeAPI& api, nb::handle object, Tensor& tensor) {
  DLTensor view;
  if (api.dltensor_from_py_object_no_sync(object.ptr(), &view) != 0) {
    const nb::python_error error;
    const std::string reason = nb::str(error.value()).c_str();
    refuse(tensor.name, "must be a dense tensor on a CUDA device: {}", reason.substr(0, reason.find('\n')));
  }
  set_dimensions(tensor, static_cast<std::size_t>(view.ndim));
  tensor.data = static_cast<char*>(view.data) + view.byte_offset;
  tensor.dtype = view.dtype;
  std::copy_n(view.shape, tensor.dimensions, tensor.shape.begin());
  std::copy_n(view.strides, tensor.dimensions, tensor.strides.begin());
  return view.device.device_type == kDLCUDA ? view.device.device_id : -1;
}

int read_older_torch(nb::handle object, Tensor& tensor) {
  const nb::object facts = older_torch.is_valid() ? older_torch.attr("describe")(object) : nb::none();
  if (facts.is_none()) refuse(tensor.name, "must be a tensor, not {}", type_name_of(object));
  const auto tuple = nb::borrow<nb::tuple>(facts);
  const auto number = [&](std::size_t index) { return nb::cast<std::int64_t>(tuple[index]); };
  constexpr std::size_t kFirstSize = 4;
  set_dimensions(tensor, (tuple.size() - kFirstSize) / 2);
  tensor.data = PyLong_AsVoidPtr(tuple[1].ptr());
  tensor.dtype = {static_cast<std::uint8_t>(number(2)), static_cast<std::uint8_t>(number(3)), 1};
  if (tensor.dtype.code == kDLFloat4_e2m1fn) tensor.dtype = kE2M1Pairs;
  for (std::size_t i = 0; i < tensor.dimensions; ++i) {
    tensor.shape[i] = number(kFirstSize + i);
    tensor.strides[i] = number(kFirstSize + tensor.dimensions + i);
  }
  return static_cast<int>(number(0));
}

Tensor::Sizes dense_strides(const Tensor& tensor) {
  Tensor::Sizes strides{};
  std::int64_t step = 1;
  for (std::size_t i = tensor.dimensions; i-- > 0; step *= tensor.shape[i]) strides[i] = step;
  return strides;
}

}  // namespace

std::string name_of(Dtype dtype) {
  constexpr std::array kWithBits = {"int", "uint", "float", "", "bfloat", "complex"};
  constexpr std::array kOthers = {"bool",           "float8_e3m4",     "float8_e4m3",   "float8_e4m3b11fnuz",
                                  "float8_e4m3fn",  "float8_e4m3fnuz", "float8_e5m2",   "float8_e5m2fnuz",
                                  "float8_e8m0fnu", "float6_e2m3fn",   "float6_e3m2fn", "float4_e2m1fn"};
  if (dtype.code >= kWithBits.size() + kOthers.size() || dtype.code == kDLOpaqueHandle)
    return "an unknown type";
  const std::string name = dtype.code < kWithBits.size()
                               ? fmt::format("{}{}", kWithBits[dtype.code], dtype.bits)
                               : kOthers[dtype.code - kWithBits.size()];
  return dtype.lanes == 1 ? name : fmt::format("{}_x{}", name, dtype.lanes);
}

std::string describe(std::span<const std::int64_t> sizes) {
  return "[" + join(names_of(sizes, [](std::int64_t size) { return std::to_string(size); })) + "]";
}

std::int64_t Tensor::elements() const {
  return std::accumulate(shape.begin(), shape.begin() + dimensions, std::int64_t{1}, std::multiplies());
}

bool Tensor::has_strides(std::span<const std::int64_t> wanted) const {
  for (std::size_t i = 0; i < dimensions; ++i) {
    if (strides[i] != wanted[i] && steps(i)) return false;
  }
  return true;
}

void Tensor::refuse_dtype(std::string_view wanted) const {
  throw DtypeError({ErrorCode::invalid_argument,
                    fmt::format("'{}' must be {}, not {}", name, wanted, name_of(dtype)), std::string(name)});
}

void Tensor::require(Dtype wanted, std::size_t wanted_dimensions) const {
  if (dtype != wanted) refuse_dtype(name_of(wanted));
  require_dimensions(wanted_dimensions);
}

void Tensor::require_dimensions(std::size_t wanted) const {
  if (dimensions != wanted)
    refuse(name, "must have {} dimension{}, but its shape is {}", wanted, wanted == 1 ? "" : "s",
           describe(sizes()));
}

void Tensor::require_contiguous() const {
  if (!has_strides(dense_strides(*this))) refuse_strides("must be contiguous");
}

void Tensor::require_like(const Tensor& prepared) const {
  require(prepared.dtype, prepared.dimensions);
  if (shape != prepared.shape)
    refuse(name, "must have the prepared shape {}, not {}", describe(prepared.sizes()), describe(sizes()));
  if (strides != prepared.strides)
    refuse_strides("must have the prepared strides " +
                   describe(std::span(prepared.strides).first(dimensions)));
}

void Tensor::refuse_strides(std::string_view rule) const {
  refuse(name, "{}, but its shape is {} and its strides are {}", rule, describe(sizes()),
         describe(std::span(strides).first(dimensions)));
}

void Tensor::reshape(std::initializer_list<std::int64_t> wanted) {
  if (!given) return;
  require_contiguous();
  const std::int64_t count =
      std::accumulate(wanted.begin(), wanted.end(), std::int64_t{1}, std::multiplies());
  if (count != elements())
    refuse(name, "must have {} element{}, but its shape is {}", count, count == 1 ? "" : "s",
           describe(sizes()));
  dimensions = wanted.size();
  std::copy(wanted.begin(), wanted.end(), shape.begin());
  strides = dense_strides(*this);
}

void Tensor::transpose() {
  std::swap(shape[0], shape[1]);
  std::swap(strides[0], strides[1]);
}

void Placement::read(nb::handle object, Tensor& tensor) {
  const std::string_view name = tensor.name;
  const auto [api, is_neg] = type_of(object);
  const int device = api != nullptr ? read_through(*api, object, tensor) : read_older_torch(object, tensor);
  if (device < 0) {
    refuse(name, "must be on a CUDA device, not on {}",
           nb::str(nb::getattr(object, "device", nb::str("another"))).c_str());
  }
  if (device_ == kCurrentDevice) {
    device_ = device;
    device_owner_ = name;
  }
  if (device != device_)
    refuse(name, "must be on cuda:{}, as {} is, not on cuda:{}", device_,
           !fixed_ ? fmt::format("'{}'", device_owner_) : std::string(device_owner_), device);
  if (!is_neg.is_none() && is_neg(object).is(Py_True))
    refuse(name, "has PyTorch's lazy negation set; call resolve_neg() on it");
  tensor.empty = tensor.elements() == 0;
  // To a prepared call, null would mean the pointer that it had before.
  if (tensor.data == nullptr && !tensor.empty) refuse(name, "has no storage");
  if (!std::exchange(any_, true)) api_ = api;
  for (std::size_t i = 0; i < tensor.dimensions; ++i) {
    if (!tensor.steps(i)) tensor.strides[i] = 0;
  }
  tensor.given = true;
}

void Placement::place(Launch& launch) const {
  void* stream = nullptr;
  if (api_ == nullptr) {
    stream = PyLong_AsVoidPtr(older_torch.attr("current_stream")(device_).ptr());
  } else if (api_->current_work_stream(kDLCUDA, device_, &stream) != 0) {
    throw nb::python_error();
  }
  launch.device = device_;
  launch.stream = static_cast<CUstream_st*>(stream);
}

void bind_tensors(nb::module_& module) {
  module.def("serve_older_torch", [](nb::handle reader) { older_torch = reader.inc_ref(); });
}

}  // namespace ingot::python
