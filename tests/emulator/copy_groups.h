// The copies that a warp's threads commit in groups and wait for. Each lands as late as it may.
#pragma once

#include <algorithm>
#include <vector>

#include "tests/emulator/fault.h"

namespace ingot::emulator {

// What memory holds until it is written: NaN in every format.
constexpr u8 kPoison = 0xFF;

struct Copy {
  u8* to;
  const u8* from;
  u32 bytes;
  u32 zeros = 0;  // after those

  void land() const { std::fill_n(std::copy_n(from, bytes, to), zeros, 0); }
};

class CopyGroups {
 public:
  void start(u32 lane, const Copy& copy) { flights_.push_back({copy, 1U << lane, 0, started_++}); }
  [[nodiscard]] u64 started() const { return started_; }

  void commit(u32 lanes) {
    for (Flight& flight : flights_) flight.commits += (flight.lane & lanes) != 0 ? 1 : 0;
  }

  void land_all_but(u32 lanes, u32 newest_groups) {
    land_if(lanes, [&](const Flight& flight) { return flight.commits > newest_groups; });
  }

  // Those among the first `count` that were started.
  void land_all(u32 lanes, u64 count = ~u64{0}) {
    land_if(lanes, [&](const Flight& flight) { return flight.number < count; });
  }

 private:
  struct Flight {
    Copy copy;
    u32 lane;  // as a mask
    u32 commits;
    u64 number;
  };

  template <class Due>
  void land_if(u32 lanes, Due due) {
    std::erase_if(flights_, [&](const Flight& flight) {
      const bool lands = (flight.lane & lanes) != 0 && due(flight);
      if (lands) flight.copy.land();
      return lands;
    });
  }

  std::vector<Flight> flights_;
  u64 started_ = 0;
};

}  // namespace ingot::emulator
