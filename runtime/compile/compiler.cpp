#include "runtime/compile/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>

#include "runtime/base/error.h"
#include "runtime/base/shared_library.h"

namespace ingot {

struct Compiler::Api {
  SharedLibrary library;
  INGOT_IMPORT(nvrtcVersion);
  INGOT_IMPORT(nvrtcGetErrorString);
  INGOT_IMPORT(nvrtcGetNumSupportedArchs);
  INGOT_IMPORT(nvrtcGetSupportedArchs);
  INGOT_IMPORT(nvrtcCreateProgram);
  INGOT_IMPORT(nvrtcDestroyProgram);
  INGOT_IMPORT(nvrtcCompileProgram);
  INGOT_IMPORT(nvrtcGetProgramLogSize);
  INGOT_IMPORT(nvrtcGetProgramLog);
  INGOT_IMPORT(nvrtcGetCUBINSize);
  INGOT_IMPORT(nvrtcGetCUBIN);

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) {
      fail(ErrorCode::compile_failed, "NVRTC failed: {}", nvrtcGetErrorString(result));
    }
  }

  template <class GetSize, class Get>
  std::string fetch(nvrtcProgram program, GetSize get_size, Get get) const {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }
};

namespace {

std::vector<const char*> c_strings(const Strings& strings) {
  std::vector<const char*> pointers;
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  return pointers;
}

// The sum of the numbers that stand before `unit` in the log, as in "16 bytes spill stores".
int total_of(std::string_view log, std::string_view unit) {
  int total = 0;
  for (std::size_t end = log.find(unit); end != std::string_view::npos; end = log.find(unit, end + 1)) {
    const std::size_t start = log.substr(0, end).find_last_not_of("0123456789") + 1;
    total += static_cast<int>(parse_number(log.substr(start, end - start)).value_or(0));
  }
  return total;
}

// NVRTC's parts report a lack of memory each in its own way, as an error in the source, or with no log.
bool blames_host(nvrtcResult result, const std::string& log) {
  if (result != NVRTC_SUCCESS && result != NVRTC_ERROR_COMPILATION) return true;
  const std::string words = lower_case(log);
  if (result != NVRTC_SUCCESS && words.find("error") == std::string::npos) return true;
  return std::ranges::any_of(std::array{"out of memory", "memory allocation", "allocate memory", "bad_alloc"},
                             [&](const char* sign) { return words.find(sign) != std::string::npos; });
}

}  // namespace

Compiler::Compiler(const NvrtcFile& file) : path_(file.library) {
  // NVRTC asks for its builtins by bare name, and not every build has a search path that finds them.
  if (file.builtins) (void)SharedLibrary(*file.builtins, ErrorCode::compiler_unavailable);
  api_ = std::make_unique<const Api>(Api{SharedLibrary(path_, ErrorCode::compiler_unavailable)});
  api_->check(api_->nvrtcVersion(&version_.major, &version_.minor));
  if (version_ < kOldestNvrtc) {
    fail(ErrorCode::compiler_unavailable, "{} is NVRTC {}, but Ingot needs {} or later", path_,
         version_.text(), kOldestNvrtc.text());
  }
  int count = 0;
  api_->check(api_->nvrtcGetNumSupportedArchs(&count));
  architectures_.resize(static_cast<std::size_t>(count));
  api_->check(api_->nvrtcGetSupportedArchs(architectures_.data()));
}

Compiler::~Compiler() = default;

bool Compiler::knows(Target target) const {
  return version_ >= nvrtc_needed_for(target) &&
         std::find(architectures_.begin(), architectures_.end(), number_of(target)) != architectures_.end();
}

void Compiler::require(Target target) const {
  if (knows(target)) return;
  fail(ErrorCode::compiler_unavailable,
       "{} needs NVRTC {} or later, but {} is {}; name another with INGOT_NVRTC", name_of(target),
       nvrtc_needed_for(target).text(), path_, version_.text());
}

Cubin Compiler::compile(const CompileUnit& unit) const {
  require(unit.build.target);
  const Strings paths = names_of(unit.headers, [](const auto& header) { return header.first; });
  const Strings texts = names_of(unit.headers, [](const auto& header) { return header.second; });
  nvrtcProgram program = nullptr;
  api_->check(api_->nvrtcCreateProgram(&program, unit.main_source.c_str(), "program.cu",
                                       static_cast<int>(paths.size()), c_strings(texts).data(),
                                       c_strings(paths).data()));
  const std::unique_ptr<nvrtcProgram, decltype(api_->nvrtcDestroyProgram)> owner(&program,
                                                                                 api_->nvrtcDestroyProgram);

  Strings options = unit.options;
  // An older NVRTC has no cache to turn off.
  if (version_ < kFamilyNvrtc) std::erase(options, "--no-cache");
  const nvrtcResult result =
      api_->nvrtcCompileProgram(program, static_cast<int>(options.size()), c_strings(options).data());
  std::string log = api_->fetch(program, api_->nvrtcGetProgramLogSize, api_->nvrtcGetProgramLog);
  log.erase(log.find_last_not_of(std::string_view("\0\n", 2)) + 1);
  const auto reject = [&](std::string_view cause) {
    const std::string message = fmt::format("compiling {} failed: {}\n{}", unit.name(), cause, log);
    if (blames_host(result, log)) throw Error(ErrorCode::compile_failed, message);
    throw SourceError(message);
  };
  if (result != NVRTC_SUCCESS) reject(api_->nvrtcGetErrorString(result));
  if (log.find("'" + unit.program.entry_point() + "'") == std::string::npos) {
    reject("it defines no INGOT_KERNEL");
  }
  // The assembler only remarks on this, and the kernel would then run short of registers.
  if (log.find("'setmaxnreg' ignored") != std::string::npos) reject("the assembler dropped setmaxnreg");

  return {api_->fetch(program, api_->nvrtcGetCUBINSize, api_->nvrtcGetCUBIN),
          {total_of(log, " registers"), total_of(log, " bytes spill stores"),
           total_of(log, " bytes stack frame")},
          version_};
}

}  // namespace ingot
