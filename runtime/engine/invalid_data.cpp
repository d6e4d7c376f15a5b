#include "runtime/engine/invalid_data.h"

#include <algorithm>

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
    case kNoToken: return "a row with no token to draw";
    case kSetting: return "a temperature, top_k, top_p or min_p that is out of range";
    case kDraftToken: return "a draft token outside the vocabulary";

    case kCount: break;
  }
  return {};
}

}  // namespace

InvalidDataCounts::InvalidDataCounts(const Driver& driver, const Registry& registry)
    : registry_(registry),
      reported_(registry.operators().size() * kCauses),
      counts_(nullptr, driver.cuMemFreeHost) {
  void* memory = nullptr;
  driver.check(
      driver.cuMemHostAlloc(&memory, reported_.size() * sizeof(kernels::u64), CU_MEMHOSTALLOC_DEVICEMAP),
      "allocating the counts of invalid data");
  counts_.reset(static_cast<kernels::u64*>(memory));
  std::fill_n(counts_.get(), reported_.size(), 0);
}

std::uint64_t InvalidDataCounts::count(std::size_t index) const {
  return std::atomic_ref(counts_.get()[index]).load(std::memory_order_relaxed);
}

std::uint64_t InvalidDataCounts::total() const {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < reported_.size(); ++i) sum += count(i);
  return sum;
}

Strings InvalidDataCounts::take_news() {
  Strings news;
  for (std::size_t i = 0; i < reported_.size(); ++i) {
    const std::uint64_t now = count(i);
    if (const std::uint64_t before = reported_[i].exchange(now); now > before) {
      news.push_back(fmt::format("{} met {} (count: {})", registry_.operators()[i / kCauses].manifest.op,
                                 words_for(static_cast<kernels::Cause>(i % kCauses)), now - before));
    }
  }
  return news;
}

}  // namespace ingot
