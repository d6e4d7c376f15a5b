// NVRTC, opened with dlopen. It needs no GPU and no driver.
#pragma once

#include <memory>
#include <string>

#include "ingot/error.h"
#include "runtime/compile/nvrtc_file.h"
#include "runtime/compile/unit.h"

namespace ingot {

// From the assembler's report.
struct Resources {
  int registers = 0;
  int spill_bytes = 0;
  int stack_bytes = 0;
};

struct Cubin {
  std::string bytes;
  Resources resources;
  Version compiler;
};

// A compile that failed for what its source says, and would fail again.
class SourceError : public Error {
 public:
  explicit SourceError(const std::string& message) : Error(ErrorCode::compile_failed, message) {}
};

// Safe to use from several threads.
class Compiler {
 public:
  // Throws Error(compiler_unavailable).
  explicit Compiler(const NvrtcFile& file);
  ~Compiler();

  [[nodiscard]] Version version() const { return version_; }
  [[nodiscard]] bool knows(Target target) const;
  // Throws Error(compiler_unavailable), naming the version that is needed.
  void require(Target target) const;

  // Throws SourceError with the log, also for code that could not be launched as written; or another
  // Error(compile_failed) where the host is at fault.
  [[nodiscard]] Cubin compile(const CompileUnit& unit) const;

 private:
  struct Api;

  std::unique_ptr<const Api> api_;
  std::string path_;
  Version version_;
  std::vector<int> architectures_;
};

}  // namespace ingot
