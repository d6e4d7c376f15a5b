#include "runtime/catalog/signature.h"

#include <algorithm>
#include <bit>
#include <cfloat>

#include "runtime/base/error.h"
#include "runtime/base/spelling.h"

namespace ingot {
namespace {

// Kernels have no toolkit headers, so the narrow floats come as their bits.
constexpr auto kElementTypes = std::to_array<ElementType>({
    {"int32", "int", 4},
    {"int64", "long long", 8},
    {"float32", "float", 4},
    {"float64", "double", 8},
    {"bool", "bool", 1},
    {"int8", "signed char", 1},
    {"uint8", "unsigned char", 1},
    {"int16", "short", 2},
    {"float16", "unsigned short", 2},
    {"bfloat16", "unsigned short", 2},
    {"float8_e4m3fn", "unsigned char", 1},
    {"float8_e5m2", "unsigned char", 1},
    {"any", "void", 1},
});
constexpr std::size_t kScalarTypes = 4;  // the first ones

const ElementType* read_type(const Json& name, std::size_t among_first) {
  Strings known;
  for (std::size_t i = 0; i < among_first; ++i) {
    if (kElementTypes[i].name == name.string()) return &kElementTypes[i];
    known.emplace_back(kElementTypes[i].name);
  }
  name.reject(unknown_name(name.key() + " type", name.string(), known));
}

Parameter named_after(const Json& member, Parameter::Kind kind) {
  const std::string& name = checked_identifier(member.key(), member);
  if (name.front() <= '9') member.reject(fmt::format("'{}' must not start with a digit", name));
  // Shape files and calls from Python have keys of their own.
  for (const char* taken : {"op", "name", "pdl", "max_sms", "program"}) {
    if (name == taken) member.reject(fmt::format("'{}' is reserved", name));
  }
  return {name, kind};
}

bool read_flag(const Json& object, std::string_view key) {
  const Json* flag = object.find(key);
  return flag != nullptr && flag->boolean();
}

Parameter read_tensor(const Json& object, const Features& features) {
  object.allow_only({"tensor", "shape", "written", "optional", "alignment", "description"});
  Parameter tensor = named_after(object, Parameter::Kind::tensor);
  tensor.type = read_type(object.at("tensor"), kElementTypes.size());
  tensor.written = read_flag(object, "written");
  tensor.optional = read_flag(object, "optional");
  tensor.alignment = tensor.type->bytes;
  if (const Json* alignment = object.find("alignment")) {
    tensor.alignment =
        static_cast<std::size_t>(alignment->integer(static_cast<std::int64_t>(tensor.alignment), 4096));
    if (!std::has_single_bit(tensor.alignment)) alignment->reject("'alignment' must be a power of two");
  }
  if (const Json* shape = object.find("shape")) {
    tensor.shape.emplace();
    for (const Json& size : shape->array()) {
      tensor.shape->push_back(size.is_string() ? Extent{read_size_feature(size, features)}
                                               : Extent{std::nullopt, size.integer(1, INT32_MAX)});
    }
  }
  return tensor;
}

Parameter read_scalar(const Json& object) {
  object.allow_only({"scalar", "default", "description"});
  Parameter scalar = named_after(object, Parameter::Kind::scalar);
  scalar.type = read_type(object.at("scalar"), kScalarTypes);
  if (const Json* value = object.find("default")) {
    const std::int64_t largest = scalar.type->bytes == 4 ? INT32_MAX : std::int64_t{1} << 53;
    if (scalar.type->is_integer()) (void)value->integer(-largest - 1, largest);
    if (scalar.type->name == "float32" && std::abs(value->number()) > FLT_MAX) {
      value->reject("'default' is too large for float32");
    }
    scalar.default_value = value->number();
  }
  return scalar;
}

Parameter read_feature(const Json& declaration, const Feature& feature) {
  if (feature.source != Feature::Source::caller) {
    declaration.at("source").reject(
        "only a built-in operator can estimate or derive a feature; give it a default");
  }
  Parameter parameter = named_after(declaration, Parameter::Kind::feature);
  const std::string_view type = feature.type == Feature::Type::integer ? "int64"
                                : feature.type == Feature::Type::real  ? "float64"
                                                                       : "int32";
  parameter.type = &*std::find_if(kElementTypes.begin(), kElementTypes.end(),
                                  [&](const ElementType& each) { return each.name == type; });
  parameter.feature = feature.domain.feature;
  return parameter;
}

}  // namespace

const std::string& checked_identifier(const std::string& name, const Json& where) {
  const bool sound = !name.empty() && lower_case(name).find_first_not_of(
                                          "abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
  if (!sound) where.reject(fmt::format("'{}' must be made of letters, digits and underscores", name));
  return name;
}

std::size_t read_size_feature(const Json& name, const Features& features) {
  const Feature* feature = features.find(name.string());
  if (feature == nullptr || feature->domain.feature < Features::kFirstOfCall) {
    name.reject(unknown_name("feature", name.string(), features.names(Features::Scope::call)));
  }
  if (feature->type != Feature::Type::integer || feature->domain.min < 0) {
    name.reject(
        fmt::format("'{}' cannot be a size, unless it is an integer that is never negative", feature->name));
  }
  return feature->domain.feature;
}

Signature::Signature(const Json& manifest, const Features& features)
    : joins_stream_order(read_flag(manifest, "pdl")) {
  const Json& arguments = manifest.at("arguments");
  for (const Json& argument : arguments.members()) {
    if (features.find(argument.key()) != nullptr) {
      argument.reject(
          fmt::format("'{}' is a feature; the kernel gets those of the call anyway", argument.key()));
    }
    if (argument.find("tensor") == nullptr && argument.find("scalar") == nullptr) {
      const Strings kinds = {"tensor", "scalar"};
      for (const Json& member : argument.members()) {
        if (closest_name(member.key(), kinds) != nullptr)
          member.reject(unknown_name("key", member.key(), kinds));
      }
      argument.reject(fmt::format("'{}' must be a \"tensor\" or a \"scalar\"", argument.key()));
    }
    parameters.push_back(argument.find("scalar") != nullptr ? read_scalar(argument)
                                                            : read_tensor(argument, features));
  }
  for (const Json& declaration : manifest.at("features").members()) {
    parameters.push_back(read_feature(declaration, *features.find(declaration.key())));
  }
  if (parameters.size() > kMaxParameters) {
    arguments.reject(fmt::format("an operator has at most {} arguments and features", kMaxParameters));
  }
  std::size_t end = 0;
  for (Parameter& parameter : parameters) {
    const std::size_t bytes =
        parameter.kind == Parameter::Kind::tensor ? sizeof(void*) : parameter.type->bytes;
    parameter.offset = (end + bytes - 1) / bytes * bytes;
    end = parameter.offset + bytes;
  }
}

const Parameter* Signature::find(std::string_view name) const {
  for (const Parameter& parameter : parameters) {
    if (parameter.name == name) return &parameter;
  }
  return nullptr;
}

const Parameter& Signature::named(std::string_view name) const {
  if (const Parameter* parameter = find(name)) return *parameter;
  const Strings known = names_of(parameters, [](const Parameter& each) { return each.name; });
  throw Error(ErrorCode::invalid_argument, unknown_name("argument", name, known), std::string(name));
}

std::string Signature::declaration() const {
  std::string text = "struct Arguments {\n";
  for (const Parameter& parameter : parameters) {
    const bool tensor = parameter.kind == Parameter::Kind::tensor;
    text += fmt::format("  {}{}{} {};\n", tensor && !parameter.written ? "const " : "",
                        parameter.type->in_kernel, tensor ? "*" : "", parameter.name);
  }
  return text + "};\n";
}

}  // namespace ingot
