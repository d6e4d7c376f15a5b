// The whole C++ API. The C API is in ingot/c_api.h.
#pragma once

#include "ingot/allreduce_fusion.h"
#include "ingot/error.h"
#include "ingot/fp4_quantize.h"
#include "ingot/fp8_quantize.h"
#include "ingot/grouped_fp8_gemm.h"
#include "ingot/log.h"
#include "ingot/mm_fp4.h"
#include "ingot/moe.h"
#include "ingot/runtime.h"
#include "ingot/sampling.h"
#include "ingot/user_operator.h"
