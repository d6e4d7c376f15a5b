// Digests of what a GPU executes, which comments, names and the order of declarations do not change.
#pragma once

#include <string>
#include <string_view>

#include "runtime/catalog/manifest.h"

namespace ingot {

// Of a cubin's instructions, constants and launch attributes, and of what the host launches it by.
std::string code_digest(std::string_view cubin, const Program& program, const Build& build);

// Of all the operator's programs for an architecture: what timings and tuned rules know their kernels by. It
// compiles nothing. A program counts by the proof record's digest, or by its key if that has none for it.
std::string operator_digest(const SourceTree& sources, const Manifest& manifest, Architecture architecture);

}  // namespace ingot
