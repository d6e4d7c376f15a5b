// What NVRTC declares for itself, so that clang-tidy can read the kernels as C++ for the nvptx64 target.
#pragma once

// NOLINTBEGIN
#define __forceinline__ inline
#define __noinline__
#define __global__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes)

struct uint3 {
  unsigned x, y, z;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;

template <class T>
T __shfl_sync(unsigned, T, unsigned, int = 32);
template <class T>
T __shfl_up_sync(unsigned, T, unsigned);
template <class T>
T __shfl_xor_sync(unsigned, T, int);
template <class T>
T atomicAdd(T*, T);
unsigned atomicMax(unsigned*, unsigned);
unsigned atomicOr(unsigned*, unsigned), atomicMin(unsigned*, unsigned);
unsigned __reduce_add_sync(unsigned, unsigned), __reduce_max_sync(unsigned, unsigned), __float2uint_rn(float);
unsigned long long __float2ull_rn(float), __umul64hi(unsigned long long, unsigned long long);
float __fmul_rn(float, float), __fmul_ru(float, float), __fadd_rd(float, float), __fadd_ru(float, float),
    __fmul_rz(float, float), __log2f(float), __ull2float_rz(unsigned long long);
unsigned __reduce_min_sync(unsigned, unsigned);
float __frcp_rn(float), exp2f(float), expf(float), log1pf(float), __fdividef(float, float);
unsigned __umulhi(unsigned, unsigned), __funnelshift_l(unsigned, unsigned, unsigned);
unsigned __funnelshift_r(unsigned, unsigned, unsigned);
float __uint2float_rz(unsigned), __saturatef(float), __fmaf_rd(float, float, float), copysignf(float, float);
template <class T>
T __ldcg(const T*);
template <class T>
void __stcg(T*, T);
unsigned __byte_perm(unsigned, unsigned, unsigned);
unsigned __ballot_sync(unsigned, int), __match_any_sync(unsigned, unsigned);
unsigned min(unsigned, unsigned), max(unsigned, unsigned);
float fmaxf(float, float), fminf(float, float), logf(float);
int __ffs(unsigned), __clz(unsigned), __popc(unsigned);
void __syncwarp(), __syncthreads();
int __syncthreads_or(int), __syncthreads_and(int);
unsigned __reduce_or_sync(unsigned, unsigned);
bool isfinite(float), isnan(float);
unsigned long __cvta_generic_to_shared(const void*);
void* __cvta_shared_to_generic(unsigned long);
double fabs(double);
float fmaf(float, float, float), sqrtf(float), rsqrtf(float), fabsf(float), __logf(float), __sinf(float),
    __cosf(float);
float __uint_as_float(unsigned);
unsigned __float_as_uint(float);
// NOLINTEND
