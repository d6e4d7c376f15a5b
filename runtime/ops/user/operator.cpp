#include "runtime/ops/user/operator.h"

#include <algorithm>
#include <bitset>
#include <cfloat>
#include <cstring>

#include "kernels/common/types.h"

namespace ingot::ops::user {
namespace {

using Kind = Parameter::Kind;
using Given = std::bitset<kMaxParameters>;

template <class T>
void store(const Parameter& parameter, T value, Binding& binding) {
  std::memcpy(&binding.params[parameter.offset], &value, sizeof(value));
}

template <class T>
T value_as(const Argument& argument, std::string_view wanted) {
  if (const T* value = std::get_if<T>(&argument.value)) return *value;
  constexpr std::array kKinds = {"a pointer", "a whole number", "a real number", "text"};
  refuse(argument.name, "must be {}, not {}", wanted, kKinds[argument.value.index()]);
}

double real_of(const Argument& argument) {
  const auto* whole = std::get_if<std::int64_t>(&argument.value);
  return whole != nullptr ? static_cast<double>(*whole) : value_as<double>(argument, "a number");
}

void store_integer(const Parameter& parameter, std::int64_t value, Binding& binding) {
  if (parameter.type->bytes == sizeof(value)) return store(parameter, value, binding);
  if (value < INT32_MIN || value > INT32_MAX) refuse(parameter.name, "must fit int32, but it is {}", value);
  store(parameter, static_cast<std::int32_t>(value), binding);
}

void store_number(const Parameter& parameter, double value, Binding& binding) {
  if (parameter.type->is_integer())
    return store_integer(parameter, static_cast<std::int64_t>(value), binding);
  if (parameter.type->bytes == sizeof(value)) return store(parameter, value, binding);
  if (std::isfinite(value) && std::abs(value) > FLT_MAX) {
    refuse(parameter.name, "must fit float32, but it is {}", value);
  }
  store(parameter, static_cast<float>(value), binding);
}

// A null pointer leaves what is there.
void store_argument(const Parameter& parameter, const Argument& argument, Binding& binding) {
  if (parameter.kind == Kind::tensor) {
    if (const void* pointer = value_as<const void*>(argument, "a pointer"))
      store(parameter, pointer, binding);
  } else if (parameter.type->is_integer()) {
    store_integer(parameter, value_as<std::int64_t>(argument, "a whole number"), binding);
  } else {
    store_number(parameter, real_of(argument), binding);
  }
}

double feature_value(const Feature& feature, const Argument& argument) {
  if (feature.type == Feature::Type::choice) {
    return feature.parse(value_as<std::string_view>(argument, "the name of a choice"));
  }
  if (feature.type == Feature::Type::integer) {
    return static_cast<double>(value_as<std::int64_t>(argument, "a whole number"));
  }
  const double value = real_of(argument);
  if (std::isnan(value)) refuse(argument.name, "must not be NaN");
  return value;
}

const Parameter& claim(const Signature& signature, const Argument& argument, Given& given) {
  const Parameter& parameter = signature.named(argument.name);
  const auto index = static_cast<std::size_t>(&parameter - signature.parameters.data());
  if (given[index]) refuse(argument.name, "is given twice");
  given.set(index);
  return parameter;
}

// As much of it as the manifest tells.
Footprint footprint_of(const Parameter& tensor, const FeatureValues& values) {
  Footprint footprint{std::max<std::int64_t>(static_cast<std::int64_t>(tensor.type->bytes), 1)};
  if (!tensor.shape) return footprint;
  for (const Extent& extent : *tensor.shape)
    footprint = footprint.times(static_cast<std::int64_t>(extent.in(values)), footprint.extent);
  return footprint;
}

// Has no blocks if a feature that it covers is 0.
Grid grid_over(const Kernel& kernel, const Features& features, const FeatureValues& values) {
  std::array<unsigned, 3> blocks = {1, 1, 1};
  const std::vector<GridAxis>& axes = kernel.program().grid;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t multiple = i == 0 ? kernel.build().cluster : 1;
    const std::int64_t most = i == 0 ? INT32_MAX : UINT16_MAX;
    const auto size = static_cast<std::int64_t>(values[axes[i].feature]);
    const std::int64_t count = kernels::ceil_div(size, axes[i].per_block * multiple) * multiple;
    if (count > most) {
      refuse(features[axes[i].feature].name, "needs {} blocks of {}, but that axis of a grid holds {}", count,
             kernel.program().name(), most);
    }
    blocks[i] = static_cast<unsigned>(count);
  }
  return {blocks[0], blocks[1], blocks[2]};
}

}  // namespace

