// The one path from Python to every built-in call, which Binding<Args> in calls.gen.cpp directs.
#pragma once

#include "runtime/api/renames.h"
#include "runtime/ops/declarations.gen.h"
#include "runtime/python/native/communicator.h"
#include "runtime/python/native/conventions.h"
#include "runtime/python/native/gil.h"

namespace ingot::python {

template <class Args>
struct Binding;

struct PreparedBuiltIn {
  virtual ~PreparedBuiltIn() = default;
  // Each launch reads every tensor afresh, since one may have been given other storage.
  virtual void launch(nb::handle arguments, nb::handle replacements) const = 0;

  std::string_view program;
  std::int64_t workspace_bytes = 0;
};

struct BuiltIn {
  // `target` is the runtime, or the communicator.
  void (*run)(nb::handle target, nb::handle arguments);
  PreparedBuiltIn* (*prepare)(nb::handle target, nb::handle arguments);  // null if there is no prepared form
};

template <class Args>
auto with_python_names(auto action) {
  try {
    return action();
  } catch (const DtypeError& error) {
    throw DtypeError(renamed(error, Binding<Args>::kRenames));
  } catch (const Error& error) {
    throw renamed(error, Binding<Args>::kRenames);
  }
}

auto without_gil(auto action) {
  const GilRelease release;
  return action();
}

template <class Args>
using TensorsOf = std::array<Tensor, Binding<Args>::kTensors.size()>;

template <class Args>
Args read_arguments(Reader& reader) {
  Args args;
  Binding<Args>::read(reader, args);
  const auto operands = ops::operands_of(args);
  reader.check_types(operands.list);
  ops::check_values(args);
  reader.take_layouts(operands.list);
  return args;
}

// A call's arguments, ready for its C++ function.
template <class Args>
struct Invocation {
  using Declared = Binding<Args>;

  Invocation(nb::handle of_target, nb::handle arguments)
      : target(target_of<typename Declared::Target>(of_target)),
        reader(arguments, {}, Declared::kArguments, Declared::kTensors, tensors, placement_on(target)) {}

  void complete(bool may_allocate) {
    args = read_arguments<Args>(reader);
    launch = reader.launch();
    if constexpr (requires { args.workspace; }) {
      args.workspace_bytes = Declared::workspace_bytes(target, args, launch);
      args.workspace = reader.workspace(args.workspace_bytes, may_allocate);
    }
  }

  decltype(target_of<typename Declared::Target>({})) target;
  TensorsOf<Args> tensors;
  Reader reader;
  Args args;
  Launch launch;
};

template <class Args>
class PreparedOf final : public PreparedBuiltIn {
 public:
  explicit PreparedOf(Invocation<Args>& call)
      : tensors_(call.tensors), call_(prepare(call)), device_(call.launch.device) {
    program = call_.program();
    if constexpr (requires { call.args.workspace; }) {
      workspace_ = call.args.workspace;
      workspace_bytes = call.args.workspace_bytes;
    }
  }

  void launch(nb::handle arguments, nb::handle replacements) const override {
    with_python_names<Args>([&] {
      TensorsOf<Args> tensors;
      Reader reader(arguments, replacements, Declared::kArguments, Declared::kTensors, tensors,
                    Placement(device_, "the prepared call"));
      typename Declared::Pointers pointers;
      Declared::read(reader, pointers);
      if (!reader.check_like(tensors_)) read_arguments<Args>(reader);
      if constexpr (requires { pointers.workspace; }) {
        pointers.workspace = reader.workspace(workspace_bytes, true);
        // The runtime keeps launches apart only on the workspace that it was prepared with.
        if (pointers.workspace == workspace_ && !reader.was_replaced("workspace"))
          pointers.workspace = nullptr;
      }
      Launch where;
      reader.place(where);
      without_gil([&] { call_.launch(where.stream, pointers); });
    });
  }

 private:
  using Declared = Binding<Args>;

  static Prepared<typename Declared::Pointers> prepare(Invocation<Args>& call) {
    call.complete(false);
    return without_gil([&] { return Declared::kPrepare(call.target, call.args, call.launch); });
  }

  TensorsOf<Args> tensors_;  // as Python gave them
  Prepared<typename Declared::Pointers> call_;
  int device_;
  void* workspace_ = nullptr;
};

template <class Args>
BuiltIn call_of() {
  BuiltIn functions{};
  functions.run = [](nb::handle target, nb::handle arguments) {
    with_python_names<Args>([&] {
      Invocation<Args> call(target, arguments);
      call.complete(true);
      without_gil([&] { Binding<Args>::kRun(call.target, call.args, call.launch); });
    });
  };
  if constexpr (requires { Binding<Args>::kPrepare; }) {
    functions.prepare = [](nb::handle target, nb::handle arguments) {
      return with_python_names<Args>([&]() -> PreparedBuiltIn* {
        Invocation<Args> call(target, arguments);
        return new PreparedOf<Args>(call);
      });
    };
  }
  return functions;
}

// By name. It is generated.
void bind_calls(nb::dict& calls);

}  // namespace ingot::python
