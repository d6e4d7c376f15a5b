// A stand-in for NVRTC whose compiles run out of memory, in turn in each way that the real one reports it.
#include <nvrtc.h>

#include <array>
#include <string_view>

namespace {

struct Failure {
  nvrtcResult result;
  std::string_view log;
};

constexpr std::array<Failure, 3> kFailures = {{
    {NVRTC_ERROR_OUT_OF_MEMORY, ""},
    {NVRTC_ERROR_COMPILATION, "program.cu(1): catastrophic error: out of memory"},
    {NVRTC_ERROR_COMPILATION, ""},
}};

std::size_t finished = 0;

const Failure& failure() { return kFailures.at(finished % kFailures.size()); }

template <class T>
nvrtcResult give(T* place, T value) {
  *place = value;
  return NVRTC_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-named-parameter)
nvrtcResult nvrtcVersion(int* major, int* minor) {
  give(major, 13);
  return give(minor, 0);
}
const char* nvrtcGetErrorString(nvrtcResult result) {
  return result == NVRTC_ERROR_OUT_OF_MEMORY ? "NVRTC_ERROR_OUT_OF_MEMORY" : "NVRTC_ERROR_COMPILATION";
}
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return give(count, 1); }
nvrtcResult nvrtcGetSupportedArchs(int* numbers) { return give(numbers, 90); }
nvrtcResult nvrtcCreateProgram(nvrtcProgram*, const char*, const char*, int, const char* const*,
                               const char* const*) {
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram*) { return give(&finished, finished + 1); }
nvrtcResult nvrtcCompileProgram(nvrtcProgram, int, const char* const*) { return failure().result; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, std::size_t* size) {
  return give(size, failure().log.size() + 1);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char* log) {
  return give(log + failure().log.copy(log, failure().log.size()), '\0');
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram, std::size_t*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram, char*) { return NVRTC_ERROR_INVALID_PROGRAM; }
// NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-named-parameter)
