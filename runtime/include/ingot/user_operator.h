// Calling an operator from RuntimeOptions::operator_dirs. See docs/operators.md.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <variant>

#include "ingot/prepared.h"
#include "ingot/runtime.h"

namespace ingot {

// One of the manifest's arguments or features: a device pointer, a number, or the name of a choice.
struct Argument {
  Argument() = default;
  Argument(std::string_view of_name, const void* pointer) : name(of_name), value(pointer) {}
  Argument(std::string_view of_name, std::nullptr_t) : name(of_name) {}
  template <std::integral Integer>
  Argument(std::string_view of_name, Integer number)
      : name(of_name), value(static_cast<std::int64_t>(number)) {}
  template <std::floating_point Real>
  Argument(std::string_view of_name, Real number) : name(of_name), value(static_cast<double>(number)) {}
  // A literal is a choice, but a `char*` is a device pointer: wrap other text in a string_view.
  Argument(std::string_view of_name, std::string_view choice) : name(of_name), value(choice) {}
  template <std::size_t kSize>
  Argument(std::string_view of_name, const char (&choice)[kSize])
      : name(of_name), value(std::string_view(choice)) {}

  std::string_view name{};
  std::variant<const void*, std::int64_t, double, std::string_view> value{};
};

// In any order. Each function also takes them in braces, such as {{"x", x}, {"rows", 128}}.
using ArgumentList = std::span<const Argument>;

// Enqueues one kernel, or none if its grid is empty. Throws Error before launching anything.
INGOT_API void call_operator(Runtime& runtime, std::string_view op, ArgumentList arguments,
                             const Launch& launch = {});

inline void call_operator(Runtime& runtime, std::string_view op, std::initializer_list<Argument> arguments,
                          const Launch& launch = {}) {
  call_operator(runtime, op, ArgumentList(arguments), launch);
}

// A launch may replace tensors and scalars, but not features.
class PreparedOperator : public Prepared<ArgumentList> {
 public:
  using Prepared::launch;
  using Prepared::Prepared;
  void launch(CUstream_st* stream, std::initializer_list<Argument> arguments) const {
    launch(stream, ArgumentList(arguments));
  }
};

// Checks and routes the call, and loads its program. Tensors may be left out until a launch.
[[nodiscard]] INGOT_API PreparedOperator prepare_operator(Runtime& runtime, std::string_view op,
                                                          ArgumentList arguments, const Launch& launch = {});

[[nodiscard]] inline PreparedOperator prepare_operator(Runtime& runtime, std::string_view op,
                                                       std::initializer_list<Argument> arguments,
                                                       const Launch& launch = {}) {
  return prepare_operator(runtime, op, ArgumentList(arguments), launch);
}

}  // namespace ingot
