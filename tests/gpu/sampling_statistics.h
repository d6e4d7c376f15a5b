// The draws and statistics that the tests add to the sampler's reference.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tools/bench/sampling/reference.h"

namespace ingot::test::sampling {

using bench::filtered;
using bench::Filters;

// The first token at which the running sum exceeds the point.
std::size_t token_at(std::span<const double> probabilities, double point);

// Pearson's statistic as a standard normal deviate (Wilson and Hilferty). It is infinite if an impossible
// token was drawn. Tokens that are expected less than 10 times share a cell.
double surprise(std::span<const std::int32_t> drawn, std::span<const double> probabilities);

}  // namespace ingot::test::sampling
