// How the decode kernel shares out a block's work.
//
// A unit is a panel of weights by a tile, and a piece is the part of it that fills a stage. The block's
// pieces are laid end to end, and each warp takes an equal span of them (stream-K). A unit belongs to the
// warp that has its first piece, which adds the sums of any others.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/moe_experts/decode_slots.cuh"

namespace ingot::kernels::moe_experts {

// Units are numbered by panel: first the shared expert's, and then those of each tile in turn. A block takes
// `count` of them at a time, which have at most 32 pieces for each warp.
struct Units {
  u32 first;
  u32 step;
  u32 count;
  u32 shared_panels;
  u32 panels;
  u32 first_panel;
};

// A warp's i-th piece is known to its i-th lane, so that all are worked out at once.
struct Piece {
  enum End : u32 { kGoesOn, kPassesOn, kFinishes };

  // What the whole warp needs to multiply it.
  struct Brief {
    u32 chunks : 4;
    u32 routed : 1;
    u32 end : 2;
    u32 later_warps : 9;  // that have the rest of its unit
    u32 first_chunk : 16;
  };

  Brief brief;
  u32 slots;  // of its tile
  u32 panel;  // from the first
  u32 count;  // of the warp's pieces
  const u8* weights;
  u32 bytes;
  u32 trailer_offset;
  u32 trailer_bytes;

  __forceinline__ Piece(const DecodeParams& p, const Units& units, const Tile* tiles) {
    const Product* const products = p.experts.products + p.first_product;
    const u32 later_shared = units.shared_panels - min(units.first, units.shared_panels);
    const u32 shared_units = min(quotient(later_shared + units.step - 1, units.step), units.count);
    const u32 shared_pieces = shared_units * products[0].splits;
    const u32 all = shared_pieces + (units.count - shared_units) * products[1].splits;
    const u32 span = ceil_div(all, kDecodeWarps);
    const u32 first = min(warp_index() * span, all);
    count = min(span, all - first);

    const u32 index = min(first + lane_index(), all - 1);
    const bool routed = index >= shared_pieces;
    const Product& product = products[routed];
    const u32 of_product = routed ? index - shared_pieces : index;
    const u32 nth = quotient(of_product, product.splits);
    const u32 part = of_product - nth * product.splits;
    const u32 unit =
        units.first + (routed ? shared_units + nth : nth) * units.step - (routed ? units.shared_panels : 0);
    const u32 tile = routed ? quotient(unit, units.panels) : 0;
    panel = unit - tile * units.panels;
    const Tile own = routed && count != 0 ? tiles[tile] : Tile{};
    slots = own.slots;

    const PackedLayout& layout = product.layout;
    const u32 rest = product.splits - 1 - part;
    brief.routed = routed;
    brief.first_chunk = part * product.warp_chunks;
    brief.chunks = min(product.warp_chunks, layout.chunks - brief.first_chunk);
    brief.end = rest != 0 && lane_index() + 1 != count ? kGoesOn
                : part > lane_index()                  ? kPassesOn
                                                       : kFinishes;
    brief.later_warps = quotient(rest + span - 1, span);
    const u32 offset = brief.first_chunk * layout.chunk_bytes;
    weights = product.weights + own.expert * product.expert_bytes +
              u64{units.first_panel + panel} * layout.panel_bytes() + offset;
    bytes = brief.chunks * layout.chunk_bytes;
    trailer_offset = layout.chunks * layout.chunk_bytes - offset;
    trailer_bytes = brief.end == kFinishes ? layout.trailer_bytes : 0;
  }

  // By its own lane. Any trailer follows the chunks.
  __forceinline__ void load(u8* stage, Mbarrier& full) const {
    const bool adjoins = trailer_offset == bytes;
    bulk_load(stage, weights, bytes + (adjoins ? trailer_bytes : 0), full, true);
    if (!adjoins && trailer_bytes != 0)
      bulk_load(stage + bytes, weights + trailer_offset, trailer_bytes, full);
    full.arrive();
  }

  __forceinline__ Brief brief_of(u32 lane) const {
    return __builtin_bit_cast(Brief, from_lane(__builtin_bit_cast(u32, brief), lane));
  }
};

}  // namespace ingot::kernels::moe_experts
