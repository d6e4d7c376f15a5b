// A stand-in for NVRTC whose "cubin" is the PTX that the real one would assemble. INGOT_EMULATOR_NVRTC names
// the real one. Its output loads on no GPU of another target, so it needs a cache folder of its own.
#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace {

void* real_symbol(const char* name) {
  static void* const library = [] {
    const char* const path = std::getenv("INGOT_EMULATOR_NVRTC");
    return path != nullptr ? ::dlopen(path, RTLD_NOW) : nullptr;
  }();
  if (library == nullptr) {
    std::fputs("INGOT_EMULATOR_NVRTC must name the real libnvrtc.so\n", stderr);
    std::abort();
  }
  return ::dlsym(library, name);
}

#define INGOT_REAL(function) reinterpret_cast<decltype(&(function))>(real_symbol(#function))

// The runtime looks in the log for the assembler's line about the kernel.
std::string log_of(nvrtcProgram program) {
  std::size_t size = 0;
  INGOT_REAL(nvrtcGetProgramLogSize)(program, &size);
  std::string log(size, '\0');
  INGOT_REAL(nvrtcGetProgramLog)(program, log.data());
  log.resize(log.find('\0'));
  if (INGOT_REAL(nvrtcGetPTXSize)(program, &size) != NVRTC_SUCCESS) return log;
  std::string ptx(size, '\0');
  INGOT_REAL(nvrtcGetPTX)(program, ptx.data());
  constexpr std::string_view kEntry = ".entry ";
  const std::size_t entry = ptx.find(kEntry);
  if (entry == std::string::npos) return log;
  const std::size_t name = entry + kEntry.size();
  return log + "'" + ptx.substr(name, ptx.find('(', name) - name) + "'\n";
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvrtcResult nvrtcVersion(int* major, int* minor) { return INGOT_REAL(nvrtcVersion)(major, minor); }
const char* nvrtcGetErrorString(nvrtcResult result) { return INGOT_REAL(nvrtcGetErrorString)(result); }

// Only those of INGOT_EMULATOR_TARGET and of sm_100f, so that a GPU can be made to fall back on the latter.
nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = 2;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* numbers) {
  numbers[1] = 100;
  const char* const target = std::getenv("INGOT_EMULATOR_TARGET");
  return target != nullptr && std::sscanf(target, "sm_%3d", numbers) == 1 ? NVRTC_SUCCESS
                                                                          : NVRTC_ERROR_INVALID_INPUT;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int count,
                               const char* const* headers, const char* const* paths) {
  return INGOT_REAL(nvrtcCreateProgram)(program, source, name, count, headers, paths);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return INGOT_REAL(nvrtcDestroyProgram)(program); }

// A virtual architecture gives the same PTX, and stops there.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* given) {
  constexpr std::string_view kReal = "--gpu-architecture=sm_";
  std::vector<const char*> options(given, given + count);
  std::string target = "--gpu-architecture=compute_";
  for (const char*& option : options) {
    if (std::string_view(option).starts_with(kReal)) option = target.append(option + kReal.size()).c_str();
  }
  return INGOT_REAL(nvrtcCompileProgram)(program, count, options.data());
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* size) {
  *size = log_of(program).size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  log[log_of(program).copy(log, std::string::npos)] = '\0';
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  return INGOT_REAL(nvrtcGetPTXSize)(program, size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* bytes) {
  return INGOT_REAL(nvrtcGetPTX)(program, bytes);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
