#include "runtime/comm/signature.h"

#include <fmt/core.h>

#include <array>

#include "kernels/allreduce_fusion/params.h"

namespace ingot::comm {
namespace {

struct Field {
  unsigned shift;
  unsigned bits;

  [[nodiscard]] constexpr Field next(unsigned of_next) const { return {shift + bits, of_next}; }
  template <class Value>
  [[nodiscard]] std::uint64_t put(Value value) const {
    return static_cast<std::uint64_t>(value) << shift;
  }
  [[nodiscard]] std::uint64_t get(std::uint64_t word) const {
    return word >> shift & ((std::uint64_t{1} << bits) - 1);
  }
};

constexpr Field kTokensField{0, 25};
constexpr Field kQuarterHiddenField = kTokensField.next(15);
constexpr Field kPatternField = kQuarterHiddenField.next(4);
constexpr Field kTypeField = kPatternField.next(2);
constexpr Field kFp32AccField = kTypeField.next(1);
constexpr Field kAlgorithmField = kFp32AccField.next(2);
static_assert(kAlgorithmField.next(0).shift <= kernels::allreduce_fusion::kSignatureBits);

std::string describe_call(std::uint64_t signature) {
  constexpr std::array kTypes = {"bf16", "fp16", "fp32", "?"};
  constexpr std::array kAlgorithms = {"?", "oneshot", "twoshot", "nccl"};
  return fmt::format("tokens={} hidden={} type={} pattern={} fp32_acc={} algorithm={}",
                     kTokensField.get(signature), kQuarterHiddenField.get(signature) * 4,
                     kTypes.at(kTypeField.get(signature)), kPatternField.get(signature),
                     kFp32AccField.get(signature), kAlgorithms.at(kAlgorithmField.get(signature)));
}

}  // namespace

std::uint64_t signature_of(const AllreduceFusionArgs& args, AllreduceAlgorithm routed) {
  return kTokensField.put(args.tokens) | kQuarterHiddenField.put(args.hidden / 4) |
         kPatternField.put(args.pattern) | kTypeField.put(args.type) | kFp32AccField.put(args.fp32_acc) |
         kAlgorithmField.put(routed);
}

std::string describe_alarm(std::uint64_t alarm, double timeout_seconds) {
  using namespace kernels::allreduce_fusion;
  const std::uint64_t culprit = Field{kCulpritShift, 4}.get(alarm);
  const std::uint64_t witness = Field{kWitnessShift, 4}.get(alarm);
  const auto fault = static_cast<Fault>(alarm >> kFaultShift);
  if (fault == Fault::kMismatched) {
    return fmt::format("rank {} made another call than rank {} did: {}", culprit, witness,
                       describe_call(alarm));
  }
  return fmt::format(
      "rank {} {}: rank {} gave up after {} s", culprit,
      fault == Fault::kAbsent ? "did not join a call" : "joined a call but did not send all of its data",
      witness, timeout_seconds);
}

}  // namespace ingot::comm
