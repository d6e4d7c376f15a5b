// Users' operators on tensors, whose shapes give the features.
#include <nanobind/stl/string.h>

#include "runtime/ops/user/operator.h"
#include "runtime/python/native/gil.h"
#include "runtime/python/native/tensor.h"
#include "runtime/python/native/values.h"

namespace ingot::python {
namespace {

using Kind = Parameter::Kind;

Tensor read_tensor(Placement& placement, std::string_view name, nb::handle object) {
  Tensor tensor{.name = name};
  placement.read(object, tensor);
  return tensor;
}

// Turns keywords into arguments. `sizes` holds the features that are known, and learns the rest.
class Keywords {
 public:
  Keywords(const Manifest& manifest, const nb::dict& keywords, FeatureValues& sizes, Placement& placement,
           std::span<const Tensor> prepared = {})
      : manifest_(manifest), sizes_(sizes), prepared_(prepared) {
    // Features first, so that a tensor is judged by what the caller said.
    for (const bool tensors : {false, true}) {
      for (const auto [key, value] : keywords) {
        const Parameter& parameter = manifest.signature->named(view_of("keyword", key));
        if (value.is_none() || (parameter.kind == Kind::tensor) != tensors) continue;
        add(tensors ? tensor_argument(parameter, read_tensor(placement, parameter.name, value))
                    : plain_argument(parameter, value));
      }
    }
    if (placement.empty()) refuse("op", "needs at least one tensor, to give the device and the stream");
  }

  [[nodiscard]] ArgumentList list() const { return ArgumentList(arguments_.data(), count_); }

 private:
  // Each parameter comes at most once, so there is room.
  void add(const Argument& argument) { arguments_[count_++] = argument; }

  Argument plain_argument(const Parameter& parameter, nb::handle value) {
    const bool is_feature = parameter.kind == Kind::feature;
    if (is_feature && manifest_.features[parameter.feature].type == Feature::Type::choice) {
      return {parameter.name, view_of(parameter.name, value)};
    }
    if (!parameter.type->is_integer()) return {parameter.name, real_of(parameter.name, value)};
    const std::int64_t number = integer_of(parameter.name, value);
    if (is_feature && std::isnan(sizes_[parameter.feature]))
      sizes_[parameter.feature] = static_cast<double>(number);
    return {parameter.name, number};
  }

  Argument tensor_argument(const Parameter& parameter, const Tensor& tensor) {
    if (parameter.type->name != "any" && name_of(tensor.dtype) != parameter.type->name) {
      refuse(tensor.name, "must be {}, not {}", parameter.type->name, name_of(tensor.dtype));
    }
    if (parameter.shape) match_shape(*parameter.shape, tensor);
    tensor.require_contiguous();
    for (const Tensor& earlier : prepared_) {
      if (earlier.name == tensor.name) tensor.require_like(earlier);
    }
    return {parameter.name, tensor.data};
  }

  void match_shape(const std::vector<Extent>& shape, const Tensor& tensor) {
    bool matches = shape.size() == tensor.dimensions;
    for (std::size_t i = 0; matches && i < shape.size(); ++i) {
      if (shape[i].feature && std::isnan(shape[i].in(sizes_)))
        learn(*shape[i].feature, tensor, tensor.shape[i]);
      matches = shape[i].in(sizes_) == static_cast<double>(tensor.shape[i]);
    }
    if (matches) return;
    const Strings wanted = names_of(shape, [&](const Extent& extent) {
      std::string size = std::isnan(extent.in(sizes_)) ? "" : format_number(extent.in(sizes_));
      if (!extent.feature) return size;
      return manifest_.features[*extent.feature].name + (size.empty() ? "" : "=" + size);
    });
    refuse(tensor.name, "must have the shape [{}], not {}", join(wanted), describe(tensor.sizes()));
  }

  void learn(std::size_t index, const Tensor& tensor, std::int64_t size) {
    const Feature& feature = manifest_.features[index];
    sizes_[index] = static_cast<double>(size);
    try {
      feature.check(sizes_[index]);
    } catch (const Error& error) {
      refuse(tensor.name, "does not suit: its {}", error.what());
    }
    add({feature.name, size});
  }

