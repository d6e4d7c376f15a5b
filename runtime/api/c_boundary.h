// What every function of the C API does at the boundary: reading structs, and turning exceptions into
// statuses.
#pragma once

#include <algorithm>
#include <any>
#include <cstring>

#include "ingot/c_api.h"
#include "ingot/ingot.h"
#include "runtime/api/renames.h"
#include "runtime/base/error.h"

// NOLINTBEGIN(readability-identifier-naming)
struct ingot_runtime {
  ingot::Runtime runtime;
};

struct ingot_communicator {
  ingot::Communicator communicator;
};

struct ingot_prepared {
  std::any call;
  const char* program;
};
// NOLINTEND(readability-identifier-naming)

namespace ingot::c_api {

// The size of each struct in the first version that had it. These never change.
inline constexpr std::size_t kFirstOptionsSize = 88;
inline constexpr std::size_t kFirstCountersSize = 80;
inline constexpr std::size_t kFirstRequestSize = 40;
inline constexpr std::size_t kFirstLaunchSize = 24;
inline constexpr std::size_t kFirstCommunicatorOptionsSize = 80;

// Keeps the exception in flight as the thread's latest failure.
ingot_status note_failure(std::span<const Rename> renames) noexcept;

template <class Action>
ingot_status guarded(Action action, std::initializer_list<Rename> renames = {}) noexcept {
  try {
    action();
    return INGOT_OK;
  } catch (...) {
    return note_failure(renames);
  }
}

template <class T>
T& required(const char* name, T* pointer) {
  if (pointer == nullptr) refuse(name, "must not be null");
  return *pointer;
}

inline Runtime& runtime_of(ingot_runtime* handle) { return required("runtime", handle).runtime; }

inline const Communicator& communicator_of(const ingot_communicator* handle) {
  return required("communicator", handle).communicator;
}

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

// Takes the struct of an older or a newer header.
template <class Struct>
Struct read_struct(const char* name, const Struct* given, std::size_t oldest_size) {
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

inline void check_reserved(std::string_view name, std::int32_t value) {
  if (value != 0) refuse(name, "must be 0, not {}", value);
}

// Whether a value counts. A forgotten flag would otherwise drop it in silence.
bool flagged(std::string_view name, auto value, std::int64_t has_value) {
  if (has_value == 0 && value != 0) refuse(name, "is {}, so has_{} must be set", value, name);
  return has_value != 0;
}

// C keeps flags, enumerations and small numbers in integers of either width.
template <class Field>
void convert(auto value, Field& field) {
  if constexpr (std::is_enum_v<Field> || std::is_same_v<Field, std::int32_t>) {
    field = static_cast<Field>(std::clamp<std::int64_t>(value, INT32_MIN, INT32_MAX));
  } else {
    field = static_cast<Field>(value);
  }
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

void give_prepared(ingot_prepared** prepared, auto prepare) {
  ingot_prepared*& result = result_slot("prepared", prepared);
  const auto call = prepare();
  result = new ingot_prepared{call, call.program().data()};
}

void give_size(const char* name, std::int64_t* size, auto compute) {
  std::int64_t& result = required(name, size) = 0;
  result = compute();
}

template <class Call>
const Call& prepared_as(const ingot_prepared* prepared) {
  const Call* call = std::any_cast<Call>(&required("prepared", prepared).call);
  if (call == nullptr) refuse("prepared", "belongs to another operator");
  return *call;
}

}  // namespace ingot::c_api
