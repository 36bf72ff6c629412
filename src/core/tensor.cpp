#include "gridstride/tensor.hpp"

#include <cstdlib>
#include <cstring>

#include "core/checks.hpp"
#include "gridstride/detail/call.hpp"
#include "runtime/cuda.hpp"
#include "runtime/pages.hpp"

namespace gridstride {
namespace {

void* allocate(const Dims& shape, DType dtype, Device device) {
  const auto bytes =
      static_cast<std::size_t>(detail::checked_count("Tensor", "shape", shape) * size_of(dtype));
  const detail::Call call("Tensor", device, {});
  if (device.is_cuda()) return detail::cuda::allocate(bytes, call.name());
  constexpr std::size_t huge_page = 2 << 20;
  const bool large = bytes >= 2 * huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, large ? huge_page : 64, bytes) != 0) {
    detail::fail<MemoryError>(call.name(), "out of host memory for ", bytes, " bytes");
  }
  detail::ask_for_huge_pages(memory, static_cast<std::int64_t>(bytes));
  return memory;
}

void copy_dense(const View& destination, const ConstView& source) {
  const auto bytes = static_cast<std::size_t>(source.count() * size_of(source.dtype()));
  if (bytes == 0) return;
  const Device device = source.device().is_cuda() ? source.device() : destination.device();
  const detail::Call call("Tensor", device, {});
  if (device.is_cuda()) {
    detail::cuda::copy(destination.data(), source.data(), bytes, call.name());
  } else {
    std::memcpy(destination.data(), source.data(), bytes);
  }
}

}  // namespace

Tensor::Tensor(const Dims& shape, DType dtype, Device device)
    : memory_(allocate(shape, dtype, device), Free{device}),
      view_(memory_.get(), dtype, shape, contiguous_strides(shape), device) {}

Tensor Tensor::from(const ConstView& source, Device device) {
  detail::check_view("Tensor::from", "source", source);
  const Dims dense = contiguous_strides(source.shape());
  for (int axis = 0; axis < source.rank() && source.count() > 0; ++axis) {
    if (source.shape()[axis] > 1 && source.strides()[axis] != dense[axis]) {
      detail::fail<ValueError>("Tensor::from", "expected source to have strides ", dense, ", got ",
                               source.strides(), "; use copy() on its own device first");
    }
  }
  Tensor tensor(source.shape(), source.dtype(), device);
  copy_dense(tensor, source);
  return tensor;
}

void Tensor::read(const View& destination) const {
  if (destination.dtype() != dtype()) {
    detail::fail<TypeError>("Tensor", "cannot read ", dtype(), " elements as ",
                            destination.dtype());
  }
  if (destination.count() != view_.count()) {
    detail::fail<ValueError>("Tensor::item", "expected one element, got shape ", shape());
  }
  copy_dense(destination, view_);
}

void Tensor::Free::operator()(void* memory) const noexcept {
  if (device.is_cuda()) {
    try {
      const detail::CurrentDevice current("Tensor", device);
      detail::cuda::free(memory);
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
      // CUDA has shut down, and freed the memory with it.
    }
  } else {
    std::free(memory);
  }
}

}  // namespace gridstride