  const Manifest& manifest_;
  FeatureValues& sizes_;
  std::span<const Tensor> prepared_;
  std::array<Argument, kMaxParameters> arguments_;
  std::size_t count_ = 0;
};

struct PreparedUserCall {
  void launch(const nb::dict& keywords) const {
    Placement placement(device, "the prepared call");
    FeatureValues known = sizes;
    const Keywords arguments(*manifest, keywords, known, placement, tensors);
    Launch where;
    placement.place(where);
    const GilRelease release;
    call.launch(where.stream, arguments.list());
  }

  PreparedOperator call;
  const Manifest* manifest;
  FeatureValues sizes;
  std::vector<Tensor> tensors;
  int device;
};

struct UserOperator {
  void call(const nb::dict& keywords, nb::handle pdl, nb::handle max_sms, nb::handle program) const {
    Placement placement;
    FeatureValues sizes = unknown_features();
    const Keywords arguments(op->manifest, keywords, sizes, placement);
    Launch launch = launch_options(pdl, max_sms, program);
    placement.place(launch);
    const GilRelease release;
    call_operator(*runtime, op->manifest.op, arguments.list(), launch);
  }

  [[nodiscard]] PreparedUserCall prepare(const nb::dict& keywords, nb::handle pdl, nb::handle max_sms,
                                         nb::handle program) const {
    Placement placement;
    FeatureValues sizes = unknown_features();
    const Keywords arguments(op->manifest, keywords, sizes, placement);
    Launch launch = launch_options(pdl, max_sms, program);
    placement.place(launch);
    std::vector<Tensor> tensors;
    for (const auto [key, value] : keywords) {
      const Parameter& parameter = op->manifest.signature->named(view_of("keyword", key));
      if (parameter.kind == Kind::tensor && !value.is_none())
        tensors.push_back(read_tensor(placement, parameter.name, value));
    }
    const GilRelease release;
    const PreparedOperator prepared = prepare_operator(*runtime, op->manifest.op, arguments.list(), launch);
    // Choices and reals are no sizes, and were checked just now.
    for (const Parameter& parameter : op->manifest.signature->parameters) {
      if (parameter.kind == Kind::feature && std::isnan(sizes[parameter.feature])) {
        sizes[parameter.feature] = op->manifest.features[parameter.feature].default_value.value_or(kUnknown);
      }
    }
    return {prepared, &op->manifest, sizes, tensors, launch.device};
  }

  // By name: "read" or "written" for a tensor, or else "int", "float" or "str".
  [[nodiscard]] nb::dict parameters() const {
    nb::dict kinds;
    for (const Parameter& parameter : op->manifest.signature->parameters) {
      const bool choice = parameter.kind == Kind::feature &&
                          op->manifest.features[parameter.feature].type == Feature::Type::choice;
      const char* number = parameter.type->is_integer() ? "int" : "float";
      const char* tensor = parameter.written ? "written" : "read";
      kinds[parameter.name.c_str()] = parameter.kind == Kind::tensor ? tensor : choice ? "str" : number;
    }
    return kinds;
  }

  Runtime* runtime;
  const Operator* op;
};

}  // namespace

void bind_user_operators(nb::module_& module, nb::class_<Runtime>& runtime) {
  nb::class_<PreparedUserCall>(module, "PreparedUserCall")
      .def_prop_ro("program", [](const PreparedUserCall& self) { return python_text(self.call.program()); })
      .def("launch", &PreparedUserCall::launch);
  nb::class_<UserOperator> type(module, "UserOperator");
  type.def("parameters", &UserOperator::parameters);
  define_taking_none<4>(type, "call", &UserOperator::call);
  define_taking_none<4>(type, "prepare", &UserOperator::prepare);
  runtime.def(
      "user_operator",
      [](Runtime& self, const std::string& name) {
        return UserOperator{&self, &ops::user::operator_named(engine_of(self).registry(), name)};
      },
      nb::keep_alive<0, 1>());
}

}  // namespace ingot::python
