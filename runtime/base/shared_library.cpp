#include "runtime/base/shared_library.h"

#include <dlfcn.h>

#include "runtime/base/error.h"

namespace ingot {

SharedLibrary::SharedLibrary(std::string path, ErrorCode failure)
    : path_(std::move(path)), failure_(failure), handle_(::dlopen(path_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail(failure_, "cannot open {}", ::dlerror());
}

void* SharedLibrary::find(const char* name) const {
  void* address = ::dlsym(handle_, name);
  if (address == nullptr) fail(failure_, "{} has no function {}", path_, name);
  return address;
}

}  // namespace ingot
