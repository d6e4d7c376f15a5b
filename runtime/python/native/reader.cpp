#include "runtime/python/native/reader.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

namespace ingot::python {
namespace {

using ops::Number;
using ops::Operand;

// Gives that many bytes on a tensor's device. Never released.
nb::handle allocate_workspace;

// The dtypes that a tensor of such numbers may have.
constexpr std::array<std::optional<Dtype>, 3> dtypes_of(Number type) {
  switch (type) {
    case Number::bf16: return {kBFloat16};
    case Number::fp16: return {kFloat16};
    case Number::fp32: return {kFloat32};
    case Number::e4m3: return {kE4M3};
    case Number::e2m1x2: return {kBytes, kInt8, kE2M1Pairs};
    case Number::e4m3_scale: return {kBytes, kE4M3};
    case Number::ue8m0_scale: return {kBytes, kE8M0};
    case Number::int32:
    case Number::uint32: return {kInt32};
    case Number::int64: return {kInt64};
    case Number::uint64: return {kInt64, kUInt64};
    case Number::boolean: return {kBool};
    case Number::bytes: break;
  }
  return {kBytes};
}

// One of a tensor's last three dimensions, any of which it may lack.
struct Axis {
  Axis(const Tensor& tensor, std::size_t from_last) {
    if (from_last > tensor.dimensions) return;
    size = tensor.shape[tensor.dimensions - from_last];
    stride = tensor.strides[tensor.dimensions - from_last];
    steps = tensor.steps(tensor.dimensions - from_last);
  }

  [[nodiscard]] bool has_stride(std::int64_t wanted) const { return !steps || stride == wanted; }
  // Whether its elements are contiguous, and `outer` keeps their runs apart.
  [[nodiscard]] bool runs_within(const Axis& outer) const {
    return has_stride(1) && (!outer.steps || outer.stride >= size);
  }

  std::int64_t size = 1;
  std::int64_t stride = 0;
  bool steps = false;
};

void check_shape(const Tensor& tensor, const Operand& operand) {
  const auto wanted = std::span(operand.shape).last(tensor.dimensions);
  const bool lacks_groups = tensor.dimensions < 3 && operand.shape[2 - tensor.dimensions] != 1;
  if (!lacks_groups && std::equal(wanted.begin(), wanted.end(), tensor.shape.begin())) return;
  refuse(tensor.name, "must have the shape {} = {}, not {}", operand.meaning,
         describe(std::span(operand.shape).last(static_cast<std::size_t>(operand.rank))),
         describe(tensor.sizes()));
}

void set(const ops::Stride& field, const Operand& operand, std::int64_t stride) {
  if (field.value != nullptr) *field.value = field.in_bytes ? stride * ops::bytes_of(operand.type) : stride;
}

// Several arrays may share the field, so `decided` is the last tensor that could have only one layout.
void take_dense_layout(const Tensor& tensor, const Operand& operand, const Tensor*& decided) {
  const Axis groups(tensor, 3), rows(tensor, 2), columns(tensor, 1);
  const bool k_major = columns.has_stride(1) && rows.has_stride(columns.size);
  const bool mn_major = rows.has_stride(1) && columns.has_stride(rows.size);
  if ((!k_major && !mn_major) || !groups.has_stride(rows.size * columns.size))
    tensor.refuse_strides("must be contiguous, as it is or with its last two dimensions swapped");
  if (k_major && mn_major) return;
  const ScaleLayout layout = k_major ? ScaleLayout::k_major : ScaleLayout::mn_major;
  if (decided != nullptr && layout != *operand.layout)
    refuse(tensor.name, "must be transposed if, and only if, '{}' is", decided->name);
  *operand.layout = layout;
  decided = &tensor;
}

void take_strides(const Tensor& tensor, const Operand& operand) {
  const Axis groups(tensor, 3), rows(tensor, 2), columns(tensor, 1);
  std::int64_t row_stride = rows.stride;
  if (operand.layout != nullptr) {
    // The GEMM fetches MN-major scales the faster, so that wins where both fit.
    const bool mn_major = rows.runs_within(columns);
    if (!mn_major && !columns.runs_within(rows)) tensor.refuse_strides("must be row-major or column-major");
    *operand.layout = mn_major ? ScaleLayout::mn_major : ScaleLayout::k_major;
    if (mn_major) row_stride = columns.stride;
  } else if (operand.column_stride.value == nullptr && !columns.has_stride(1)) {
    tensor.refuse_strides("must have a stride of 1 in its last dimension");
  }
  // The runtime would take 0 for the dense stride.
  for (const Axis& axis : {groups, rows, columns}) {
    if (axis.steps && axis.stride == 0) tensor.refuse_strides("must not be broadcast");
  }
  if (operand.group_stride.value == nullptr && groups.steps) {
    if (!rows.steps) row_stride = groups.stride;
    if (!groups.has_stride(rows.size * row_stride))
      tensor.refuse_strides("must have no gap between its groups, and so evenly spaced rows");
  }
  set(operand.group_stride, operand, groups.stride);
  set(operand.row_stride, operand, row_stride);
  set(operand.column_stride, operand, columns.stride);
}

}  // namespace

std::string either(Strings names) {
  std::string last = std::move(names.back());
  names.pop_back();
  return names.empty() ? last : join(names) + " or " + last;
}

bool holds(const Tensor& tensor, Number type) {
  return std::ranges::any_of(dtypes_of(type),
                             [&](const auto& dtype) { return dtype && tensor.dtype == *dtype; });
}

Reader::Reader(nb::handle arguments, nb::handle replacements, std::size_t count,
               std::span<const TensorParameter> parameters, std::span<Tensor> tensors,
               const Placement& placement)
    : arguments_(arguments),
      replacements_(replacements),
      count_(count),
      parameters_(parameters),
      tensors_(tensors),
      placement_(placement) {
  for (const nb::handle tuple : {arguments, replacements}) {
    if (tuple.is_valid() && PyTuple_Size(tuple.ptr()) != static_cast<Py_ssize_t>(count))
      throw nb::type_error("these are the arguments of another call");
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const nb::handle object = at(i);
    tensors_[i].name = parameters[i].name;
    if (object.is_none() ? parameters[i].required : !parameters[i].may_be_number || is_tensor(object))
      placement_.read(object, tensors_[i]);
  }
}

void Reader::option(std::size_t index, std::string_view name, bool& value) const {
  value = integer_of(name, at(index)) != 0;
}

void Reader::option(std::size_t index, std::string_view name, std::int32_t& value) const {
  value = saturated_integer_of(name, at(index));
}

void Reader::option(std::size_t index, std::string_view name, std::int64_t& value) const {
  value = integer_of(name, at(index));
}

void Reader::option(std::size_t index, std::string_view name, std::uint64_t& value) const {
  if (!at(index).is_none()) value = word_of(name, at(index));
}

void Reader::option(std::size_t index, std::string_view name, std::optional<std::int64_t>& value) const {
  if (!at(index).is_none()) value = integer_of(name, at(index));
}

// Never rounds to 0, which as a temperature has a meaning of its own.
void Reader::option(std::size_t index, std::string_view name, float& value) const {
  constexpr double kLeast = std::numeric_limits<float>::denorm_min();
  const double given = real_of(name, at(index));
  value = static_cast<float>(given != 0 && std::abs(given) < kLeast ? std::copysign(kLeast, given) : given);
}

void Reader::refuse_type(const Tensor& tensor, std::span<const Number> types) {
  Strings names;
  for (const Number type : types) {
    for (const std::optional<Dtype>& dtype : dtypes_of(type)) {
      if (dtype && (names.empty() || names.back() != name_of(*dtype))) names.push_back(name_of(*dtype));
    }
  }
  tensor.refuse_dtype(either(names));
}

void Reader::check_types(std::span<const Operand> operands) const {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor& tensor = tensors_[i];
    const Operand& operand = operands[i];
    if (!tensor.given) {
      if (!operand.used || operand.optional || operand.name == "workspace") continue;
      if (operand.condition == nullptr) refuse(tensor.name, "must be a tensor, not None");
      refuse(tensor.name, "must be a tensor, not None, since {}", operand.condition);
    }
    if (!operand.used) refuse(tensor.name, "must be None unless {}", operand.condition);
    if (!holds(tensor, operand.type)) refuse_type(tensor, std::span(&operand.type, 1));
    const auto rank = static_cast<std::size_t>(operand.rank);
    if (!parameters_[i].may_lack_groups || tensor.dimensions + 1 != rank) tensor.require_dimensions(rank);
  }
}

