// Prepared calls, and users' operators.
#include "runtime/ops/user/operator.h"

namespace ingot {

PreparedCall::PreparedCall(std::shared_ptr<const CallPlan> plan) : plan_(std::move(plan)) {}

std::string_view PreparedCall::program() const {
  if (!plan_ || plan_->call().kernel == nullptr) return "";
  return plan_->call().kernel->program().id;
}

void PreparedCall::enqueue(CUstream_st* stream, const void* pointers) const {
  if (!plan_) refuse("prepared", "has been moved from");
  plan_->launch(stream, pointers);
}

void call_operator(Runtime& runtime, std::string_view op, ArgumentList arguments, const Launch& launch) {
  launch_once(ops::user::Call(engine_of(runtime), op, arguments, launch), launch);
}

PreparedOperator prepare_operator(Runtime& runtime, std::string_view op, ArgumentList arguments,
                                  const Launch& launch) {
  Engine& engine = engine_of(runtime);
  const ops::user::Call call(engine, op, arguments, launch, Nulls::allowed);
  return PreparedOperator(std::make_shared<PlanOf<ops::user::Call>>(engine, call, launch));
}

}  // namespace ingot
