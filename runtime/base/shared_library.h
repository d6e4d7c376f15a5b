#pragma once

#include <string>

#include "ingot/error.h"

// A function's exported name: headers such as cuda.h rename functions with macros.
#define INGOT_QUOTE(text) #text
#define INGOT_SYMBOL_NAME(function) INGOT_QUOTE(function)
// The function of that name in a SharedLibrary, with the type that its header declares.
#define INGOT_SYMBOL(library, function) (library).symbol<decltype(::function)>(INGOT_SYMBOL_NAME(function))
// A member that holds that function, in a class with an earlier member `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name.
#define INGOT_IMPORT(function) decltype(::function)* function = INGOT_SYMBOL(library, function)

namespace ingot {

// A library opened with dlopen. It is never closed: NVIDIA's libraries keep threads and exit handlers.
class SharedLibrary {
 public:
  // A library that cannot be opened, or lacks a symbol, throws Error(failure).
  SharedLibrary(std::string path, ErrorCode failure);

  [[nodiscard]] const std::string& path() const { return path_; }

  template <class Function>
  [[nodiscard]] Function* symbol(const char* name) const {
    return reinterpret_cast<Function*>(find(name));
  }

 private:
  [[nodiscard]] void* find(const char* name) const;

  std::string path_;
  ErrorCode failure_;
  void* handle_;
};

}  // namespace ingot
