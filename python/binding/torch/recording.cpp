#include "torch/recording.hpp"

#include <algorithm>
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
  const auto view_of = [](nb::handle tensor) {
    return ArrayReader().read("replay", detail::tensor("a tensor"), tensor);
  };
  const nb::object slot_of = steps.attr("slot_of");
  const auto given = nb::cast<std::size_t>(steps.attr("given"));
  const auto operand_of = [&](nb::handle tensor, std::vector<Operand>& of_arguments) {
    const Operand operand{nb::cast<std::size_t>(slot_of(tensor)), view_of(tensor)};
    if (operand.slot < given) of_arguments.push_back(operand);
    return operand;
  };
  for (const nb::handle tensor : steps.attr("allocated")) {
    allocations_.push_back({view_of(tensor)});
    abi().get_dtype(OwnedTensor(abi().from_python(tensor)).get(), &allocations_.back().dtype);
  }
  for (const nb::handle step : steps.attr("launches")) {
    const Items fields(step);
    Launch& launch =
        launches_.emplace_back(nb::cast<const detail::Operator&>(fields[0]), fields[3]);
    for (const nb::handle input : fields[1]) {
      launch.inputs.emplace_back();
      if (!input.is_none()) launch.inputs.back() = operand_of(input, read_);
    }
    for (const nb::handle output : fields[2])
      launch.outputs.push_back(operand_of(output, written_));
  }
  for (const nb::handle result : steps.attr("results"))
    results_.push_back(nb::cast<std::size_t>(slot_of(result)));
}

/// Of an operator's checks, only these depend on addresses.
bool Recording::find_addresses(std::span<const TensorHandle> arguments, void** addresses) const {
  const auto find = [&](const std::vector<Operand>& operands, const auto& get_data) {
    return std::ranges::all_of(operands, [&](const Operand& operand) {
      if (!get_data.succeeds(arguments[operand.slot], &addresses[operand.slot])) return false;
      std::int64_t offset = 0;
      abi().get_offset(arguments[operand.slot], &offset);
      // A tensor without memory lies at its offset from null.
      const auto address = reinterpret_cast<std::int64_t>(addresses[operand.slot]);
      const int size = size_of(operand.view.dtype());
      const bool has_memory = address != 0 && address != offset * size;
      return (has_memory && address % size == 0) || operand.view.count() == 0;
    });
  };
  const auto overlaps_written = [&](const Operand& operand) {
    return std::ranges::any_of(written_, [&](const Operand& written) {
      return written.slot != operand.slot &&
             detail::may_overlap(written.at(addresses), operand.at(addresses));
    });
  };
  // Those that are written come first, since copying a lazy clone moves its views too.
  return find(written_, abi().get_data_to_write) && find(read_, abi().get_data_to_read) &&
         std::ranges::none_of(written_, overlaps_written) &&
         std::ranges::none_of(read_, overlaps_written);
}

void Recording::run(const Launch& launch, void* const* addresses) {
  std::array<std::optional<ConstView>, most_tensors> read;
  std::array<std::optional<View>, most_tensors> written;
  std::array<detail::Input, most_tensors> inputs;
  std::array<detail::Output, most_tensors> outputs;
  for (std::size_t k = 0; k < launch.inputs.size(); ++k) {
    if (const auto& input = launch.inputs[k])
      inputs.at(k) = read.at(k).emplace(input->at(addresses));
  }
  for (std::size_t k = 0; k < launch.outputs.size(); ++k)
    outputs.at(k) = written.at(k).emplace(launch.outputs[k].at(addresses));
  detail::Arguments arguments = launch.converted.arguments();
  arguments.inputs = std::span(inputs).first(launch.inputs.size());
  arguments.outputs = std::span(outputs).first(launch.outputs.size());

  const Device device = launch.outputs[0].view.device();
  void* const stream = device.is_cuda() ? abi().current_stream(device.index()) : nullptr;
  TensorAllocator allocator;
  launch.callee.run(
      detail::Call(arguments.where, device, {static_cast<CUstream_st*>(stream), &allocator}),
      arguments);
}

bool Recording::replay(std::span<const TensorHandle> arguments, Value* results) const {
  std::array<void*, most_tensors> addresses{};
  if (!find_addresses(arguments, addresses.data())) return false;
  std::array<OwnedTensor, most_tensors> made;
  std::size_t slot = arguments.size();
  for (const auto& [view, dtype] : allocations_) {
    made.at(slot) = new_tensor(view.shape(), view.strides(), dtype, view.device());
    if (made[slot] == nullptr) return false;
    addresses[slot] = address_of(made[slot]);
    ++slot;
  }
  for (const Launch& launch : launches_) run(launch, addresses.data());
  for (const std::size_t returned : results_) {
    TensorHandle result = made[returned].release();
    if (result == nullptr) abi().copy_handle(arguments[returned], &result);
    *results++ = value_of(result);
  }
  return true;
}

}  // namespace gridstride::python::torch
