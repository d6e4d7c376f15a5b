// What every function of the C API does at the boundary: reading structs, and turning exceptions into
// statuses.
#pragma once

#include <algorithm>
#include <cstring>
#include <variant>

#include "ingot/c_api.h"
#include "ingot/ingot.h"
#include "runtime/base/error.h"

// NOLINTBEGIN(readability-identifier-naming)
struct ingot_runtime {
  ingot::Runtime runtime;
};

struct ingot_prepared {
  std::variant<ingot::PreparedGroupedFp8Gemm, ingot::PreparedQuantizeFp8, ingot::PreparedQuantizeFp4,
               ingot::PreparedMmFp4, ingot::PreparedSample, ingot::PreparedFilterTokens,
               ingot::PreparedSampleChain, ingot::PreparedAllreduceFusion, ingot::PreparedOperator,
               ingot::PreparedMoeLayer>
      call;
};
// NOLINTEND(readability-identifier-naming)

namespace ingot::c_api {

// The size of each struct in the first version that had it. These never change.
inline constexpr std::size_t kFirstOptionsSize = 88;
inline constexpr std::size_t kFirstCountersSize = 80;
inline constexpr std::size_t kFirstRequestSize = 40;
inline constexpr std::size_t kFirstLaunchSize = 24;
inline constexpr std::size_t kFirstGemmArgsSize = 160;
inline constexpr std::size_t kFirstGemmPointersSize = 64;
inline constexpr std::size_t kFirstMmFp4ArgsSize = 160;
inline constexpr std::size_t kFirstMmFp4PointersSize = 64;
inline constexpr std::size_t kFirstQuantizeArgsSize = 104;
inline constexpr std::size_t kFirstQuantizePointersSize = 40;
inline constexpr std::size_t kFirstQuantizeBlocksArgsSize = 80;
inline constexpr std::size_t kFirstPackArgsSize = 104;
inline constexpr std::size_t kFirstQuantizeFp4ArgsSize = 96;
inline constexpr std::size_t kFirstQuantizeFp4PointersSize = 40;
inline constexpr std::size_t kFirstDequantizeFp4ArgsSize = 96;
inline constexpr std::size_t kFirstConvertFp4ScalesArgsSize = 80;
inline constexpr std::size_t kFirstDistributionSize = 112;
inline constexpr std::size_t kFirstSampleArgsSize = 112;
inline constexpr std::size_t kFirstSamplePointersSize = 64;
inline constexpr std::size_t kFirstFilterArgsSize = 48;
inline constexpr std::size_t kFirstFilterPointersSize = 32;
inline constexpr std::size_t kFirstChainArgsSize = 160;
inline constexpr std::size_t kFirstChainPointersSize = 64;
inline constexpr std::size_t kFirstCommunicatorOptionsSize = 80;
inline constexpr std::size_t kFirstAllreduceArgsSize = 136;
inline constexpr std::size_t kFirstAllreducePointersSize = 80;
inline constexpr std::size_t kFirstMoeLayerArgsSize = 192;
inline constexpr std::size_t kFirstMoeLayerPointersSize = 88;
inline constexpr std::size_t kFirstMoeDispatchArgsSize = 144;
inline constexpr std::size_t kFirstMoeCombineArgsSize = 80;

// Keeps the exception in flight as the thread's latest failure.
ingot_status note_failure() noexcept;

template <class Action>
ingot_status guarded(Action action) noexcept {
  try {
    action();
    return INGOT_OK;
  } catch (...) {
    return note_failure();
  }
}

template <class T>
T& required(const char* name, T* pointer) {
  if (pointer == nullptr) refuse(name, "must not be null");
  return *pointer;
}

inline Runtime& runtime_of(ingot_runtime* handle) { return required("runtime", handle).runtime; }

// Cleared first, so that it is null after any failure.
template <class T>
T*& result_slot(const char* name, T** slot) {
  return required(name, slot) = nullptr;
}

inline std::string_view text_or_empty(const char* text) { return text != nullptr ? text : ""; }

// Throws for a size that no version of the struct has had or will have.
void check_struct_size(const char* name, std::size_t size, std::size_t oldest_size);
// Throws unless the fields that this version lacks are at their defaults.
void check_unknown_fields(const char* name, const void* given, std::size_t size, std::size_t known_size);

// The standard trait rejects any struct with a floating-point field. Such a struct specialises this.
template <class Struct>
inline constexpr bool kHasNoPadding = std::has_unique_object_representations_v<Struct>;

// Takes the struct of an older or a newer header.
template <class Struct>
Struct read_struct(const char* name, const Struct* given, std::size_t oldest_size) {
  // A later field would lie in the padding, which older callers leave unset.
  static_assert(kHasNoPadding<Struct>);
  const std::size_t size = required(name, given).struct_size;
  if (size == sizeof(Struct)) [[likely]] {
    return *given;
  }
  check_struct_size(name, size, oldest_size);
  check_unknown_fields(name, given, size, sizeof(Struct));
  Struct known{};
  std::memcpy(&known, given, std::min(size, sizeof(Struct)));
  return known;
}

inline Launch launch_of(int device, CUstream_st* stream, const ingot_launch_options* given) {
  if (given == nullptr) return {device, stream};
  const auto c = read_struct("options", given, kFirstLaunchSize);
  Launch launch{device, stream, c.pdl != 0, c.max_sms, text_or_empty(c.program)};
  if (c.release < INGOT_RELEASE_AS_PDL || c.release > INGOT_RELEASE_AT_END)
    refuse("release", "must be one of INGOT_RELEASE_*, not {}", c.release);
  if (c.release != INGOT_RELEASE_AS_PDL) launch.release_early = c.release == INGOT_RELEASE_EARLY;
  return launch;
}

template <class Prepare>
ingot_status give_prepared(ingot_prepared** prepared, Prepare prepare) {
  return guarded([&] {
    ingot_prepared*& result = result_slot("prepared", prepared);
    result = new ingot_prepared{prepare()};
  });
}

template <class Call>
const Call& prepared_as(const ingot_prepared* prepared) {
  const Call* call = std::get_if<Call>(&required("prepared", prepared).call);
  if (call == nullptr) refuse("prepared", "belongs to another operator");
  return *call;
}

}  // namespace ingot::c_api
