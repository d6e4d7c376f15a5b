// Reads the arguments that Python passes for one call into its C++ struct, as the generated code directs.
// Each function throws Error(invalid_argument), naming the struct's field.
#pragma once

#include <vector>

#include "runtime/base/text.h"
#include "runtime/ops/operands.h"
#include "runtime/python/native/tensor.h"
#include "runtime/python/native/values.h"

namespace ingot::python {

struct TensorParameter {
  std::string_view name;
  bool required;
  bool may_lack_groups;  // so that a matrix is a stack of one
  bool may_be_number;    // which the option of the same name then reads
};

// Such as "a, b or c".
std::string either(Strings names);

bool holds(const Tensor& tensor, ops::Number type);

class Reader {
 public:
  // The arguments are the tensors, the options and the launch's options. Any of `replacements` that is not
  // None takes the place of its like. `tensors` is room for those that are read.
  Reader(nb::handle arguments, nb::handle replacements, std::size_t count,
         std::span<const TensorParameter> parameters, std::span<Tensor> tensors, const Placement& placement);

  Tensor& operator[](std::string_view name) { return tensors_[index_of(name)]; }
  [[nodiscard]] bool given(std::size_t index) const { return tensors_[index].given; }
  [[nodiscard]] nb::handle object(std::string_view name) const { return at(index_of(name)); }
  [[nodiscard]] bool was_replaced(std::string_view name) const { return replaces(index_of(name)); }

  void option(std::size_t index, std::string_view name, bool& value) const;
  void option(std::size_t index, std::string_view name, std::int32_t& value) const;
  void option(std::size_t index, std::string_view name, std::int64_t& value) const;
  void option(std::size_t index, std::string_view name, std::uint64_t& value) const;
  void option(std::size_t index, std::string_view name, std::optional<std::int64_t>& value) const;
  void option(std::size_t index, std::string_view name, float& value) const;

  template <class Enum>
  void option(std::size_t index, std::string_view name, Enum& value,
              std::initializer_list<std::pair<std::string_view, Enum>> choices) const {
    const bool may_be_none = choices.begin()->first == "unstated";
    if (may_be_none && at(index).is_none()) return;
    const std::span named(choices.begin() + may_be_none, choices.end());
    const std::string_view given = view_of(name, at(index));
    for (const auto& [its_name, choice] : named) {
      if (its_name == given) return void(value = choice);
    }
    refuse(name, "must be {}, not \"{}\"",
           either(names_of(named, [](const auto& each) { return fmt::format("\"{}\"", each.first); })),
           given);
  }

  template <class T>
  void pointer(std::size_t index, T*& data) const {
    data = static_cast<T*>(tensors_[index].data);
  }

  // Sets the choice that means the tensor's dtype.
  template <class Enum>
  void type(std::size_t index, Enum& value, std::initializer_list<Enum> choices) const {
    if (!tensors_[index].given) return;
    for (const Enum choice : choices) {
      if (holds(tensors_[index], ops::number_of(choice))) return void(value = choice);
    }
    std::vector<ops::Number> types;
    for (const Enum choice : choices) types.push_back(ops::number_of(choice));
    refuse_type(tensors_[index], types);
  }

  // 1 is the last dimension. A tensor that was not given has sizes of 0.
  [[nodiscard]] std::int64_t size(std::size_t index, std::size_t from_last) const {
    const Tensor& tensor = tensors_[index];
    return from_last <= tensor.dimensions ? tensor.shape[tensor.dimensions - from_last] : tensor.given;
  }

  // Whether each tensor is there if it should be, with its declared type and number of dimensions.
  void check_types(std::span<const ops::Operand> operands) const;
  // Checks each tensor's shape, and sets the fields for its layout and its strides.
  void take_layouts(std::span<const ops::Operand> operands) const;

  // These read what a prepared launch replaces.
  template <class T>
  void replacement(std::size_t index, std::string_view /*name*/, T*& data) {
    movable_ |= 1U << index;
    pointer(index, data);
  }
  void replacement(std::size_t index, std::string_view name, std::optional<std::uint64_t>& value) const;
  // False if there is a tensor that the call was prepared without, which has therefore not been checked.
  [[nodiscard]] bool check_like(std::span<const Tensor> prepared) const;

  // The caller's, or else PyTorch's memory until this ends. Its allocator then hands the memory only to later
  // work on the same stream, or in the same graph.
  void* workspace(std::int64_t bytes, bool may_allocate);

  [[nodiscard]] Launch launch() const;
  void place(Launch& launch) const { placement_.place(launch); }

 private:
  static nb::handle item(nb::handle tuple, std::size_t index) {
    return PyTuple_GetItem(tuple.ptr(), static_cast<Py_ssize_t>(index));
  }
  [[nodiscard]] bool replaces(std::size_t index) const {
    return replacements_.is_valid() && !item(replacements_, index).is_none();
  }
  [[nodiscard]] nb::handle at(std::size_t index) const {
    return item(replaces(index) ? replacements_ : arguments_, index);
  }
  [[noreturn]] static void refuse_type(const Tensor& tensor, std::span<const ops::Number> types);
  [[nodiscard]] std::size_t index_of(std::string_view name) const {
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i].name == name) return i;
    }
    fail(ErrorCode::internal, "the call has no tensor named {}", name);
  }

  nb::handle arguments_;
  nb::handle replacements_;
  std::size_t count_;
  std::span<const TensorParameter> parameters_;
  std::span<Tensor> tensors_;
  Placement placement_;
  std::uint32_t movable_ = 0;  // a bit for each tensor that a launch may replace
  nb::object allocated_;
};

}  // namespace ingot::python
