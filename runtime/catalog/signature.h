// The arguments of a user's operator, as its manifest declares them. Host and device both derive the
// kernel's parameter struct from this, so they cannot disagree.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/catalog/feature.h"

namespace ingot {

struct ElementType {
  std::string_view name;  // as PyTorch spells it
  std::string_view in_kernel;
  std::size_t bytes;

  [[nodiscard]] bool is_integer() const { return name.starts_with("int"); }
};

// One dimension of a tensor: a feature's value, or a constant.
struct Extent {
  std::optional<std::size_t> feature{};
  std::int64_t constant = 0;

  [[nodiscard]] double in(const FeatureValues& values) const {
    return feature ? values[*feature] : static_cast<double>(constant);
  }
};

// A member of the parameter struct.
struct Parameter {
  enum class Kind { tensor, scalar, feature };

  std::string name;
  Kind kind = Kind::tensor;
  const ElementType* type = nullptr;
  std::size_t offset = 0;

  std::optional<std::vector<Extent>> shape{};  // of a tensor, if it is declared
  std::size_t alignment = 1;                   // of a tensor, in bytes
  bool written = false;
  bool optional = false;                  // a tensor that may be null
  std::optional<double> default_value{};  // of a scalar
  std::size_t feature = 0;
};

inline constexpr std::size_t kMaxParameters = 64;
inline constexpr std::size_t kMaxParameterBytes = kMaxParameters * 8;

struct Signature {
  // The manifest's "arguments", then the features of the call. Throws FileError.
  Signature(const Json& manifest, const Features& features);

  // Null if there is none.
  [[nodiscard]] const Parameter* find(std::string_view name) const;
  // Throws Error(invalid_argument) if there is none.
  [[nodiscard]] const Parameter& named(std::string_view name) const;
  // `struct Arguments {...};`
  [[nodiscard]] std::string declaration() const;

  std::vector<Parameter> parameters;
  bool joins_stream_order = false;  // so that it may be launched early
};

// The index of the integer feature that the string names. Throws FileError.
std::size_t read_size_feature(const Json& name, const Features& features);

// Throws FileError unless the name can be part of a C identifier.
const std::string& checked_identifier(const std::string& name, const Json& where);

}  // namespace ingot
