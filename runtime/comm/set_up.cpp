#include "runtime/comm/set_up.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/hash.h"
#include "runtime/comm/digest.h"

namespace ingot::comm {
namespace {

using kernels::u32;
using kernels::u64;
using kernels::allreduce_fusion::kMaxRanks;
using kernels::allreduce_fusion::kVectorBytes;

constexpr double kLongestTimeout = 1e6;
// For other processes to unmap. It is short, since running out only puts off the freeing.
constexpr double kLongestFarewell = 5;

template <std::size_t kLength>
struct FixedText {
  std::array<char, kLength + 1> characters{};

  void set(std::string_view text) { text.copy(characters.data(), kLength); }
  [[nodiscard]] std::string get() const {
    return {characters.begin(), std::find(characters.begin(), characters.end(), '\0')};
  }
};

// Empty if nothing went wrong.
using Complaint = FixedText<511>;

// Without these there can be no exchange, so only this rank hears of them.
void check_membership(const CommunicatorOptions& options) {
  if (options.world < 1 || options.world > static_cast<int>(kMaxRanks)) {
    refuse("world", "must be from 1 to {}, not {}", kMaxRanks, options.world);
  }
  if (options.world > 1 && !options.all_gather) refuse("all_gather", "is needed for more than one rank");
}

std::int64_t checked_capacity(const CommunicatorOptions& options) {
  const std::int64_t most = kLargestMessageBytes / element_bytes(options.type);
  if (options.hidden < 1 || options.hidden > most)
    refuse("hidden", "must be from 1 to {}, not {}", most, options.hidden);
  if (options.max_tokens < 1 || options.max_tokens > most / options.hidden) {
    refuse("max_tokens", "must be from 1 to {}, which is 1 GiB, not {}", most / options.hidden,
           options.max_tokens);
  }
  return options.max_tokens * options.hidden * element_bytes(options.type);
}

void check_own_options(const CommunicatorOptions& options) {
  if (options.rank < 0 || options.rank >= options.world) {
    refuse("rank", "must be from 0 to {}, not {}", options.world - 1, options.rank);
  }
  if (options.max_sms < 0) refuse("max_sms", "must not be negative, but it is {}", options.max_sms);
  if (!(options.timeout_seconds > 0 && options.timeout_seconds <= kLongestTimeout)) {
    refuse("timeout_seconds", "must be above 0 and at most {}, not {}", kLongestTimeout,
           options.timeout_seconds);
  }
}

// Loading can wait for running kernels, and so for a rank whose own load is holding it up. A compile would
// also outlast a peer's patience.
void load_programs(Engine& engine, int ordinal, const Operator& op, const CommunicatorOptions& options) {
  engine.preload(ordinal, op.manifest.op);
  if (options.world == 1 || options.no_preload) return;
  try {
    engine.preload(ordinal, {});
  } catch (const Error&) {
    // A cache may hold only what a server calls. A call that needs the rest gets this error itself.
  }
}

}  // namespace

// The first four fields never move, so that ranks of different versions can tell.
struct SetUp::Offer {
  int rank = 0;
  int world = 0;
  Complaint complaint;
  FixedText<2 * kDigestBytes> kernels;

