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

/// New tensors, calls of native operators, and results. A *slot* stands for a tensor: the first
/// slots for those among the arguments, in order, and the others for the new ones.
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
  struct Slot {
    /// With the recorded address. It is empty if no operator gets the tensor.
    std::optional<View> view;
    bool is_written = false;
    /// PyTorch's number for the element type.
    std::int32_t dtype = 0;
  };

  struct Launch {
    Launch(const detail::Operator& called, nb::handle attributes)
        : callee(called), converted(called, attributes) {}

    const detail::Operator& callee;
    Converted converted;
    /// Slots, or -1 for an input that is left out.
    std::vector<int> inputs;
    std::vector<int> outputs;
  };

  View view_at(std::size_t slot, void* address) const;
  bool find_addresses(std::span<const TensorHandle> arguments, void** addresses) const;
  void run(const Launch& launch, void* const* addresses) const;

  Device device_;
  std::vector<Slot> slots_;
  std::list<Launch> launches_;
  std::vector<int> results_;
};

}  // namespace gridstride::python::torch
