// A GEMM program under test: one of the GPU's own, or a Blackwell program over the model of tcgen05.
#pragma once

#include <map>

#include "ingot/grouped_fp8_gemm.h"
#include "ingot/mm_fp4.h"
#include "runtime/engine/registry.h"
#include "tests/gpu/model/report.h"
#include "tools/bench/gpu.h"

namespace ingot::test {

struct Subject {
  // Enqueues the call. Over the model it also waits, and fails the test if the model found a fault.
  void run(const GroupedFp8GemmArgs& args, int max_sms = 0) const;
  // For a modelled program only: waits, and leaves the judging to the caller.
  [[nodiscard]] model::Report run_on_model(const GroupedFp8GemmArgs& args, int max_sms = 0) const;
  [[nodiscard]] model::Report run_on_model(const MmFp4Args& args, int max_sms = 0) const;
  // Loads the program.
  [[nodiscard]] std::int64_t workspace_bytes(const MmFp4Args& args) const;

  [[nodiscard]] const std::string& id() const { return program->id; }

  const bench::Gpu* gpu;
  Engine* engine;
  const Program* program;
  bool modelled;
};

// What check() says, or "" if it passes.
std::string complaint_of(Engine& engine);

// Fails the test if the model found a fault or a leak.
void check_sound(const model::Report& report);

// Whether a program's source is one that the model is for.
bool uses_tcgen05(std::string_view source);

// Replaces the first text by the second, in a file of the source tree.
struct Edit {
  std::string_view file;
  std::string_view from;
  std::string_view to;
};

// The Blackwell programs, compiled for another target with the model in the place of
// kernels/common/tcgen05.cuh. Their source and parameters are otherwise those that ship, unless an edit
// breaks them on purpose.
class ModelSources {
 public:
  ModelSources(Target target, const std::vector<Edit>& edits);

  // It must not outlive these.
  [[nodiscard]] std::unique_ptr<Engine> new_engine() const;

 private:
  void replace(std::string_view file, std::string text);
  void retarget(const OperatorDefinition& definition, Target target);

  std::map<std::string_view, std::string> texts_;
  SourceTree tree_;
};

class ModelEngine {
 public:
  explicit ModelEngine(const bench::Gpu& gpu, const std::vector<Edit>& edits = {})
      : gpu_(gpu), sources_(gpu.environment().targets.front(), edits), engine_(sources_.new_engine()) {}

  Engine& engine() { return *engine_; }
  Subject subject(std::string_view id);

 private:
  const bench::Gpu& gpu_;
  ModelSources sources_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace ingot::test
