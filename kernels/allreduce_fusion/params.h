// The one argument of each allreduce_fusion program, and the memory that ranks share. Host and device both
// compile this file. docs/allreduce.md says why the protocol is right.
#pragma once

#include "kernels/common/element.h"
#include "kernels/common/fp4_scales.h"

namespace ingot::kernels::allreduce_fusion {

constexpr u32 kMaxRanks = 16;
// A thread takes one vector of each row. In two-shot, each piece of the message has a rank that sums it.
constexpr u32 kVectorBytes = 16;
constexpr u32 kPieceVectors = 32;
constexpr u32 kMaxRowVectors = 8 * 1024;

// The Lamport sentinel, which fills a mailbox until data comes. It is NaN in every type, so a sender may put
// another NaN in its place.
constexpr u32 kEmptyWord = 0xFFFFFFFF;
constexpr u32 kStandInWord = 0x7FFF7FFF;

enum class Quantizer : u32 { kNone, kStaticFp8, kNvfp4, kGroupFp8, kTokenFp8 };

// The blocks of a call add exactly this to `tickets`, so its upper half counts calls.
constexpr u32 kTicketsPerCall = 1 << 16;
// Near the wrap, so that every short run crosses it. Its first tags are not those of zeroed notices.
constexpr u32 kFirstTicket = 0xFFF0U * kTicketsPerCall;

// A notice says which call a rank is in: a tag, which is the count's low byte, above the call's signature.
constexpr u32 kSignatureBits = 49;
constexpr u64 kSignatureMask = (u64{1} << kSignatureBits) - 1;

// An alarm is 0, or the culprit's signature, the culprit, the rank that saw it, and the fault.
enum class Fault : u32 { kNone, kAbsent, kStalled, kMismatched };
constexpr u32 kCulpritShift = kSignatureBits;
constexpr u32 kWitnessShift = kCulpritShift + 4;
constexpr u32 kFaultShift = kWitnessShift + 4;

// The start of each rank's shared memory. Two mailboxes follow it, which calls use in turn.
struct alignas(512) Control {
  // By mailbox, then sender. An announcement is a notice that comes early, and orders nothing.
  u64 announcements[2][kMaxRanks];
  u64 notices[2][kMaxRanks];
  u64 alarm;                 // any rank may raise it
  u32 greetings[kMaxRanks];  // by sender: set-up tries each link with these
  // Only this rank touches these.
  alignas(128) u32 tickets;
  u32 reported;
};

struct Link {
  Control* ranks[kMaxRanks];
  u64* verdict;  // in host memory: the first alarm that this rank saw
  u64 signature;
  u64 timeout_ns;
  u32 mailbox_vectors;
  u32 first_sum;  // where the sums of a two-shot call start in a mailbox
  u32 world;
  u32 world_reciprocal;  // 2^32 / world, rounded up
  u32 rank;
};

struct Params {
  Link link;

  const void* input;
  const void* residual_in;  // null for a plain all-reduce
  const void* gamma;
  const float* scale_factor;
  // Each is written if it is not null.
  void* allreduce_out;
  void* residual_out;
  void* norm_out;
  u8* quant_out;
  void* scale_out;

  u32 tokens;
  u32 hidden;
  u32 row_vectors;
  float inverse_hidden;
  float eps;
  float weight_bias;
  Quantizer quantizer;
  Fp4ScaleMap fp4_scales;
  u32 group_lanes;
  u32 groups;
  bool fp32_acc;
  u32 scale_words;  // of packed scales, whose last column may lack its padding
  // If it is not null, the NCCL programs only copy the input here as FP32.
  void* widened_out;
};

}  // namespace ingot::kernels::allreduce_fusion