  FixedText<2 * kDigestBytes> routes;
  std::int64_t capacity_bytes = 0;
  u64 timeout_ns = 0;
  int sms = 0;
  bool has_nccl = false;
  bool no_peer_memory = false;
  bool p2p_disabled = false;
  bool batch_invariant = false;
  RegionTicket region;
};

// Messages of one size, whatever the version, since an all-gather of unequal sizes overruns or hangs.
template <class Message>
std::vector<Message> SetUp::exchange(const Message& mine) const {
  if (options_.world == 1) return {mine};
  struct Envelope {
    Message message;
    std::array<char, 1024 - sizeof(Message)> unused{};
  };
  static_assert(std::is_trivially_copyable_v<Envelope> && sizeof(Envelope) == 1024);
  const Envelope sent{mine};
  std::vector<Envelope> received(static_cast<std::size_t>(options_.world));
  options_.all_gather(&sent, received.data(), sizeof(Envelope));
  std::vector<Message> all;
  all.reserve(received.size());
  for (const Envelope& envelope : received) all.push_back(envelope.message);
  return all;
}

void SetUp::run() {
  check_membership(options_);
  Offer offer;
  offer.rank = options_.rank;
  offer.world = options_.world;
  try {
    prepare(offer);
  } catch (const std::exception& error) {
    offer.complaint.set(error.what());
    exchange(offer);
    throw;
  }
  const std::vector<Offer> offers = exchange(offer);
  agree(offers);
  if (group_.why_no_peer_memory_.empty()) map_regions(offers);
  if (group_.why_no_peer_memory_.empty()) return;
  group_.peer_memory_.reset();
  if (!group_.why_no_nccl_.empty()) {
    fail(ErrorCode::peer_failed, "the ranks have no way to communicate: {}, and {}",
         group_.why_no_peer_memory_, group_.why_no_nccl_);
  }
}

void SetUp::prepare(Offer& offer) {
  check_own_options(options_);
  offer.capacity_bytes = checked_capacity(options_);
  offer.timeout_ns = static_cast<u64>(options_.timeout_seconds * 1e9);
  offer.has_nccl = options_.nccl_comm != nullptr;
  offer.no_peer_memory = options_.no_peer_memory;

  Engine& engine = group_.engine();
  group_.ordinal_ = options_.device == kCurrentDevice ? engine.driver().current_device() : options_.device;
  const SharedDevice& device = group_.device_ = SharedDevice(group_.engine_, &engine.device(group_.ordinal_));
  offer.p2p_disabled = engine.settings().p2p_disabled && options_.world > 1;
  offer.batch_invariant = engine.settings().batch_invariant;
  load_programs(engine, group_.ordinal_, op_, options_);
  offer.kernels.set(to_hex(kernels_digest(op_, engine.registry().sources())));
  offer.routes.set(to_hex(routes_digest(op_, device->environment())));
  offer.sms = static_cast<int>(device->environment().sm_count);
  if (const int limit = device->sm_limit({.max_sms = options_.max_sms}))
    offer.sms = std::min(offer.sms, limit);

  const ContextScope scope = device->enter();
  const CaptureExemption exemption(device->driver());
  if (offer.has_nccl) {
    group_.nccl_.emplace(engine.settings().nccl, options_.nccl_comm, options_.rank, options_.world);
    group_.nccl_scratch_ = allocate(device, 2 * static_cast<std::size_t>(offer.capacity_bytes));
  }
  if (offer.no_peer_memory || offer.p2p_disabled) return;
  group_.link_.mailbox_vectors =
      mailbox_vectors(kernels::ceil_div<std::int64_t>(offer.capacity_bytes, kVectorBytes), options_.world);
  group_.peer_memory_.emplace(Region::create(device, group_.link_.mailbox_vectors,
                                             std::min(options_.timeout_seconds, kLongestFarewell)));
  offer.region = group_.peer_memory_->own().ticket();
  group_.verdict_ = allocate_on_host(device, sizeof(u64));
}

void SetUp::agree(const std::vector<Offer>& offers) {
  for (std::size_t rank = 0; rank < offers.size(); ++rank) {
    if (const std::string complaint = offers[rank].complaint.get(); !complaint.empty()) {
      fail(ErrorCode::peer_failed, "rank {} could not set up: {}", rank, complaint);
    }
  }
  const Offer& first = offers.front();
  group_.sms_ = first.sms;
  for (int rank = 0; const Offer& offer : offers) {
    if (offer.rank != rank || offer.world != options_.world) {
      fail(ErrorCode::peer_failed, "the all-gather's rank {} of {} calls itself rank {} of {}", rank,
           options_.world, offer.rank, offer.world);
    }
    if (offer.kernels.get() != first.kernels.get()) {
      fail(ErrorCode::peer_failed, "rank {} has another version of Ingot than rank 0", rank);
    }
    if (offer.routes.get() != first.routes.get()) {
      fail(ErrorCode::peer_failed,
           "rank {} has other routes than rank 0; compare `ingot routes dump --op {}`", rank,
           op_.manifest.op);
    }
    if (offer.capacity_bytes != first.capacity_bytes) {
      fail(ErrorCode::peer_failed, "rank {} has a largest message of {} bytes, but rank 0 of {}", rank,
           offer.capacity_bytes, first.capacity_bytes);
    }
    group_.sms_ = std::min(group_.sms_, offer.sms);
    group_.link_.timeout_ns = std::max(group_.link_.timeout_ns, offer.timeout_ns);
    group_.batch_invariant_ = group_.batch_invariant_ || offer.batch_invariant;
    if (!offer.has_nccl && group_.why_no_nccl_.empty()) {
      group_.why_no_nccl_ = fmt::format("rank {} has no 'nccl_comm'", rank);
    }
    if ((offer.no_peer_memory || offer.p2p_disabled) && group_.why_no_peer_memory_.empty()) {
      group_.why_no_peer_memory_ = fmt::format(
          "rank {} has set {}", rank,
          offer.no_peer_memory ? "'no_peer_memory'" : "NCCL_P2P_DISABLE, or NCCL_P2P_LEVEL to LOC");
    }
    ++rank;
  }
  group_.capacity_bytes_ = first.capacity_bytes;
  group_.link_.rank = static_cast<u32>(options_.rank);
  group_.link_.world = static_cast<u32>(options_.world);
  group_.link_.world_reciprocal = static_cast<u32>(kernels::ceil_div<u64>(u64{1} << 32, group_.link_.world));
}

void SetUp::try_on_all(const std::function<void()>& step) {
  if (!group_.why_no_peer_memory_.empty()) return;
  Complaint own;
  try {
    const ContextScope scope = group_.device_->enter();
    const CaptureExemption exemption(group_.device_->driver());
    step();
  } catch (const std::exception& error) {
    own.set(fmt::format("rank {} {}", options_.rank, error.what()));
  }
  for (const Complaint& complaint : exchange(own)) {
    if (group_.why_no_peer_memory_.empty()) group_.why_no_peer_memory_ = complaint.get();
  }
}

void SetUp::map_regions(const std::vector<Offer>& offers) {
  PeerMemory& memory = group_.peer_memory_.value();
  try_on_all([&] {
    try {
      for (const Offer& offer : offers) memory.reach(group_.device_, offer.region);
    } catch (const Error& error) {
      fail(error.code(), "cannot map the memory of rank {}: {}", memory.size(), error.what());
    }
  });
  memory.own().lessor().stop_leasing();
  try_on_all([&] { memory.greet_as(group_.link_.rank); });
  try_on_all([&] {
    if (const std::size_t rank = memory.first_unheard(); rank != memory.size())
      fail(ErrorCode::peer_failed, "did not get what rank {} wrote to its memory", rank);
  });
  if (!group_.why_no_peer_memory_.empty()) return;
  for (std::size_t rank = 0; rank < memory.size(); ++rank) group_.link_.ranks[rank] = memory[rank];
  group_.link_.verdict = static_cast<u64*>(group_.verdict_.get());
}

}  // namespace ingot::comm
