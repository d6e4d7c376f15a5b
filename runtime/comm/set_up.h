// How ranks become a group. Whatever goes wrong on one rank, all make the same exchanges and reach the same
// verdict, so none is left waiting.
#pragma once

#include "runtime/comm/group.h"

namespace ingot::comm {

class SetUp {
 public:
  SetUp(Group& group, const Operator& op, const CommunicatorOptions& options)
      : group_(group), op_(op), options_(options) {}

  void run();

 private:
  struct Offer;

  template <class Message>
  std::vector<Message> exchange(const Message& mine) const;

  void prepare(Offer& offer);
  void agree(const std::vector<Offer>& offers);
  void map_regions(const std::vector<Offer>& offers);
  // Makes a step of mapping, unless one has failed. If this one throws Error on any rank, all give up peer
  // memory.
  void try_on_all(const std::function<void()>& step);

  Group& group_;
  const Operator& op_;
  const CommunicatorOptions& options_;
};

}  // namespace ingot::comm
