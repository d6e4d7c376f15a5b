// Every rank sends its whole input to every other, and sums what it gets. Sending runs a token ahead.
#include "kernels/allreduce_fusion/epilogue.cuh"
#include "kernels/allreduce_fusion/mailbox.cuh"

namespace ingot::kernels::allreduce_fusion {

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  Epilogue epilogue(p);
  join_stream_order(launch);
  const Link& link = p.link;
  Vector own = load_if_live(p.input, place_of(p, first_token()));
  prefetch(p.residual_in, place_of(p, first_token()));
  prefetch(p.input, place_of(p, first_token() + token_step()));
  epilogue.load_constants();
  const bool healthy = begin_call(link);
  const Mailboxes mailboxes(link);
  const auto index_of = [&](Place place, u32 sender) {
    return mailboxes.index_of(place.index / kPieceVectors, sender, place.index % kPieceVectors);
  };
  const auto send = [&](Place place, const Vector& input) {
    const Vector sent = sendable(input);
    if (place.live && healthy) mailboxes.send_to_peers(index_of(place, link.rank), sent);
    return sent;
  };

  own = send(place_of(p, first_token()), own);
  if (healthy) give_notice(link);
  epilogue.prepare();
  u64 peeked = 0;
#pragma unroll 1
  for (u32 token = first_token(); token < p.tokens; token += token_step()) {
    const Place place = place_of(p, token);
    const Place ahead = place_of(p, token + token_step());
    prefetch(p.input, place_of(p, token + 2 * token_step()));
    prefetch(p.residual_in, ahead);
    const Vector residual = load_if_live(p.residual_in, place);
    const Vector next = send(ahead, load_if_live(p.input, ahead));
    Vector sum{};
    if (place.live)
      sum = healthy ? mailboxes.sum(own, index_of(place, 0), p.fp32_acc) : Vector::filled(kStandInWord);
    own = next;
    peeked = ahead.token >= p.tokens ? peek_at_announcement(link) : 0;
    epilogue.finish(place, sum, residual);
  }
  if (healthy) end_call(link, peeked);
  epilogue.conclude(launch);
}

}  // namespace ingot::kernels::allreduce_fusion
