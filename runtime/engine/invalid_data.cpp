#include "runtime/engine/invalid_data.h"

#include <algorithm>
#include <atomic>

#include "runtime/base/error.h"

namespace ingot {
namespace {

std::string_view words_for(kernels::Cause cause) {
  using enum kernels::Cause;
  switch (cause) {
    case kLabel: return "a label in m_indices that is neither -1 nor an expert";
    case kRowCount: return "a masked count that is negative or above the rows of a group";
    case kRowOffsets: return "indptr offsets that fall, or lie outside the rows";
    case kExpertId: return "an expert id in topk_ids that is neither -1 nor an expert";
    case kSlotRow: return "a slot whose row is neither -1 nor a row of d, as for a bad expert id";
    case kUnequalWeightScales: return "weight scales that differ within a block of 128 rows";
    case kScaleNotPackable:
      return "a scale that is neither 0 nor a power of two, so that UE8M0 cannot hold it";

    case kNotFinite: return "a value that is NaN or infinite";
    case kGlobalScale: return "a global scale that is not positive and finite";

    case kRowIndex: return "an index that names no row";
    case kScore: return "a row that holds NaN, +inf or an impossible probability";
    case kNoToken: return "a row with no token to draw";
    case kSetting:
      return "a negative or infinite temperature, or a NaN temperature, top_p or min_p, or a bad penalty, "
             "bias or banned token";
    case kDraftToken: return "a draft token past the vocabulary";

    case kScaleFactor: return "a scale_factor that is not positive and finite";
    case kPeerLate: return "a peer rank that is dead or did not come in time";
    case kPeerMismatch: return "a peer rank that made another call";

    case kRouterLogit: return "router logits or a score_bias with NaN or +inf, or logits that are all -inf";
    case kWeight:
      return "a weight, scale or bias that is NaN or infinite, or a scale that its format cannot hold";

    case kCount: break;
  }
  return {};
}

}  // namespace

void InvalidDataCounts::add(const Registry& registry) {
  const std::lock_guard lock(mutex_);
  Strings names = registry.names();
  std::erase_if(names, [&](const std::string& name) { return by_operator_.contains(name); });
  if (names.empty()) return;
  void* memory = nullptr;
  driver_.check(driver_.cuMemHostAlloc(&memory, names.size() * kCauses * sizeof(kernels::u64),
                                       CU_MEMHOSTALLOC_DEVICEMAP),
                "allocating the counts of invalid data");
  memory_.emplace_back(memory, driver_.cuMemFreeHost);
  auto* next = static_cast<kernels::u64*>(memory);
  for (const std::string& name : names) {
    by_operator_.emplace(name, Counts{next});
    next = std::fill_n(next, kCauses, 0);
  }
}

void InvalidDataCounts::clear() {
  const std::lock_guard lock(mutex_);
  by_operator_.clear();
  memory_.clear();
}

kernels::u64* InvalidDataCounts::of(const Operator& op) const {
  const std::lock_guard lock(mutex_);
  return by_operator_.at(op.manifest.op).now;
}

std::uint64_t InvalidDataCounts::Counts::read(std::size_t cause) const {
  return std::atomic_ref(now[cause]).load(std::memory_order_relaxed);
}

std::uint64_t InvalidDataCounts::total() const {
  const std::lock_guard lock(mutex_);
  std::uint64_t sum = 0;
  for (const auto& [op, counts] : by_operator_) {
    for (std::size_t cause = 0; cause < kCauses; ++cause) sum += counts.read(cause);
  }
  return sum - forgotten_;
}

Strings InvalidDataCounts::take_news() {
  const std::lock_guard lock(mutex_);
  Strings news;
  for (auto& [op, counts] : by_operator_) {
    for (std::size_t cause = 0; cause < kCauses; ++cause) {
      const std::uint64_t now = counts.read(cause);
      if (const std::uint64_t before = std::exchange(counts.reported[cause], now); now > before) {
        news.push_back(fmt::format("{} met {} (count: {})", op, words_for(static_cast<kernels::Cause>(cause)),
                                   now - before));
      }
    }
  }
  return news;
}

void InvalidDataCounts::restart() {
  const std::lock_guard lock(mutex_);
  forgotten_ = 0;
  for (auto& [op, counts] : by_operator_) {
    for (std::size_t cause = 0; cause < kCauses; ++cause)
      forgotten_ += counts.reported[cause] = counts.read(cause);
  }
}

}  // namespace ingot
