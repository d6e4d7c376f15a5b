// Each fuzz target defines accepts() for one of Ingot's readers.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace ingot::fuzz {

// False if the reader refuses the bytes in the proper way. Anything else that goes wrong ends the process.
bool accepts(std::string_view bytes);

inline void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "it is not true that %s\n", claim);
  std::abort();
}

}  // namespace ingot::fuzz
