// The whole C++ API. The C API is in ingot/c_api.h.
//
// Comments that start with `//:` declare a call's arguments. The checks, the C API and the Python bindings
// are generated from them. An array is in device memory, and the call writes it unless it is const.
//
//   bf16[m, k]       An array's type and shape. With no type, it is that of the pointer.
//   aligned 16       Of the pointer and its strides, in bytes. By default, that of one element.
//   rows aligned 8   Of the strides, where that differs.
//   strides g, r     The fields that give its outer strides, in elements, or in bytes if they are so named. 0
//                    means dense, and so does a stride that has no field.
//   layout f         The field that says which of its last two indices is contiguous; the stride is that of
//                    the other.
//   optional [if c]  It may be null, as may any array in a call that is empty.
//   only if c        It must be null in other calls.
//   written if c     It is only read in other calls.
//   may be x [if c]  It may be the very same array as x. Any other overlap with an output is refused.
//   1..32 [by 16]    A number's range, and what it is a multiple of.
//   bf16 or fp16     The enumerators that a field may be, if not all.
//   name = ...       A name for the other clauses to use.
//   empty if c       The call then has nothing to do.
#pragma once

#include "ingot/allreduce_fusion.h"
#include "ingot/error.h"
#include "ingot/fp4_quantize.h"
#include "ingot/fp8_quantize.h"
#include "ingot/grouped_fp8_gemm.h"
#include "ingot/linear.h"
#include "ingot/log.h"
#include "ingot/mm_fp4.h"
#include "ingot/moe.h"
#include "ingot/moe_block.h"
#include "ingot/qk_norm_rope.h"
#include "ingot/runtime.h"
#include "ingot/sampling.h"
#include "ingot/user_operator.h"
