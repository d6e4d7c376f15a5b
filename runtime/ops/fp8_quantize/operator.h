// The host side of fp8_quantize: a call for each of its jobs.
#pragma once

#include "runtime/ops/fp8_quantize/arguments.h"

namespace ingot::ops::fp8_quantize {

extern const OperatorDefinition kDefinition;

template <class Params>
class CallWith : public RoutedCall {
 public:
  struct Binding {
    Params params{};
  };

  [[nodiscard]] Binding bound() const { return {params_}; }

 protected:
  Params params_{};
};

class TokenCall : public CallWith<TokenParams> {
 public:
  using Pointers = QuantizeFp8Pointers;

  TokenCall(Engine& engine, const QuantizeFp8Args& args, const Launch& launch, Nulls nulls = Nulls::refused);

  void rebind(const Pointers& pointers, Binding& binding) const {
    bind_pointers(pointers, x_, binding.params, Nulls::refused);
  }

 private:
  Footprint x_;
};

class BlockCall : public CallWith<BlockParams> {
 public:
  BlockCall(Engine& engine, const QuantizeFp8BlocksArgs& args, const Launch& launch);
};

class PackCall : public CallWith<PackParams> {
 public:
  PackCall(Engine& engine, const PackUe8m0Args& args, const Launch& launch);
};

}  // namespace ingot::ops::fp8_quantize
