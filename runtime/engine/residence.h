// What queued kernels and captured graphs point at on a GPU: its primary context, loaded code, the libraries'
// plans and the counts of bad data. Runtimes that share it can be destroyed while their graphs live.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/base/lazy.h"
#include "runtime/engine/invalid_data.h"
#include "runtime/vendor/libraries.h"
#include "runtime/vendor/plan_cache.h"

namespace ingot {

using Module = std::shared_ptr<CUmod_st>;

// Safe to use from several threads.
class Residence {
 public:
  Residence(const Driver& driver, int ordinal);
  Residence(const Residence&) = delete;
  Residence& operator=(const Residence&) = delete;
  ~Residence();

  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] CUcontext context() const { return context_; }
  InvalidDataCounts& invalid_data() { return invalid_data_; }
  void synchronize() const;

  // Null if no such code has been kept.
  Module find(const std::string& code);
  void keep(const std::string& code, const Module& module);

  // Starts the library on first use.
  vendor::PlanCache& plans(vendor::Libraries& libraries, Library library);

 private:
  struct Started {
    Started(const Driver& driver, CUcontext context, vendor::Libraries& libraries, Library library)
        : owner(libraries.shared_from_this()), plans(driver, context, libraries.start(library, driver)) {}

    std::shared_ptr<vendor::Libraries> owner;  // of the functions that the plans call
    vendor::PlanCache plans;
  };

  const Driver driver_;
  int ordinal_;
  CUdevice handle_;
  CUcontext context_ = nullptr;
  InvalidDataCounts invalid_data_;
  std::mutex mutex_;
  std::multimap<std::string, Module> modules_;  // runtimes that load together each keep their own
  std::map<std::pair<Library, std::string>, Lazy<Started>> libraries_;  // by file
};

class Residences {
 public:
  // Opens the device's primary context on first use.
  Residence& on(const Driver& driver, int ordinal);
  std::vector<Residence*> all();

 private:
  std::mutex mutex_;
  std::map<std::pair<std::string, int>, Lazy<Residence>> residences_;  // by the driver's file, and ordinal
};

}  // namespace ingot
