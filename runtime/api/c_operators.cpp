// The C API of prepared calls, and of users' operators.
#include <array>

#include "runtime/api/c_boundary.h"
#include "runtime/catalog/signature.h"

namespace ingot::c_api {
namespace {

// On the stack, since a warm call allocates nothing.
class ConvertedArguments {
 public:
  ConvertedArguments(const ingot_argument* given, std::size_t count) : count_(count) {
    if (count > kMaxParameters) refuse("count", "must be at most {}, not {}", kMaxParameters, count);
    if (count > 0) std::transform(&required("arguments", given), given + count, arguments_.begin(), convert);
  }

  [[nodiscard]] ArgumentList list() const { return ArgumentList(arguments_.data(), count_); }

 private:
  static Argument convert(const ingot_argument& c) {
    const std::string_view name = text_or_empty(c.name);
    switch (c.kind) {
      case INGOT_POINTER: return {name, c.value.pointer};
      case INGOT_INTEGER: return {name, c.value.integer};
      case INGOT_REAL: return {name, c.value.real};
      case INGOT_CHOICE: return {name, text_or_empty(c.value.choice)};
      default:
        refuse(name.empty() ? "arguments" : name,
               "has the kind {}, which is none of INGOT_POINTER to INGOT_CHOICE", c.kind);
    }
  }

  std::array<Argument, kMaxParameters> arguments_;
  std::size_t count_;
};

}  // namespace
}  // namespace ingot::c_api

using namespace ingot::c_api;

const char* ingot_prepared_program(const ingot_prepared* prepared) {
  return prepared != nullptr ? prepared->program : "";
}

void ingot_prepared_destroy(ingot_prepared* prepared) { delete prepared; }

ingot_status ingot_call_operator(ingot_runtime* runtime, int32_t device, CUstream_st* stream, const char* op,
                                 const ingot_argument* arguments, size_t count,
                                 const ingot_launch_options* options) {
  return guarded([&] {
    call_operator(runtime_of(runtime), text_or_empty(op), ConvertedArguments(arguments, count).list(),
                  launch_of(device, stream, options));
  });
}

ingot_status ingot_prepare_operator(ingot_runtime* runtime, int32_t device, const char* op,
                                    const ingot_argument* arguments, size_t count,
                                    const ingot_launch_options* options, ingot_prepared** prepared) {
  const auto prepare = [&] {
    return prepare_operator(runtime_of(runtime), text_or_empty(op),
                            ConvertedArguments(arguments, count).list(), launch_of(device, nullptr, options));
  };
  return guarded([&] { give_prepared(prepared, prepare); });
}

ingot_status ingot_launch_operator(const ingot_prepared* prepared, CUstream_st* stream,
                                   const ingot_argument* arguments, size_t count) {
  return guarded([&] {
    prepared_as<ingot::PreparedOperator>(prepared).launch(stream,
                                                          ConvertedArguments(arguments, count).list());
  });
}
