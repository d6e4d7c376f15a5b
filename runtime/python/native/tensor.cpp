#include "runtime/python/native/tensor.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/python/native/values.h"

namespace ingot::python {

// The table that DLPack 1.3 defines, of which nanobind has no declaration.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  const ExchangeApi* older;
  std::array<void*, 3> owning_functions;
  int (*view)(void* object, nb::dlpack::dltensor* tensor);
  int (*current_stream)(std::int32_t device_type, std::int32_t device, void** stream);
};

namespace {

constexpr std::int32_t kCuda = nb::device::cuda::value;

// The module that serves a PyTorch from before the exchange API. Never released, like the types below.
nb::handle older_torch;

const ExchangeApi* look_up_api(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->major != 1) api = api->older;
  return api != nullptr && api->view != nullptr ? api : nullptr;
}

// The GIL guards the list.
const ExchangeApi* api_of(nb::handle type) {
  constexpr std::size_t kMostTypes = 16;
  static std::vector<std::pair<PyObject*, const ExchangeApi*>> known;
  for (const auto& [its_type, api] : known) {
    if (its_type == type.ptr()) return api;
  }
  const ExchangeApi* api = look_up_api(type);
  if (api != nullptr && known.size() < kMostTypes) known.emplace_back(type.inc_ref().ptr(), api);
  return api;
}

void set_dimensions(Tensor& tensor, std::size_t count) {
  if (count > Tensor::kMostDimensions) {
    refuse(tensor.name, "must have at most {} dimensions, not {}", Tensor::kMostDimensions, count);
  }
  tensor.dimensions = count;
}

// PyTorch may put off a negation, and neither way of reading a tensor sees that.
bool is_lazily_negated(nb::handle object) {
  static const nb::handle name = PyUnicode_InternFromString("is_neg");
  const nb::object is_neg = nb::getattr(object.type(), name, nb::none());
  return !is_neg.is_none() && is_neg(object).is(Py_True);
}

// Both return the CUDA device, or -1 for any other.
int read_through(const ExchangeApi& api, nb::handle object, Tensor& tensor) {
  nb::dlpack::dltensor view;
  if (api.view(object.ptr(), &view) != 0) {
    const nb::python_error error;
    const std::string reason = nb::str(error.value()).c_str();
    refuse(tensor.name, "must be a dense tensor on a CUDA device: {}", reason.substr(0, reason.find('\n')));
  }
  set_dimensions(tensor, static_cast<std::size_t>(view.ndim));
  tensor.data = static_cast<char*>(view.data) + view.byte_offset;
  tensor.dtype = view.dtype;
  std::copy_n(view.shape, tensor.dimensions, tensor.shape.begin());
  std::copy_n(view.strides, tensor.dimensions, tensor.strides.begin());
  return view.device.device_type == kCuda ? view.device.device_id : -1;
}

int read_older_torch(nb::handle object, Tensor& tensor) {
  const nb::object facts = older_torch.is_valid() ? older_torch.attr("describe")(object) : nb::none();
  if (facts.is_none()) refuse(tensor.name, "must be a tensor, not {}", type_name_of(object));
  const auto tuple = nb::borrow<nb::tuple>(facts);
  const auto number = [&](std::size_t index) { return nb::cast<std::int64_t>(tuple[index]); };
  constexpr std::size_t kFirstSize = 4;
  set_dimensions(tensor, (tuple.size() - kFirstSize) / 2);
  tensor.data = PyLong_AsVoidPtr(tuple[1].ptr());
  tensor.dtype = dtype_of(static_cast<std::uint8_t>(number(2)), static_cast<std::uint8_t>(number(3)));
  for (std::size_t i = 0; i < tensor.dimensions; ++i) {
    tensor.shape[i] = number(kFirstSize + i);
    tensor.strides[i] = number(kFirstSize + tensor.dimensions + i);
  }
  return static_cast<int>(number(0));
}

}  // namespace

std::string name_of(Dtype dtype) {
  constexpr std::array kWithBits = {"int", "uint", "float", "", "bfloat", "complex"};
  constexpr std::array kOthers = {"bool",           "float8_e3m4",     "float8_e4m3",   "float8_e4m3b11fnuz",
                                  "float8_e4m3fn",  "float8_e4m3fnuz", "float8_e5m2",   "float8_e5m2fnuz",
                                  "float8_e8m0fnu", "float6_e2m3fn",   "float6_e3m2fn", "float4_e2m1fn"};
  if (dtype.code >= kWithBits.size() + kOthers.size() || dtype.code == 3) return "an unknown type";
  const std::string name = dtype.code < kWithBits.size()
                               ? fmt::format("{}{}", kWithBits[dtype.code], dtype.bits)
                               : kOthers[dtype.code - kWithBits.size()];
  return dtype.lanes == 1 ? name : fmt::format("{}_x{}", name, dtype.lanes);
}