void Reader::take_layouts(std::span<const Operand> operands) const {
  const Tensor* decided = nullptr;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor& tensor = tensors_[i];
    const Operand& operand = operands[i];
    if (!tensor.given) continue;
    check_shape(tensor, operand);
    if (operand.row_stride.value != nullptr) {
      take_strides(tensor, operand);
    } else if (operand.layout != nullptr) {
      take_dense_layout(tensor, operand, decided);
    } else {
      tensor.require_contiguous();
    }
  }
}

void Reader::replacement(std::size_t index, std::string_view name,
                         std::optional<std::uint64_t>& value) const {
  if (replaces(index)) value = word_of(name, at(index));
}

bool Reader::check_like(std::span<const Tensor> prepared) const {
  bool all_checked = true;
  for (std::size_t i = 0; i < prepared.size(); ++i) {
    const Tensor& tensor = tensors_[i];
    if (tensor.name == "workspace") continue;
    if (prepared[i].given) {
      if (!tensor.given) refuse(tensor.name, "must be a tensor, not None");
      tensor.require_like(prepared[i]);
    } else if (tensor.given) {
      all_checked = false;
    }
    if ((movable_ >> i & 1) == 0 && tensor.data != prepared[i].data)
      refuse(tensor.name, "has been given other storage since it was prepared");
  }
  return all_checked;
}

void* Reader::workspace(std::int64_t bytes, bool may_allocate) {
  Tensor& tensor = (*this)["workspace"];
  if (!tensor.given) {
    if (bytes == 0 || !may_allocate) return nullptr;
    allocated_ = allocate_workspace(at(0), bytes);
    placement_.read(allocated_, tensor);
  }
  tensor.require(kBytes, 1);
  tensor.require_contiguous();
  if (tensor.shape[0] < bytes)
    refuse("workspace", "must have at least {} bytes for this call, not {}", bytes, tensor.shape[0]);
  return tensor.data;
}

Launch Reader::launch() const {
  Launch launch = launch_options(at(count_ - 4), at(count_ - 2), at(count_ - 1));
  if (const nb::handle release = at(count_ - 3); !release.is_none())
    launch.release_early = launch.pdl && integer_of("release_early", release) != 0;
  place(launch);
  return launch;
}

void bind_workspaces(nb::module_& module) {
  module.def("allocate_workspaces_with",
             [](nb::handle allocate) { allocate_workspace = allocate.inc_ref(); });
}

}  // namespace ingot::python
