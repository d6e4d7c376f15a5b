// The host side of every user's operator, driven by the signature in its manifest.
#pragma once

#include <array>

#include "ingot/user_operator.h"
#include "runtime/engine/call_plan.h"

namespace ingot::ops::user {

// Throws Error(invalid_argument) for an unknown or a built-in operator.
const Operator& operator_named(const Registry& registry, std::string_view name);

struct Binding {
  alignas(8) std::array<std::byte, kMaxParameterBytes> params{};
};

class Call : public RoutedCall {
 public:
  using Pointers = ArgumentList;

  Call(Engine& engine, std::string_view op_name, ArgumentList arguments, const Launch& launch,
       Nulls nulls = Nulls::refused);

  [[nodiscard]] Binding bound() const { return binding_; }
  void rebind(ArgumentList arguments, Binding& binding) const;

 private:
  void check_tensors(const Binding& binding, Nulls nulls) const;

  const Signature* signature_;
  FeatureValues values_ = unknown_features();
  Binding binding_;
};

}  // namespace ingot::ops::user