const Operator& operator_named(const Registry& registry, std::string_view name) {
  const Operator& op = registry.named(name);
  if (!op.manifest.signature) refuse("op", "names {}, which is built in and has a function of its own", name);
  return op;
}

Call::Call(Engine& engine, std::string_view op_name, ArgumentList arguments, const Launch& launch,
           Nulls nulls) {
  const Operator& op = operator_named(engine.registry(), op_name);
  const Features& features = op.manifest.features;
  signature_ = &*op.manifest.signature;
  Given given;
  for (const Argument& argument : arguments) {
    const Parameter& parameter = claim(*signature_, argument, given);
    if (parameter.kind == Kind::feature) {
      values_[parameter.feature] = feature_value(features[parameter.feature], argument);
    } else {
      store_argument(parameter, argument, binding_);
    }
  }
  op.check_and_complete(values_);
  for (std::size_t i = 0; i < signature_->parameters.size(); ++i) {
    const Parameter& parameter = signature_->parameters[i];
    if (parameter.kind == Kind::feature) store_number(parameter, values_[parameter.feature], binding_);
    if (parameter.kind != Kind::scalar || given[i]) continue;
    if (!parameter.default_value) refuse(parameter.name, "is missing");
    store_number(parameter, *parameter.default_value, binding_);
  }
  check_tensors(binding_, nulls);
  check_launch(launch);
  if (launch.pdl && !signature_->joins_stream_order) {
    refuse("pdl",
           "cannot be used: the manifest of {} does not say that its kernels wait for their predecessor",
           op_name);
  }
  select(engine, op, values_, values_, launch);
  if (kernel->program().grid.empty()) {
    grid = {device->persistent_blocks(kernel->build(), kernel->resident_clusters(), launch)};
    return;
  }
  if (launch.max_sms != 0)
    refuse("max_sms", "cannot bound {}, which has a grid of its own", kernel->program().name());
  grid = grid_over(*kernel, features, values_);
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) kernel = nullptr;
}

void Call::rebind(ArgumentList arguments, Binding& binding) const {
  Given given;
  for (const Argument& argument : arguments) {
    const Parameter& parameter = claim(*signature_, argument, given);
    if (parameter.kind == Kind::feature) refuse(argument.name, "is a feature, and so fixed by preparing");
    store_argument(parameter, argument, binding);
  }
  check_tensors(binding, Nulls::refused);
}

void Call::check_tensors(const Binding& binding, Nulls nulls) const {
  std::array<Region, kMaxParameters> regions;
  std::size_t count = 0;
  for (const Parameter& parameter : signature_->parameters) {
    if (parameter.kind != Kind::tensor) continue;
    const void* pointer = nullptr;
    std::memcpy(&pointer, &binding.params[parameter.offset], sizeof(pointer));
    const Footprint footprint = footprint_of(parameter, values_);
    check_pointer(parameter.name, pointer, parameter.alignment,
                  parameter.optional || footprint.extent == 0 ? Nulls::allowed : nulls);
    // Whether a kernel can work in place is for its author to know.
    regions[count++] = {parameter.name, pointer, footprint, parameter.written, {kAnyOperand}};
  }
  check_overlaps(std::span(regions).first(count));
}

}  // namespace ingot::ops::user
