// Throwing ingot::Error with a formatted message of one printable line, whatever the arguments hold.
#pragma once

#include <fmt/core.h>

#include <string_view>

#include "ingot/error.h"

namespace ingot {

[[noreturn]] void throw_error(ErrorCode code, std::string_view argument, fmt::string_view format,
                              fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(code, {}, format, fmt::make_format_args(args...));
}

// The message goes on from the argument's name: refuse("k", "must be positive").
template <class... Args>
[[noreturn]] void refuse(std::string_view argument, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorCode::invalid_argument, argument, format, fmt::make_format_args(args...));
}

}  // namespace ingot
