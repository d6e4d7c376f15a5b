#include "runtime/engine/device.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"
#include "runtime/engine/trace.h"

namespace ingot {
namespace {

// The faults of the code itself, for which another build may do.
bool rejects_image(CUresult result) {
  return result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
         result == CUDA_ERROR_INVALID_SOURCE || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
}

}  // namespace

Environment environment_of(const Driver& driver, int ordinal) {
  const GpuInfo gpu = driver.info(ordinal);
  const Architecture architecture = architecture_of(gpu.major, gpu.minor, gpu.name);
  return {architecture,
          targets_of(architecture),
          static_cast<double>(gpu.sm_count),
          static_cast<double>(driver.version.number()),
          gpu.shared_bytes,
          gpu.name};
}

Device::Device(const Driver& driver, int ordinal, Residences& residences, const Registry& registry,
               ProgramStore& store, vendor::Libraries& libraries, Logger& logger, Tally& tally)
    : driver_(driver),
      ordinal_(ordinal),
      environment_(environment_of(driver, ordinal)),
      sources_(registry.sources()),
      store_(store),
      libraries_(libraries),
      logger_(logger),
      tally_(tally),
      handle_(driver.handle(ordinal)),
      residence_(residences.on(driver, ordinal)),
      context_(residence_.context()) {
  environment_.libraries = &libraries;
  for (const Operator& op : registry.operators()) kernels_.emplace_back(op.manifest.programs.size());
  const ContextScope scope = enter();
  const CaptureExemption exemption(driver_);
  invalid_data().add(registry);
}

ContextScope Device::enter(CUstream stream) const {
  if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) return enter();
  CUcontext current = driver_.current_context();
  if (current == context_ || current == nullptr || driver_.current_device() != handle_) return enter();
  // A green context shares the primary one's code, and no other does.
  if (driver_.green_context_sms(stream) == 0) {
    refuse("stream",
           "is a default stream of the thread's context, but Ingot works only in the device's "
           "primary context and its green contexts");
  }
  return {driver_, current};
}

int Device::sm_limit(const Launch& launch) const {
  const int green = driver_.green_context_sms(launch.stream);
  return green != 0 && (launch.max_sms == 0 || green < launch.max_sms) ? green : launch.max_sms;
}

std::unique_ptr<Kernel> Device::load(const Operator& op, const Program& program) {
  const TraceRange range(("load " + program.name()).c_str());
  const Stopwatch stopwatch;
  Builds builds = program.builds_for(environment_.targets);
  std::erase_if(builds, [&](const Build* build) { return !environment_.fits(build); });

  std::unique_ptr<Kernel> kernel;
  store_.serve(program, builds, driver_.version, [&](const Binary& binary) -> std::optional<std::string> {
    const Stopwatch in_driver;
    const ContextScope scope = enter();
    const CaptureExemption exemption(driver_);
    const std::string code = fmt::format("{} {}", binary.key, binary.cubin.compiler.text());
    Module module = residence_.find(code);
    const bool resident = module != nullptr;
    if (!resident) {
      CUmodule loaded = nullptr;
      const CUresult result = driver_.cuModuleLoadData(&loaded, binary.cubin.bytes.data());
      if (rejects_image(result)) return driver_.describe(result);
      if (result != CUDA_SUCCESS) driver_.fail_call(result, "loading " + program.name());
      module.reset(loaded, driver_.cuModuleUnload);
    }
    kernel = std::make_unique<Kernel>(driver_, module.get(), program, *binary.build, invalid_data().of(op));
    if (op.manifest.launch)
      kernel->fix_carve_out(*op.manifest.launch, std::min(environment_.shared_bytes, kMaxSharedBytes));
    if (!resident) residence_.keep(code, module);
    kernel->record = {
        ordinal_,   program.op,      program.id,         std::string(name_of(binary.build->target)),
        binary.key, binary.compiled, stopwatch.seconds()};
    tally_.load_seconds += in_driver.seconds();
    return std::nullopt;
  });
  ++tally_.loads;
  const LoadedProgram& record = kernel->record;
  logger_.info(fmt::format("loaded {} for {} on device {} after {:.2f} ms ({}, key {})", program.name(),
                           record.target, ordinal_, record.seconds * 1e3,
                           record.compiled ? "compiled" : "cached", record.key));
  return kernel;
}

std::unique_ptr<Kernel> Device::load_library(const Operator& op, const Program& program) {
  const TraceRange range(("load " + program.name()).c_str());
  const Stopwatch stopwatch;
  plans(*program.library);
  const Build& build = *program.builds_for(environment_.targets).front();
  auto kernel = std::make_unique<Kernel>(driver_, program, build);
  kernel->record = {ordinal_,
                    program.op,
                    program.id,
                    std::string(name_of(build.target)),
                    proof_key(sources_, op.manifest, program, build),
                    false,
                    stopwatch.seconds()};
  ++tally_.loads;
  const LibraryStatus& status = libraries_.status(*program.library);
  logger_.info(fmt::format("loaded {} on device {} after {:.2f} ms ({} {}, at {})", program.name(), ordinal_,
                           kernel->record.seconds * 1e3, title_of(*program.library), status.version->text(),
                           status.file));
  return kernel;
}

vendor::PlanCache& Device::plans(Library library) {
  return *plans_[static_cast<std::size_t>(library)].get(
      [&] { return std::make_unique<vendor::PlanCache*>(&residence_.plans(libraries_, library)); });
}

unsigned Device::persistent_blocks(const Build& build, std::int64_t useful_clusters,
                                   const Launch& launch) const {
  auto sms = static_cast<std::int64_t>(environment_.sm_count);
  if (const int limit = sm_limit(launch); limit > 0) sms = std::min<std::int64_t>(sms, limit);
  const std::int64_t clusters = std::min(sms * build.blocks_per_sm / build.cluster, useful_clusters);
  return static_cast<unsigned>(std::max<std::int64_t>(clusters, 1) * build.cluster);
}

void Device::list_loaded(std::vector<LoadedProgram>& records) const {
  for (const auto& of_operator : kernels_) {
    for (const Lazy<Kernel>& slot : of_operator) {
      if (const Kernel* kernel = slot.peek()) records.push_back(kernel->record);
    }
  }
}

}  // namespace ingot
