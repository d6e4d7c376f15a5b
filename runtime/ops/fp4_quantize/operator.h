// The host side of fp4_quantize: a call for each of its jobs.
#pragma once

#include "runtime/ops/fp4_quantize/arguments.h"
#include "runtime/ops/fp8_quantize/operator.h"

namespace ingot::ops::fp4_quantize {

using fp8_quantize::CallWith;

extern const OperatorDefinition kDefinition;

class QuantizeCall : public CallWith<RowParams> {
 public:
  using Pointers = QuantizeFp4Pointers;

  QuantizeCall(Engine& engine, const QuantizeFp4Args& args, const Launch& launch,
               Nulls nulls = Nulls::refused);

  static void rebind(const Pointers& pointers, Binding& binding) {
    bind_pointers(pointers, binding.params, Direction::quantize, Nulls::refused);
  }
};

class DequantizeCall : public CallWith<RowParams> {
 public:
  DequantizeCall(Engine& engine, const DequantizeFp4Args& args, const Launch& launch);
};

class ConvertCall : public CallWith<ConvertParams> {
 public:
  ConvertCall(Engine& engine, const ConvertFp4ScalesArgs& args, const Launch& launch);
};

}  // namespace ingot::ops::fp4_quantize
