#include "runtime/engine/engine.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/catalog/launch_shapes.h"
#include "runtime/engine/trace.h"
#include "runtime/route/backends.h"

namespace ingot {

void fail_no_route(const Operator& op, const Environment& environment, const FeatureValues& values) {
  if (const std::optional<std::size_t> feature = op.manifest.backend_feature;
      feature && values[*feature] != 0) {
    const std::string backend = op.manifest.features[*feature].format(values[*feature]);
    if (const std::string reason = backend_obstacle(backend, op.manifest, environment, values);
        !reason.empty()) {
      fail(ErrorCode::no_route, "the backend is pinned to {}, where no program of {} can run {}: {}", backend,
           op.manifest.op, op.manifest.features.describe(values), reason);
    }
  }
  std::vector<PassedOver> trace;
  route(op.rules, op.manifest.features, environment, values, &trace);
  std::string reasons;
  for (const PassedOver& step : trace) {
    reasons += '\n' + printable(fmt::format("  rule '{}'{} {}", step.rule->id,
                                            step.program != nullptr ? ": program " + step.program->id : "",
                                            step.reason));
  }
  throw Error(ErrorCode::no_route, fmt::format("no program of {} can run {}{}", op.manifest.op,
                                               printable(op.manifest.features.describe(values)), reasons));
}

std::string why_unrouted(const Operator& op, const Environment& environment, FeatureValues values) {
  environment.describe_in(values);
  std::vector<PassedOver> trace;
  if (route(op.rules, op.manifest.features, environment, values, &trace).program != nullptr) return {};
  // The last rules are the most general.
  const auto last = std::find_if(trace.rbegin(), trace.rend(),
                                 [](const PassedOver& step) { return step.program != nullptr; });
  return last != trace.rend() ? last->program->id + " " + last->reason : "no rule matches";
}

Route route_launch(const Operator& op, const Program& program, const Environment& environment,
                   const FeatureValues& values, std::string_view pinned, std::vector<PassedOver>* trace) {
  const LaunchShapes& launch = op.manifest.launch.value();
  if (pinned.empty()) {
    return route(op.launch_rules, op.manifest.features, environment, launch.settled_by(program, values),
                 trace);
  }
  const Program* shape = find_program(launch.shapes, pinned);
  if (shape == nullptr)
    refuse("program", "names an unknown launch shape '{}'; {}", pinned, describe_shapes(launch));
  if (!can_run(*shape, environment, values)) {
    refuse("program", "pins the launch shape {}, which {}", pinned,
           obstacle(*shape, op.manifest.features, environment, values));
  }
  return {shape};
}

Engine::Engine(Settings settings, SourceTree sources, Definitions definitions)
    : settings_(std::move(settings)),
      logger_(settings_.log),
      registry_(std::move(sources), definitions, settings_.route_files, settings_.operator_dirs),
      store_(settings_, registry_.sources(), logger_, tally_),
      libraries_(std::make_shared<vendor::Libraries>(settings_.library_files, settings_.search)) {
  registry_.settle_backends(settings_);
  if (!settings_.record_shapes.empty())
    recorder_.emplace(settings_.record_shapes, logger_, settings_.cache.patience);
}

void Engine::move_into(std::shared_ptr<Residences> residences) {
  residences_ = std::move(residences);
  for (Residence* gpu : residences_->all()) gpu->invalid_data().restart();
}

Device& Engine::device(int ordinal) {
  Gpus& all = gpus();
  if (ordinal == kCurrentDevice) ordinal = all.driver.current_device();
  if (ordinal < 0 || ordinal >= all.driver.device_count) {
    refuse("device", "must be below the number of visible GPUs, {}, and not negative; it is {}",
           all.driver.device_count, ordinal);
  }
  return all.devices[static_cast<std::size_t>(ordinal)].get([&] {
    return std::make_unique<Device>(all.driver, ordinal, *residences_, registry_, store_, *libraries_,
                                    logger_, tally_);
  });
}

const Program& Engine::choose(const Device& device, const Operator& op, FeatureValues& values,
                              std::string_view pinned) {
  const Environment& environment = device.environment();
  environment.describe_in(values);
  if (!pinned.empty()) {
    const Program& program = op.program(pinned);
    if (!can_run(program, environment, values)) {
      refuse("program", "pins {}, which {}", program.id,
             obstacle(program, op.manifest.features, environment, values));
    }
    return program;
  }
  const Route chosen = route(op.rules, op.manifest.features, environment, values);
  if (chosen.program == nullptr) fail_no_route(op, environment, values);
  if (chosen.fell_through) tally_.fallbacks.fetch_add(1, std::memory_order_relaxed);
  return *chosen.program;
}

void Engine::preload(int ordinal, std::string_view op_name) {
  const std::size_t slash = op_name.find('/');
  const std::vector<const Operator*> operators = registry_.matching_with_callees(op_name.substr(0, slash));
  const Program* const only =
      slash == op_name.npos ? nullptr : &operators.front()->program(op_name.substr(slash + 1));
  const TraceRange range("preload");
  Device& gpu = device(ordinal);
  bool any = false;
  std::exception_ptr first_failure;
  for (const Operator* op : operators) {
    for (const Program* program : gpu.environment().programs_of(op->manifest)) {
      if (only != nullptr && program != only) continue;
      any = true;
      try {
        gpu.kernel(*op, *program);
      } catch (const Error&) {
        if (!first_failure) first_failure = std::current_exception();
      }
    }
  }
  if (first_failure) std::rethrow_exception(first_failure);
  if (!any) {
    fail(ErrorCode::no_route, "{} has no program for {} ({})", op_name.empty() ? "Ingot" : op_name,
         gpu.environment().gpu_name, name_of(gpu.environment().architecture));
  }
}

std::vector<Device*> Engine::open_devices() const {
  std::vector<Device*> open;
  if (const Gpus* all = gpus_.peek()) {
    for (const Lazy<Device>& slot : all->devices) {
      if (Device* gpu = slot.peek()) open.push_back(gpu);
    }
  }
  return open;
}

void Engine::check() {
  const std::vector<Residence*> devices = residences_->all();
  for (const Residence* gpu : devices) gpu->synchronize();
  Strings causes;
  for (Residence* gpu : devices) {
    for (const std::string& cause : gpu->invalid_data().take_news())
      causes.push_back(fmt::format("on device {}, {}", gpu->ordinal(), cause));
  }
  if (!causes.empty()) fail(ErrorCode::invalid_data, "some outputs are invalid: {}", join(causes, "; "));
}

Counters Engine::counters() const {
  std::uint64_t invalid_data = 0;
  for (Residence* gpu : residences_->all()) invalid_data += gpu->invalid_data().total();
  return {tally_.hits,
          tally_.misses,
          tally_.compiles,
          tally_.compile_failures,
          tally_.loads,
          tally_.fallbacks,
          store_.cache().damaged_count(),
          tally_.compile_seconds,
          tally_.load_seconds,
          invalid_data};
}

std::vector<LoadedProgram> Engine::loaded_programs() const {
  std::vector<LoadedProgram> records;
  for (const Device* gpu : open_devices()) gpu->list_loaded(records);
  return records;
}

Engine& engine_of(Runtime& runtime) {
  if (!runtime.engine_) refuse("runtime", "has been moved from");
  return *runtime.engine_;
}

}  // namespace ingot
