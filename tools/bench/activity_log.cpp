#include "tools/bench/activity_log.h"

#include "runtime/base/error.h"

#ifdef INGOT_HAVE_CUPTI
#include <cupti_activity.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>

#include "runtime/base/shared_library.h"

namespace ingot::bench {
namespace {

constexpr std::array kKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMSET};

// CUPTI's callbacks carry no pointer of ours.
struct Inbox {
  std::mutex mutex;
  std::vector<Activity> activities;
  decltype(cuptiActivityGetNextRecord)* next_record = nullptr;
} inbox;

void provide_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
  *size = std::size_t{1} << 20;
  *buffer = static_cast<std::uint8_t*>(std::aligned_alloc(8, *size));
  *max_records = 0;
}

void read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer, std::size_t /*size*/,
                 std::size_t filled) {
  const std::lock_guard lock(inbox.mutex);
  for (CUpti_Activity* record = nullptr; inbox.next_record(buffer, filled, &record) == CUPTI_SUCCESS;) {
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      const auto* memset = reinterpret_cast<const CUpti_ActivityMemset4*>(record);
      inbox.activities.push_back({{}, memset->start, memset->end});
    } else if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      // Later revisions of the record only add to its end.
      const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel9*>(record);
      inbox.activities.push_back({kernel->name, kernel->start, kernel->end});
    }
  }
  std::free(buffer);
}

std::string find_cupti(const SearchHints& hints) {
  std::string name = fmt::format("libcupti.so.{}", CUDA_VERSION / 1000);
  for (const fs::path& folder : cuda_library_folders(hints, "cuda_cupti")) {
    std::error_code error;
    if (fs::exists(folder / name, error)) return folder / name;
  }
  return name;
}

void check(CUptiResult result) {
  if (result != CUPTI_SUCCESS) {
    fail(ErrorCode::driver_failed, "CUPTI failed with error {}", static_cast<int>(result));
  }
}

}  // namespace

struct ActivityLog::Api {
  SharedLibrary library;
  INGOT_IMPORT(cuptiActivityRegisterCallbacks);
  INGOT_IMPORT(cuptiActivityEnable);
  INGOT_IMPORT(cuptiActivityDisable);
  INGOT_IMPORT(cuptiActivityFlushAll);
  INGOT_IMPORT(cuptiActivityGetNextRecord);
};

ActivityLog::ActivityLog(const SearchHints& hints)
    : api_(std::make_unique<Api>(Api{SharedLibrary(find_cupti(hints), ErrorCode::driver_unavailable)})) {
  inbox.next_record = api_->cuptiActivityGetNextRecord;
  check(api_->cuptiActivityRegisterCallbacks(provide_buffer, read_buffer));
  for (const CUpti_ActivityKind kind : kKinds) check(api_->cuptiActivityEnable(kind));
}

ActivityLog::~ActivityLog() {
  for (const CUpti_ActivityKind kind : kKinds) api_->cuptiActivityDisable(kind);
  api_->cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

std::vector<Activity> ActivityLog::take() {
  check(api_->cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  const std::lock_guard lock(inbox.mutex);
  std::vector<Activity> activities = std::exchange(inbox.activities, {});
  std::sort(activities.begin(), activities.end(),
            [](const Activity& left, const Activity& right) { return left.start_ns < right.start_ns; });
  return activities;
}

}  // namespace ingot::bench

#else

namespace ingot::bench {

struct ActivityLog::Api {};

ActivityLog::ActivityLog(const SearchHints& /*hints*/) {
  fail(ErrorCode::driver_unavailable, "this build was made without CUPTI's headers");
}

ActivityLog::~ActivityLog() = default;

std::vector<Activity> ActivityLog::take() { return {}; }

}  // namespace ingot::bench

#endif
