// The host side of allreduce_fusion.
#pragma once

#include "runtime/comm/group.h"
#include "runtime/ops/allreduce_fusion/epilogue.h"
#include "runtime/ops/declared_call.h"

namespace ingot::ops::allreduce_fusion {

class Call : public DeclaredCall<Call, AllreduceFusionArgs, Params, AllreducePointers> {
 public:
  Call(std::shared_ptr<comm::Group> group, const Args& args, const Launch& launch,
       Nulls nulls = Nulls::refused);

  void bind(const Args& args, Params& params) const;
  void launch(const Params& params, const Launch& launch) const;

  // Its ID, if there is a kernel.
  [[nodiscard]] std::string_view launch_shape() const { return shape_id_; }

 private:
  void size_grid(const Program& shape, int sms);
  [[nodiscard]] unsigned clusters_on(int sms) const;
  void check_room(CUstream stream) const;
  void launch_with_nccl(Params params, const Launch& launch) const;

  std::shared_ptr<comm::Group> group_;
  Params params_{};
  AllreduceAlgorithm algorithm_{};
  int blocks_per_sm_ = 1;
  std::string_view shape_id_;
};

}  // namespace ingot::ops::allreduce_fusion
