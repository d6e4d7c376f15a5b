/* The C API (C99 or later). A program built against it runs with every later libingot.so.0.
 *
 * - Each struct starts with `struct_size`, which is to be its sizeof. Zero the rest first: 0 is always the
 *   default. Later versions only add fields at the end.
 * - Where 0 is a value like any other, a `has_` field says whether there is one. A value other than 0 is
 *   refused without it.
 * - In a prepared launch, a null pointer keeps the one that was prepared, and `pointers` may itself be null.
 * - A function that can fail returns a status, and then has launched nothing and set its results to null.
 * - Text is read during the call and not kept. A null string is an empty one.
 *
 * ingot/runtime.h and the operators' C++ headers describe the fields of the same names. */
#ifndef INGOT_C_API_H_
#define INGOT_C_API_H_

#include "ingot/c/allreduce_fusion.h"
#include "ingot/c/fp4.h"
#include "ingot/c/fp4_quantize.h"
#include "ingot/c/fp8_quantize.h"
#include "ingot/c/grouped_fp8_gemm.h"
#include "ingot/c/linear.h"
#include "ingot/c/mm_fp4.h"
#include "ingot/c/moe.h"
#include "ingot/c/moe_block.h"
#include "ingot/c/qk_norm_rope.h"
#include "ingot/c/runtime.h"
#include "ingot/c/sampling.h"
#include "ingot/c/user_operator.h"

#endif