bool Tensor::empty() const { return std::count(shape.begin(), shape.begin() + dimensions, 0) != 0; }

bool Tensor::steps(std::size_t dimension) const { return shape[dimension] > 1 && !empty(); }

bool Tensor::has_strides(std::span<const std::int64_t> wanted) const {
  for (std::size_t i = 0; i < dimensions; ++i) {
    if (strides[i] != wanted[i] && steps(i)) return false;
  }
  return true;
}

void Tensor::require(Dtype wanted, std::size_t wanted_dimensions) const {
  if (dtype != wanted) refuse(name, "must be {}, not {}", name_of(wanted), name_of(dtype));
  if (dimensions != wanted_dimensions) {
    refuse(name, "must have {} dimension{}, but its shape is {}", wanted_dimensions,
           wanted_dimensions == 1 ? "" : "s", describe(shape));
  }
}

void Tensor::require_shape(std::initializer_list<std::int64_t> wanted, std::string_view meaning) const {
  if (std::equal(wanted.begin(), wanted.end(), shape.begin())) return;
  Sizes sizes{};
  std::copy(wanted.begin(), wanted.end(), sizes.begin());
  refuse(name, "must have the shape {} = {}, not {}", meaning, describe(sizes), describe(shape));
}

void Tensor::require_contiguous() const {
  Sizes dense{};
  std::int64_t step = 1;
  for (std::size_t i = dimensions; i-- > 0; step *= shape[i]) dense[i] = step;
  if (!has_strides(dense)) {
    refuse(name, "must be contiguous, but its shape is {} and its strides are {}", describe(shape),
           describe(strides));
  }
}

void Tensor::require_rows() const {
  if (strides[dimensions - 1] != 1 && steps(dimensions - 1)) {
    refuse(name, "must have a stride of 1 in its last dimension, but its strides are {}", describe(strides));
  }
  for (std::size_t i = 0; i < dimensions; ++i) {
    // The runtime would take 0 for the dense stride.
    if (strides[i] == 0 && steps(i))
      refuse(name, "must not be broadcast, but its strides are {}", describe(strides));
  }
}

void Tensor::require_like(const Tensor& prepared) const {
  require(prepared.dtype, prepared.dimensions);
  if (shape != prepared.shape) {
    refuse(name, "must have the prepared shape {}, not {}", describe(prepared.shape), describe(shape));
  }
  if (strides != prepared.strides) {
    refuse(name, "must have the prepared strides {}, not {}", describe(prepared.strides), describe(strides));
  }
}

std::string Tensor::describe(const Sizes& sizes) const {
  return "[" +
         join(names_of(std::span(sizes).first(dimensions),
                       [](std::int64_t size) { return std::to_string(size); })) +
         "]";
}

InputType wide_type_of(const Tensor& tensor) {
  if (tensor.dtype == kBFloat16) return InputType::bf16;
  if (tensor.dtype == kFloat16) return InputType::fp16;
  if (tensor.dtype == kFloat32) return InputType::fp32;
  refuse(tensor.name, "must be bfloat16, float16 or float32, not {}", name_of(tensor.dtype));
}

Tensor Operands::read(std::string_view name, nb::handle object) {
  Tensor tensor{.name = name, .dtype = {}};
  const ExchangeApi* api = api_of(object.type());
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
    refuse(name, "must be on cuda:{}, as {} is, not on cuda:{}", device_, device_owner_, device);
  if (is_lazily_negated(object)) refuse(name, "has PyTorch's lazy negation set; call resolve_neg() on it");
  // To a prepared call, null would mean the pointer that it had before.
  if (tensor.data == nullptr && !tensor.empty()) refuse(name, "has no storage");
  if (!std::exchange(any_, true)) api_ = api;
  for (std::size_t i = 0; i < tensor.dimensions; ++i) {
    if (!tensor.steps(i)) tensor.strides[i] = 0;
  }
  return tensor;
}

void Operands::place(Launch& launch) const {
  void* stream = nullptr;
  if (api_ == nullptr) {
    stream = PyLong_AsVoidPtr(older_torch.attr("current_stream")(device_).ptr());
  } else if (api_->current_stream(kCuda, device_, &stream) != 0) {
    throw nb::python_error();
  }
  launch.device = device_;
  launch.stream = static_cast<CUstream_st*>(stream);
}

void bind_tensors(nb::module_& module) {
  module.def("serve_older_torch", [](nb::handle reader) { older_torch = reader.inc_ref(); });
}

}  // namespace ingot::python
