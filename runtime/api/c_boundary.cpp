#include "runtime/api/c_boundary.h"

#include <optional>

namespace ingot::c_api {
namespace {

static_assert(INGOT_INVALID_ARGUMENT == static_cast<int>(ErrorCode::invalid_argument) &&
              INGOT_INTERNAL == static_cast<int>(ErrorCode::internal) &&
              INGOT_INVALID_DATA == static_cast<int>(ErrorCode::invalid_data) &&
              INGOT_CURRENT_DEVICE == kCurrentDevice);
// A later field would lie in any padding, which older callers leave unset.
static_assert(std::has_unique_object_representations_v<ingot_runtime_options> &&
              std::has_unique_object_representations_v<ingot_prewarm_request> &&
              std::has_unique_object_representations_v<ingot_launch_options>);

constexpr std::size_t kLargestStruct = 4096;

// Empty if there has been none, or no memory to describe it.
thread_local std::optional<Error> latest_failure;

}  // namespace

ingot_status note_failure(std::span<const Rename> renames) noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      latest_failure = renamed(error, renames);
    } catch (const std::exception& error) {
      latest_failure = Error(ErrorCode::internal, error.what());
    }
    return static_cast<ingot_status>(latest_failure->code());
  } catch (...) {
    latest_failure.reset();
    return INGOT_INTERNAL;
  }
}

void check_struct_size(const char* name, std::size_t size, std::size_t oldest_size) {
  if (size < oldest_size || size > kLargestStruct || size % sizeof(void*) != 0) {
    refuse(name, "must have its sizeof as its struct_size, not {}", size);
  }
}

void check_unknown_fields(const char* name, const void* given, std::size_t size, std::size_t known_size) {
  const std::string_view bytes(static_cast<const char*>(given), size);
  if (const std::size_t set = bytes.find_first_not_of('\0', known_size); set != std::string_view::npos) {
    refuse(name, "sets a field at byte {}, which Ingot {} does not have", set, version());
  }
}

}  // namespace ingot::c_api

const char* ingot_status_name(ingot_status status) {
  return status == INGOT_OK ? "ok" : to_string(static_cast<ingot::ErrorCode>(status));
}

const char* ingot_error_message() {
  return ingot::c_api::latest_failure ? ingot::c_api::latest_failure->what() : "";
}

const char* ingot_error_argument() {
  return ingot::c_api::latest_failure ? ingot::c_api::latest_failure->argument().c_str() : "";
}
