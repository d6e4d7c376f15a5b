// The launches of a dense layer's kernels. Each sizes a call that has its kernel, and gives the argument.
#pragma once

#include "runtime/ops/linear/layer.h"

namespace ingot::ops::linear {

kernels::linear::FewRowsParams plan_few_rows(const Layer& layer, RoutedCall& call, const Launch& launch);

// Changes `layer` into the product that then remains.
kernels::linear::PrologueParams plan_prologue(Layer& layer, RoutedCall& call, const Launch& launch);

// For a layer with no norm, and with its input as it is multiplied. It needs a current context.
kernels::linear::TilesParams plan_tiles(const Layer& layer, u32 most_width, const Costs& costs,
                                        RoutedCall& call, const Launch& launch);

}  // namespace ingot::ops::linear
