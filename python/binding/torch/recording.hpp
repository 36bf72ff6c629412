// What a Python kernel did for one call, in a form that can be done again without Python.
#pragma once

#include <list>
#include <optional>
#include <span>
#include <vector>

#include "converted.hpp"
#include "torch/stable_abi.hpp"

namespace gridstride::python::torch {

/// The most tensors that a recorded call has, with those that it allocates.
inline constexpr std::size_t most_tensors = 12;

/// New tensors, calls of native operators, and results. A *slot* is a tensor's number: first come
/// those among the arguments, in order, and then the new ones.
class Recording {
 public:
  /// From the `Steps` of gridstride/torch/_replay.py. It needs the GIL, and nothing else here does.
  explicit Recording(nb::handle steps);

  /// For tensors with the types, devices, shapes and strides of the recorded ones, which have
  /// passed every check. It gives a new handle for each result.
  ///
  /// It returns false, having written nothing, if their addresses call for a closer look, or if
  /// there is no memory for the new tensors.
  bool replay(std::span<const TensorHandle> arguments, Value* results) const;

 private:
  /// A view that starts where the tensor in `slot` does.
  struct Operand {
    View at(void* const* addresses) const {
      return {addresses[slot], view.dtype(), view.shape(), view.strides(), view.device()};
    }

    std::size_t slot;
    View view;
  };

  struct Launch {
    Launch(const detail::Operator& called, nb::handle attributes)
        : callee(called), converted(called, attributes) {}

    const detail::Operator& callee;
    Converted converted;
    std::vector<std::optional<Operand>> inputs;
    std::vector<Operand> outputs;
  };

  struct Allocation {
    View view;
    /// PyTorch's number for the element type.
    std::int32_t dtype = 0;
  };

  bool find_addresses(std::span<const TensorHandle> arguments, void** addresses) const;
  static void run(const Launch& launch, void* const* addresses);

  /// The operands that are views of arguments.
  std::vector<Operand> written_;
  std::vector<Operand> read_;
  std::vector<Allocation> allocations_;
  std::list<Launch> launches_;
  std::vector<std::size_t> results_;
};

}  // namespace gridstride::python::torch
