// The whole C++ API.
#pragma once

#include "ingot/error.h"
#include "ingot/grouped_fp8_gemm.h"
#include "ingot/log.h"
#include "ingot/runtime.h"
