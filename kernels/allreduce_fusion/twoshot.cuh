// The pieces of the message are dealt to the ranks in turn. Each rank sends every piece to its owner, which
// sends the sum to all. In a mailbox, the sums follow the pieces that its rank owns.
#include "kernels/allreduce_fusion/epilogue.cuh"
#include "kernels/allreduce_fusion/mailbox.cuh"

namespace ingot::kernels::allreduce_fusion {

struct Owner {
  u32 rank;
  u32 turn;  // how many earlier pieces it owns

  __forceinline__ Owner(const Link& link, Place place) {
    const u32 piece = place.index / kPieceVectors;
    turn = __umulhi(piece, link.world_reciprocal);
    rank = piece - turn * link.world;
  }
};

class TwoShot {
 public:
  __forceinline__ explicit TwoShot(const Params& p) : p_(p), mailboxes_(p.link) {}

  // Returns what it sent.
  __forceinline__ Vector scatter(Place place, const Vector& input) const {
    const Vector sent = sendable(input);
    const Owner owner(p_.link, place);
    if (place.live && !has_failed() && owner.rank != p_.link.rank) {
      mailboxes_.send(owner.rank, mailboxes_.index_of(owner.turn, p_.link.rank, place.index % kPieceVectors),
                      sent);
    }
    return sent;
  }

  // Returns the sum if this rank owns the piece.
  __forceinline__ Vector reduce(Place place, const Vector& own) const {
    const Owner owner(p_.link, place);
    if (!place.live || has_failed() || owner.rank != p_.link.rank) return {};
    const u32 first = mailboxes_.index_of(owner.turn, 0, place.index % kPieceVectors);
    const Vector sum = sendable(mailboxes_.sum(own, first, p_.fp32_acc));
    // Peers must hear the alarm, and not take NaN for a result.
    if (!has_failed()) mailboxes_.send_to_peers(index_of_sum(place), sum);
    return sum;
  }

  __forceinline__ Vector collect(Place place, const Vector& reduced_here) const {
    if (!place.live) return {};
    if (has_failed()) return Vector::filled(kStandInWord);
    const Owner owner(p_.link, place);
    return owner.rank == p_.link.rank ? reduced_here : mailboxes_.receive(owner.rank, index_of_sum(place));
  }

 private:
  __forceinline__ u32 index_of_sum(Place place) const { return p_.link.first_sum + place.index; }

  const Params& p_;
  Mailboxes mailboxes_;
};

// Each step runs a token ahead of the next, so that a long message waits for the link's latency only once.
INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  Epilogue epilogue(p);
  join_stream_order(launch);
  Vector own = load_if_live(p.input, place_of(p, first_token()));
  prefetch(p.input, place_of(p, first_token() + token_step()));
  epilogue.load_constants();
  const bool healthy = begin_call(p.link);
  const TwoShot steps(p);

  own = steps.scatter(place_of(p, first_token()), own);
  if (healthy) give_notice(p.link);
  epilogue.prepare();
  Vector reduced{};
#pragma unroll 1
  for (u32 token = first_token(); token < p.tokens + token_step(); token += token_step()) {
    // On the first pass this wraps round, and so is not live.
    const Place behind = place_of(p, token - token_step());
    const Place ahead = place_of(p, token + token_step());
    prefetch(p.input, place_of(p, token + 2 * token_step()));
    prefetch(p.residual_in, place_of(p, token));
    const Vector next = steps.scatter(ahead, load_if_live(p.input, ahead));
    const Vector next_reduced = steps.reduce(place_of(p, token), own);
    own = next;
    const Vector residual = load_if_live(p.residual_in, behind);
    if (behind.token < p.tokens) epilogue.finish(behind, steps.collect(behind, reduced), residual);
    reduced = next_reduced;
  }
  if (!has_failed()) end_call(p.link);
  epilogue.conclude(launch);
}

}  // namespace ingot::kernels::allreduce_fusion
