// What a Runtime is made of: route, fetch or compile, load. Operators launch what it selects.
#pragma once

#include <vector>

#include "runtime/engine/device.h"
#include "runtime/engine/shape_recorder.h"

namespace ingot {

// Throws Error(no_route) with why each rule and program, or else the named back end, was passed over.
[[noreturn]] void fail_no_route(const Operator& op, const Environment& environment,
                                const FeatureValues& values);

// In one line, why the table has no program for a call whose features are complete. Empty if it has one.
std::string why_unrouted(const Operator& op, const Environment& environment, FeatureValues values);

// The launch shape for a call that `program` is to run: the pinned one, with no rule, or the table's choice.
// `values` must describe the environment too.
Route route_launch(const Operator& op, const Program& program, const Environment& environment,
                   const FeatureValues& values, std::string_view pinned = {},
                   std::vector<PassedOver>* trace = nullptr);

// Prepared calls share in owning it.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  Engine(Settings settings, SourceTree sources, Definitions definitions);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Registry& registry() const { return registry_; }
  ProgramStore& store() { return store_; }
  LibraryProbe& libraries() { return *libraries_; }

  // Before any device is opened: takes the place of the runtimes that have used these, with counts from zero.
  void move_into(std::shared_ptr<Residences> residences);

  // These open the driver, and the device, on first use.
  const Driver& driver() { return gpus().driver; }
  Device& device(int ordinal);

  // For a call whose features are complete: the pinned program, or the table's choice.
  const Program& choose(const Device& device, const Operator& op, FeatureValues& values,
                        std::string_view pinned);
  // The same, loaded.
  const Kernel& select(Device& device, const Operator& op, FeatureValues& values, std::string_view pinned) {
    return device.kernel(op, choose(device, op, values, pinned));
  }

  // If shapes are being recorded.
  void record(const Operator& op, const FeatureValues& given, const FeatureValues& completed) {
    if (recorder_) recorder_->note(op, given, completed);
  }

  void preload(int ordinal, std::string_view op_name);
  void check();
  [[nodiscard]] Counters counters() const;
  [[nodiscard]] std::vector<LoadedProgram> loaded_programs() const;

 private:
  struct Gpus {
    explicit Gpus(const std::string& driver_path)
        : driver(driver_path), devices(static_cast<std::size_t>(driver.device_count)) {}

    Driver driver;
    std::vector<Lazy<Device>> devices;
  };

  Gpus& gpus() {
    return gpus_.get([&] { return std::make_unique<Gpus>(settings_.driver); });
  }

  [[nodiscard]] std::vector<Device*> open_devices() const;

  Settings settings_;
  Logger logger_;
  Tally tally_;
  Registry registry_;
  ProgramStore store_;
  std::shared_ptr<vendor::Libraries> libraries_;
  std::shared_ptr<Residences> residences_ = std::make_shared<Residences>();
  std::optional<ShapeRecorder> recorder_;
  Lazy<Gpus> gpus_;
};

// Throws Error(invalid_argument) for a runtime that has been moved from.
Engine& engine_of(Runtime& runtime);

}  // namespace ingot
