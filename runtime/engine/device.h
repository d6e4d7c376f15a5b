// One GPU as one runtime sees it, and the programs that it has loaded there.
#pragma once

#include <vector>

#include "runtime/base/lazy.h"
#include "runtime/engine/kernel.h"
#include "runtime/engine/program_store.h"
#include "runtime/engine/registry.h"
#include "runtime/engine/residence.h"

namespace ingot {

// Throws Error(unsupported_device) for a GPU that is none of Ingot's targets.
Environment environment_of(const Driver& driver, int ordinal);

class Device {
 public:
  Device(const Driver& driver, int ordinal, Residences& residences, const Registry& registry,
         ProgramStore& store, vendor::Libraries& libraries, Logger& logger, Tally& tally);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  [[nodiscard]] const Driver& driver() const { return driver_; }
  [[nodiscard]] const Environment& environment() const { return environment_; }
  [[nodiscard]] CUcontext context() const { return context_; }
  [[nodiscard]] int ordinal() const { return ordinal_; }
  InvalidDataCounts& invalid_data() { return residence_.invalid_data(); }

  [[nodiscard]] ContextScope enter() const { return {driver_, context_}; }
  // To launch on the stream. A default stream is that of the thread's context, if that is on this device.
  [[nodiscard]] ContextScope enter(CUstream stream) const;

  // The bound that `max_sms` or the stream's green context puts on a call, or 0 for none.
  [[nodiscard]] int sm_limit(const Launch& launch) const;

  // The program must fit the device. Loads it on first use; other programs are not held up meanwhile.
  const Kernel& kernel(const Operator& op, const Program& program) {
    return kernels_[op.index][program.index].get(
        [&] { return program.library ? load_library(op, program) : load(op, program); });
  }

  // Starts the library on this device on first use.
  vendor::PlanCache& plans(Library library);

  // Blocks for a persistent kernel: whole clusters, as many as there are SMs for, and no more than
  // `useful_clusters`.
  [[nodiscard]] unsigned persistent_blocks(const Build& build, std::int64_t useful_clusters,
                                           const Launch& launch) const;

  void list_loaded(std::vector<LoadedProgram>& records) const;

 private:
  std::unique_ptr<Kernel> load(const Operator& op, const Program& program);
  std::unique_ptr<Kernel> load_library(const Operator& op, const Program& program);

  const Driver& driver_;
  int ordinal_;
  Environment environment_;
  const SourceTree& sources_;
  ProgramStore& store_;
  vendor::Libraries& libraries_;
  Logger& logger_;
  Tally& tally_;
  CUdevice handle_;
  Residence& residence_;
  CUcontext context_;
  std::vector<std::vector<Lazy<Kernel>>> kernels_;  // by operator, then program
  std::vector<Lazy<vendor::PlanCache*>> plans_{kLibraries.size()};
};

}  // namespace ingot
