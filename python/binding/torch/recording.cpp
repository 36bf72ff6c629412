#include "torch/recording.hpp"

#include <nanobind/stl/vector.h>

#include <array>

#include "core/overlap.hpp"

namespace gridstride::python::torch {
namespace {

/// Null if PyTorch has no memory for it.
OwnedTensor new_tensor(const Dims& shape, const Dims& strides, std::int32_t dtype, Device device) {
  TensorHandle tensor = nullptr;
  abi().empty_strided.succeeds(shape.size(), shape.begin(), strides.begin(), dtype,
                               device.is_cuda() ? Abi::cuda_device : Abi::cpu_device,
                               device.is_cuda() ? device.index() : -1, &tensor);
  return OwnedTensor(tensor);
}

void* address_of(const OwnedTensor& tensor) {
  void* address = nullptr;
  abi().get_data_to_write(tensor.get(), &address);
  return address;
}

/// Scratch memory from PyTorch's allocator, for the current stream.
class TensorAllocator : public Allocator {
 public:
  void* allocate(std::size_t bytes, Device device, CUstream_st*) override {
    OwnedTensor block = new_tensor({static_cast<std::int64_t>(bytes)}, {1}, Abi::byte_type, device);
    return block != nullptr ? address_of(blocks_.emplace_back(std::move(block))) : nullptr;
  }

  void deallocate(void* memory, Device, CUstream_st*) noexcept override {
    std::erase_if(blocks_, [&](const OwnedTensor& block) { return address_of(block) == memory; });
  }

 private:
  std::vector<OwnedTensor> blocks_;
};

}  // namespace

Recording::Recording(nb::handle steps) {
  const Items tensors(steps.attr("tensors"));
  slots_.resize(tensors.size());
  for (const nb::handle step : steps.attr("launches")) {
    const Items fields(step);
    Launch& launch =
        launches_.emplace_back(nb::cast<const detail::Operator&>(fields[0]), fields[3]);
    launch.inputs = nb::cast<std::vector<int>>(fields[1]);
    launch.outputs = nb::cast<std::vector<int>>(fields[2]);
    const auto read = [&](const auto& parameters, const std::vector<int>& used, bool is_written) {
      for (std::size_t k = 0; k < used.size(); ++k) {
        if (used[k] < 0) continue;
        Slot& slot = slots_.at(used[k]);
        slot.view = ArrayReader().read(launch.converted.where(), parameters[k], tensors[used[k]]);
        slot.is_written |= is_written;
        abi().get_dtype(OwnedTensor(abi().from_python(tensors[used[k]])).get(), &slot.dtype);
        device_ = slot.view->device();
      }
    };
    read(launch.callee.signature.inputs, launch.inputs, false);
    read(launch.callee.signature.outputs, launch.outputs, true);
  }
  results_ = nb::cast<std::vector<int>>(steps.attr("results"));
}

View Recording::view_at(std::size_t slot, void* address) const {
  const View& view = *slots_[slot].view;  // NOLINT(*-unchecked-optional-access)
  return {address, view.dtype(), view.shape(), view.strides(), device_};
}

/// Of an operator's checks, only these depend on addresses.
bool Recording::find_addresses(std::span<const TensorHandle> arguments, void** addresses) const {
  // Those that are written come first, since copying a lazy clone moves its views too.
  for (const bool is_written : {true, false}) {
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      if (!slots_[k].view || slots_[k].is_written != is_written) continue;
      const auto& get_data = is_written ? abi().get_data_to_write : abi().get_data_to_read;
      if (!get_data.succeeds(arguments[k], &addresses[k])) return false;
      const View view = view_at(k, addresses[k]);
      const auto address = reinterpret_cast<std::uintptr_t>(view.data());
      if (may_lack_memory(view) || address % size_of(view.dtype()) != 0) return false;
    }
  }
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    for (std::size_t other = 0; slots_[k].is_written && other < arguments.size(); ++other) {
      if (other != k && slots_[other].view &&
          detail::may_overlap(view_at(k, addresses[k]), view_at(other, addresses[other])))
        return false;
    }
  }
  return true;
}

void Recording::run(const Launch& launch, void* const* addresses) const {
  std::array<std::optional<ConstView>, most_tensors> read;
  std::array<std::optional<View>, most_tensors> written;
  std::array<detail::Input, most_tensors> inputs;
  std::array<detail::Output, most_tensors> outputs;
  for (std::size_t k = 0; k < launch.inputs.size(); ++k) {
    const int slot = launch.inputs[k];
    if (slot >= 0) inputs.at(k) = read.at(k).emplace(view_at(slot, addresses[slot]));
  }
  for (std::size_t k = 0; k < launch.outputs.size(); ++k) {
    const int slot = launch.outputs[k];
    outputs.at(k) = written.at(k).emplace(view_at(slot, addresses[slot]));
  }
  detail::Arguments arguments = launch.converted.arguments();
  arguments.inputs = std::span(inputs).first(launch.inputs.size());
  arguments.outputs = std::span(outputs).first(launch.outputs.size());
  TensorAllocator allocator;
  void* const stream = device_.is_cuda() ? abi().current_stream(device_.index()) : nullptr;
  launch.callee.run(
      detail::Call(arguments.where, device_, {static_cast<CUstream_st*>(stream), &allocator}),
      arguments);
}

bool Recording::replay(std::span<const TensorHandle> arguments, Value* results) const {
  std::array<void*, most_tensors> addresses{};
  if (!find_addresses(arguments, addresses.data())) return false;
  std::array<OwnedTensor, most_tensors> made;
  for (std::size_t k = arguments.size(); k < slots_.size(); ++k) {
    const View view = view_at(k, nullptr);
    made.at(k) = new_tensor(view.shape(), view.strides(), slots_[k].dtype, device_);
    if (made[k] == nullptr) return false;
    addresses[k] = address_of(made[k]);
  }
  for (const Launch& launch : launches_) run(launch, addresses.data());
  for (const int slot : results_) {
    TensorHandle result = made[slot].release();
    if (result == nullptr) abi().copy_handle(arguments[slot], &result);
    *results++ = value_of(result);
  }
  return true;
}

}  // namespace gridstride::python::torch
