#include "runtime/base/error.h"

#include <utility>

#include "runtime/base/text.h"

namespace ingot {

Error::Error(ErrorCode code, const std::string& message, std::string argument)
    : std::runtime_error(printable(message, "\n\t")), code_(code), argument_(std::move(argument)) {}

const char* to_string(ErrorCode code) noexcept {
  switch (code) {
    case ErrorCode::invalid_argument: return "invalid_argument";
    case ErrorCode::invalid_file: return "invalid_file";
    case ErrorCode::unsupported_device: return "unsupported_device";
    case ErrorCode::no_route: return "no_route";
    case ErrorCode::not_cached: return "not_cached";
    case ErrorCode::compiler_unavailable: return "compiler_unavailable";
    case ErrorCode::compile_failed: return "compile_failed";
    case ErrorCode::driver_unavailable: return "driver_unavailable";
    case ErrorCode::driver_failed: return "driver_failed";
    case ErrorCode::io_failed: return "io_failed";
    case ErrorCode::internal: return "internal";
    case ErrorCode::peer_failed: return "peer_failed";
    case ErrorCode::invalid_data: return "invalid_data";
  }
  return "unknown";
}

void throw_error(ErrorCode code, std::string_view argument, fmt::string_view format, fmt::format_args args) {
  const std::string cause = fmt::vformat(format, args);
  throw Error(code, printable(argument.empty() ? cause : fmt::format("'{}' {}", argument, cause)),
              std::string(argument));
}

}  // namespace ingot
