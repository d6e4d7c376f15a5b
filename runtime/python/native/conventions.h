// Where tensors in Python differ from the arrays that a call declares. Each function runs once the options
// have been read. It may view the tensors anew, and set fields that no size or type gives.
#pragma once

#include "ingot/ingot.h"
#include "runtime/python/native/reader.h"

namespace ingot::python {

void adapt(Reader& /*tensors*/, const auto& /*args*/) {}

void adapt(Reader& tensors, GroupedFp8GemmArgs& args);
void adapt(Reader& tensors, MoeLayerArgs& args);
void adapt(Reader& tensors, LinearArgs& args);
void adapt(Reader& tensors, MoeBlockArgs& args);
void adapt(Reader& tensors, MoeDispatchArgs& args);
void adapt(Reader& tensors, QuantizeFp8BlocksArgs& args);
void adapt(Reader& tensors, QuantizeFp4Args& args);
void adapt(Reader& tensors, QuantizeMxfp8Args& args);
void adapt(Reader& tensors, DequantizeFp4Args& args);
void adapt(Reader& tensors, ConvertFp4ScalesArgs& args);
void adapt(Reader& tensors, MmFp4Args& args);
void adapt(Reader& tensors, SampleArgs& args);
void adapt(Reader& tensors, ChainArgs& args);
void adapt(Reader& tensors, StepArgs& args);
void adapt(Reader& tensors, AllreduceFusionArgs& args);

}  // namespace ingot::python
