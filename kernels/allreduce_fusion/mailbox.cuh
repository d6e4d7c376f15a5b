// Lamport-style buffers, whose vectors announce their own arrival: a vector is there once none of its four
// words is the sentinel, and its reader puts the sentinel back.
#pragma once

#include "kernels/allreduce_fusion/call.cuh"
#include "kernels/allreduce_fusion/vector.cuh"

namespace ingot::kernels::allreduce_fusion {

__forceinline__ Vector poll(const Vector* place) {
  Vector v;
  asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.words[0]), "=r"(v.words[1]), "=r"(v.words[2]), "=r"(v.words[3])
               : "l"(place)
               : "memory");
  return v;
}

__forceinline__ void put(Vector* place, const Vector& v) {
  asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(place), "r"(v.words[0]),
               "r"(v.words[1]), "r"(v.words[2]), "r"(v.words[3])
               : "memory");
}

__forceinline__ bool has_arrived(const Vector& v) {
  return max(max(v.words[0], v.words[1]), max(v.words[2], v.words[3])) != kEmptyWord;
}

__forceinline__ Vector sendable(Vector v) {
#pragma unroll
  for (u32& word : v.words) word = word == kEmptyWord ? kStandInWord : word;
  return v;
}

// This call's mailbox on every rank. What is sent must be sendable(). A wait that fails gives NaN.
class Mailboxes {
 public:
  __forceinline__ explicit Mailboxes(const Link& link)
      : link_(link), start_(sizeof(Control) / kVectorBytes + shared().call % 2 * link.mailbox_vectors) {}

  // A mailbox holds each sender's version of piece 0, then of piece 1, and so on.
  [[nodiscard]] __forceinline__ u32 index_of(u32 piece, u32 sender, u32 within) const {
    return (piece * link_.world + sender) * kPieceVectors + within;
  }

  __forceinline__ void send(u32 rank, u32 index, const Vector& v) const { put(place(rank, index), v); }

  // Each rank starts with the next one, so that they do not all crowd one link.
  __forceinline__ void send_to_peers(u32 index, const Vector& v) const {
#pragma unroll 1
    for (u32 step = 1; step < link_.world; ++step) {
      const u32 rank = link_.rank + step;
      send(rank < link_.world ? rank : rank - link_.world, index, v);
    }
  }

  __forceinline__ Vector receive(u32 sender, u32 index) const {
    Vector* const from = place(link_.rank, index);
    Vector v = poll(from);
    for (Patience patience; !has_arrived(v); v = poll(from)) {
      if (patience.exhausted(link_, sender)) return Vector::filled(kStandInWord);
    }
    put(from, Vector::filled(kEmptyWord));
    return v;
  }

  // In the order of the ranks: `own`, and the others' versions, of which sender 0's is at `index`.
  __forceinline__ Vector sum(const Vector& own, u32 index, bool fp32_acc) const {
    if (kElement != Element::fp32 && fp32_acc) return sum_in_batches<true>(own, index);
    return sum_in_batches<false>(own, index);
  }

 private:
  __forceinline__ Vector* place(u32 rank, u32 index) const {
    return reinterpret_cast<Vector*>(link_.ranks[rank]) + (start_ + index);
  }

  // A batch's loads are in flight together. Blocks of 1024 threads have no registers for more.
  static constexpr u32 kBatch = 4;

  // One chain that starts from the last load, or else the compiler waits for each before it issues the next.
  static __forceinline__ bool have_arrived(const Vector (&terms)[kBatch]) {
    u32 greatest = 0;
#pragma unroll
    for (u32 i = kBatch; i-- != 0;) {
#pragma unroll
      for (const u32 word : terms[i].words) greatest = max(greatest, word);
    }
    return greatest != kEmptyWord;
  }

  template <bool kRoundOnce>
  __forceinline__ Vector sum_in_batches(const Vector& own, u32 index) const {
    Sum<kRoundOnce> sum;
#pragma unroll 1
    for (u32 first = 0; first < link_.world; first += kBatch) {
      const auto is_peer = [&](u32 i) { return first + i < link_.world && first + i != link_.rank; };
      Vector* const slots = place(link_.rank, index + first * kPieceVectors);
      Vector terms[kBatch];
      for (Patience patience;;) {
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) {
          terms[i] = is_peer(i) ? poll(slots + i * kPieceVectors) : own;
        }
        if (have_arrived(terms)) break;
        u32 missing = 0;
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) missing = has_arrived(terms[i]) ? missing : i;
        if (patience.exhausted(link_, first + missing)) return Vector::filled(kStandInWord);
      }
#pragma unroll
      for (u32 i = 0; i < kBatch; ++i) {
        if (first + i < link_.world) sum.include(terms[i]);
        if (is_peer(i)) put(slots + i * kPieceVectors, Vector::filled(kEmptyWord));
      }
    }
    return sum.total();
  }

  const Link& link_;
  u32 start_;
};

}  // namespace ingot::kernels::allreduce_fusion
