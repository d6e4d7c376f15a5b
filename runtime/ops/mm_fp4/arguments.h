// Checks of the public arguments. These throw Error(invalid_argument), naming the argument.
#pragma once

#include "runtime/ops/mm_fp4/problem.h"

namespace ingot::ops::mm_fp4 {

void check_enumerations(const MmFp4Args& args);

// For sizes that are in the manifest's domains. Takes no pointers.
Problem problem_of(const MmFp4Args& args);

MmFp4Pointers pointers_of(const MmFp4Args& args);

// Replaces the pointers that are given, and checks them all. The workspace becomes the scratch.
void bind_pointers(const Problem& problem, const MmFp4Pointers& pointers, Operands& operands, Nulls nulls);

void check_apart(const Problem& problem, const Operands& operands, std::int64_t workspace_bytes);

}  // namespace ingot::ops::mm_fp4
