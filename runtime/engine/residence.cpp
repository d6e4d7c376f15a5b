#include "runtime/engine/residence.h"

namespace ingot {

Residence::Residence(const Driver& driver, int ordinal)
    : driver_(driver), ordinal_(ordinal), handle_(driver.handle(ordinal)), invalid_data_(driver_) {
  const CaptureExemption exemption(driver_);
  driver_.check(driver_.cuDevicePrimaryCtxRetain(&context_, handle_), "opening the device's primary context");
}

Residence::~Residence() {
  try {
    const ContextScope scope(driver_, context_);
    const CaptureExemption exemption(driver_);
    libraries_.clear();
    modules_.clear();
    invalid_data_.clear();
  } catch (const Error&) {
    // At process exit the driver may have shut down first, and has then freed everything itself.
  }
  driver_.cuDevicePrimaryCtxRelease(handle_);
}

void Residence::synchronize() const {
  const ContextScope scope(driver_, context_);
  driver_.check(driver_.cuCtxSynchronize(), "waiting for the device");
}

Module Residence::find(const std::string& code) {
  const std::lock_guard lock(mutex_);
  const auto kept = modules_.find(code);
  return kept != modules_.end() ? kept->second : nullptr;
}

void Residence::keep(const std::string& code, const Module& module) {
  const std::lock_guard lock(mutex_);
  modules_.emplace(code, module);
}

vendor::PlanCache& Residence::plans(vendor::Libraries& libraries, Library library) {
  const std::string& file = libraries.status(library).file;
  std::unique_lock lock(mutex_);
  Lazy<Started>& slot = libraries_[{library, file}];
  lock.unlock();
  const auto start = [&] {
    const ContextScope scope(driver_, context_);
    const CaptureExemption exemption(driver_);
    return std::make_unique<Started>(driver_, context_, libraries, library);
  };
  return slot.get(start).plans;
}

Residence& Residences::on(const Driver& driver, int ordinal) {
  std::unique_lock lock(mutex_);
  Lazy<Residence>& slot = residences_[{driver.library.path(), ordinal}];
  lock.unlock();
  return slot.get([&] { return std::make_unique<Residence>(driver, ordinal); });
}

std::vector<Residence*> Residences::all() {
  const std::lock_guard lock(mutex_);
  std::vector<Residence*> open;
  for (const auto& [place, slot] : residences_) {
    if (Residence* residence = slot.peek()) open.push_back(residence);
  }
  return open;
}

}  // namespace ingot
