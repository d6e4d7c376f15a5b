#include "runtime/python/native/communicator.h"

#include <nanobind/stl/string_view.h>

#include <cstring>
#include <optional>

#include "runtime/base/error.h"
#include "runtime/python/native/gil.h"
#include "runtime/python/native/values.h"

namespace ingot::python {
namespace allreduce {
namespace {

struct Workspace {
  std::optional<Communicator> communicator;

  [[nodiscard]] Communicator open() const {
    if (!communicator) refuse("workspace", "has been destroyed");
    return *communicator;
  }
};

AllGather all_gather_through(nb::handle function, int world) {
  return [function, world](const void* mine, void* all, std::size_t bytes) {
    const nb::gil_scoped_acquire gil;
    const nb::object result = function(nb::bytes(mine, bytes));
    if (!nb::isinstance<nb::bytes>(result) || nb::len(result) != bytes * static_cast<std::size_t>(world)) {
      refuse("all_gather", "must give {} bytes from each of {} ranks", bytes, world);
    }
    std::memcpy(all, nb::borrow<nb::bytes>(result).data(), nb::len(result));
  };
}

int small_integer_of(std::string_view name, nb::handle value) {
  const std::int64_t number = integer_of(name, value);
  if (number < INT32_MIN || number > INT32_MAX) refuse(name, "is out of range: {}", number);
  return static_cast<int>(number);
}

Workspace create(Runtime& runtime, nb::handle rank, nb::handle world, nb::handle all_gather,
                 nb::handle max_tokens, nb::handle hidden, nb::handle type, nb::handle device,
                 nb::handle max_sms, nb::handle timeout, nb::handle nccl_comm, nb::handle no_peer_memory,
                 nb::handle no_preload) {
  CommunicatorOptions options{.rank = small_integer_of("rank", rank),
                              .world = small_integer_of("world", world),
                              .max_tokens = integer_of("max_tokens", max_tokens),
                              .hidden = integer_of("hidden", hidden),
                              .type = static_cast<InputType>(small_integer_of("type", type)),
                              .device = small_integer_of("device", device),
                              .max_sms = small_integer_of("max_sms", max_sms),
                              .timeout_seconds = real_of("timeout_seconds", timeout),
                              // NOLINTNEXTLINE(performance-no-int-to-ptr)
                              .nccl_comm = reinterpret_cast<ncclComm*>(word_of("nccl_comm", nccl_comm)),
                              .no_peer_memory = integer_of("no_peer_memory", no_peer_memory) != 0,
                              .no_preload = integer_of("no_preload", no_preload) != 0};
  if (!all_gather.is_none()) options.all_gather = all_gather_through(all_gather, options.world);
  const GilRelease release;
  return {Communicator(runtime, options)};
}

// Freeing waits for the GPU, which may be waiting for a rank on another thread.
void destroy(Workspace& workspace) {
  std::optional<Communicator> last = std::exchange(workspace.communicator, std::nullopt);
  const GilRelease release;
  last.reset();
}

}  // namespace
}  // namespace allreduce

Communicator open_communicator(nb::handle object) {
  return nb::cast<const allreduce::Workspace&>(object).open();
}

void bind_communicators(nb::module_& module, nb::class_<Runtime>& runtime) {
  using allreduce::Workspace;
  nb::class_<Workspace> type(module, "Communicator");
  type.def("check", [](const Workspace& self) { self.open().check(); })
      .def("why_no_peer_memory", [](const Workspace& self) { return self.open().why_no_peer_memory(); })
      .def("detach_nccl", [](const Workspace& self) { self.open().detach_nccl(); })
      .def("destroy", allreduce::destroy);
  define_taking_none<12>(runtime, "communicator", allreduce::create);
}

}  // namespace ingot::python
