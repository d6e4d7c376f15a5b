// The fused all-reduce on tensors.
#include <nanobind/stl/string_view.h>

#include <cstring>
#include <optional>

#include "ingot/allreduce_fusion.h"
#include "runtime/python/native/origins.h"
#include "runtime/python/native/tensor.h"
#include "runtime/python/native/values.h"

namespace ingot::python {
namespace allreduce {
namespace {

struct Workspace {
  std::optional<Communicator> communicator;

  // A copy, which outlives a destroy() on another thread.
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

std::int64_t bytes_in(const Tensor& tensor) {
  std::int64_t bytes = tensor.dtype.bits * tensor.dtype.lanes / 8;
  for (std::size_t i = 0; i < tensor.dimensions; ++i) bytes *= tensor.shape.at(i);
  return bytes;
}

// From an int32 tensor's first element to the end of its storage; 0 if its framework does not say.
std::int64_t room_of(nb::handle words) {
  if (!nb::hasattr(words, "untyped_storage")) return 0;
  return nb::cast<std::int64_t>(words.attr("untyped_storage")().attr("nbytes")()) -
         4 * nb::cast<std::int64_t>(words.attr("storage_offset")());
}

// Of DLPack's 8-bit floats, from E3M4 to E8M0.
bool is_another_fp8(Dtype dtype) { return dtype.code >= 7 && dtype.code <= 14 && dtype != kE4M3; }

class Reader {
 public:
  Reader(int device, nb::handle of_input)
      : operands_(device, "the workspace"), input_(operands_.read("input", of_input)) {
    input_.require(input_.dtype, 2);
    input_.require_contiguous();
  }

  [[nodiscard]] const Tensor& input() const { return input_; }
  void place(Launch& launch) const { operands_.place(launch); }

  void* rows(std::string_view name, nb::handle object) {
    return dense(name, object, bytes_in(input_), input_.dtype);
  }

  void* dense(std::string_view name, nb::handle object, std::int64_t bytes, std::optional<Dtype> dtype) {
    if (object.is_none()) return nullptr;
    const Tensor tensor = operands_.read(name, object);
    // With no `dtype` it is taken for bytes, unless its type would give the codes another meaning.
    tensor.require(dtype.value_or(is_another_fp8(tensor.dtype) ? kE4M3 : tensor.dtype), tensor.dimensions);
    tensor.require_contiguous();
    if (bytes_in(tensor) != bytes) {
      refuse(name, "must have {} bytes, but it is {} {}", bytes, name_of(tensor.dtype),
             tensor.describe(tensor.shape));
    }
    return tensor.data;
  }

  // DeepGEMM's layout of packed scales. Shortens `bytes` if the storage ends before the last column's
  // padding, as that of empty_strided() does.
  void* packed_words(nb::handle object, std::int64_t& bytes) {
    if (object.is_none()) return nullptr;
    const Tensor words = operands_.read("scale_out", object);
    const std::int64_t padded = (input_.shape[0] + 3) / 4 * 4;
    words.require(kInt32, 2);
    if (padded == 0) return words.data;
    words.require_shape({input_.shape[0], bytes / 4 / padded}, "[tokens, ceil(groups / 4)]");
    if (!words.has_strides(std::array<std::int64_t, 2>{1, padded})) {
      refuse("scale_out", "must have the strides [1, {}], not {}", padded, words.describe(words.strides));
    }
    const std::int64_t padding = (padded - input_.shape[0]) * 4;
    if (padding != 0 && room_of(object) < bytes) bytes -= padding;
    return words.data;
  }

 private:
  Operands operands_;
  Tensor input_;
};

void call(const Workspace& workspace, nb::handle input, nb::handle residual_in, nb::handle gamma,
          nb::handle scale_factor, nb::handle output, nb::handle residual_out, nb::handle norm_out,
          nb::handle quant_out, nb::handle scale_out, nb::handle pattern, nb::handle eps,
          nb::handle weight_bias, nb::handle fp32_acc, nb::handle layout, nb::handle group_size,
          nb::handle algorithm, nb::handle pdl, nb::handle release_early, nb::handle max_sms,
          nb::handle program) {
  using enum AllreducePattern;
  const Communicator communicator = workspace.open();
  Reader reader(communicator.device(), input);
  const Tensor& x = reader.input();
  AllreduceFusionArgs args{
      .pattern = static_cast<AllreducePattern>(small_integer_of("pattern", pattern)),
      .tokens = x.shape[0],
      .hidden = x.shape[1],
      .type = wide_type_of(x),
      .eps = static_cast<float>(real_of("eps", eps)),
      .weight_bias = static_cast<float>(real_of("weight_bias", weight_bias)),
      .fp32_acc = integer_of("fp32_acc", fp32_acc) != 0,
      .scale_layout = static_cast<Fp4ScaleLayout>(small_integer_of("layout_code", layout)),
      .group_size = small_integer_of("group_size", group_size),
      .algorithm = static_cast<AllreduceAlgorithm>(small_integer_of("algorithm", algorithm))};
  const std::initializer_list<Origin> origins = {{"tokens", "input"}, {"hidden", "input"}};
  args.scale_bytes = in_runtime(origins, [&] { return allreduce_scale_bytes(args); });
  const bool fp4 = args.pattern == nvfp4 || args.pattern == norm_and_nvfp4;
  const bool packed = args.pattern == group_fp8 || args.pattern == norm_and_group_fp8;
  args.pointers = {
      x.data,
      reader.rows("residual_in", residual_in),
      reader.dense("gamma", gamma, args.hidden * x.dtype.bits / 8, x.dtype),
      static_cast<float*>(reader.dense("scale_factor", scale_factor, sizeof(float), kFloat32)),
      reader.rows("allreduce_out", output),
      reader.rows("residual_out", residual_out),
      reader.rows("norm_out", norm_out),
      reader.dense("quant_out", quant_out, args.tokens * args.hidden / (fp4 ? 2 : 1), std::nullopt),
      packed ? reader.packed_words(scale_out, args.scale_bytes)
             : reader.dense("scale_out", scale_out, args.scale_bytes,
                            fp4 ? std::nullopt : std::optional(kFloat32))};
  Launch launch = launch_options(pdl, max_sms, program);
  launch.release_early = launch.pdl && integer_of("release_early", release_early) != 0;
  reader.place(launch);
  in_runtime(origins, [&] { allreduce_fusion(communicator, args, launch); });
}

}  // namespace
}  // namespace allreduce

void bind_allreduce(nb::module_& module, nb::class_<Runtime>& runtime) {
  using allreduce::Workspace;
  nb::class_<Workspace> type(module, "Communicator");
  type.def("check", [](const Workspace& self) { self.open().check(); })
      .def("why_no_peer_memory", [](const Workspace& self) { return self.open().why_no_peer_memory(); })
      .def("detach_nccl", [](const Workspace& self) { self.open().detach_nccl(); })
      .def("destroy", allreduce::destroy);
  define_taking_none<20>(type, "call", allreduce::call);
  define_taking_none<12>(runtime, "communicator", allreduce::create);
}

}  // namespace ingot::python
