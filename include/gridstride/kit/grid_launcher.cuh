// Launches of kernels whose blocks wait for each other through a `Grid`.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>

#include "gridstride/kit/grid.cuh"
#include "gridstride/kit/launch.cuh"

namespace gridstride::kit {

/// A wait of a `Grid` has failed. The device is still usable.
struct GridTimeout : DeviceError {
  using DeviceError::DeviceError;
};

/// Owns the memory that a `Grid` needs, for one stream of the current device. Its launches can be
/// captured in a graph, whose replays must not overlap each other or its other launches. Make and
/// destroy it outside a capture.
class GridLauncher {
 public:
  /// `limit` is how long one wait may take. Time that the GPU spends on other processes counts.
  explicit GridLauncher(cudaStream_t stream = nullptr,
                        std::chrono::nanoseconds limit = std::chrono::seconds(10))
      : stream_(stream), limit_(limit.count()) {
    if (limit_ <= 0) {
      gridstride::detail::fail<ValueError>(name_, "expected a positive time limit, got ", limit_,
                                           " ns");
    }
    check_cuda(cudaGetDevice(&device_), name_);
    int blocks = 0;
    check_cuda(cudaDeviceGetAttribute(&blocks, cudaDevAttrMaxBlocksPerMultiprocessor, device_),
               name_);

    detail::GridMemory* memory = nullptr;
    check_cuda(cudaMalloc(&memory, detail::GridMemory::bytes(static_cast<std::size_t>(blocks) *
                                                             device_limits().multiprocessors)),
               name_);
    memory_.reset(memory);
    clear_failure();
  }

  /// Launches `kernel(ticket, arguments...)`, and does not wait for it. `plan_cooperative` makes a
  /// plan that fits. One whose blocks cannot all be resident throws `ValueError`, and launches
  /// nothing.
  template <class... Parameters, class... Arguments>
  void launch(std::string_view name, void (*kernel)(GridTicket, Parameters...), LaunchPlan plan,
              Arguments&&... arguments) {
    int device = 0;
    check_cuda(cudaGetDevice(&device), name);
    if (device != device_) {
      gridstride::detail::fail<ValueError>(name, "expected the launcher's device, ", device_,
                                           ", to be current, got ", device);
    }
    constexpr std::size_t kept = offsetof(detail::GridMemory, arrivals);
    check_cuda(cudaMemsetAsync(&memory_->arrivals, 0, sizeof(detail::GridMemory) - kept, stream_),
               name);
    plan.cooperative = true;
    kit::launch(name, kernel, plan, stream_,
                GridTicket{memory_.get(), static_cast<std::uint64_t>(limit_)},
                std::forward<Arguments>(arguments)...);
    name_ = name;
  }

  /// Waits for the stream. Throws `GridTimeout`, once, if a wait has failed since the last call.
  void finish() {
    std::uint32_t has_failed = 0;
    check_cuda(cudaMemcpyAsync(&has_failed, &memory_->has_failed, sizeof(has_failed),
                               cudaMemcpyDeviceToHost, stream_),
               name_);
    check_cuda(cudaStreamSynchronize(stream_), name_);
    if (has_failed == 0) return;
    clear_failure();
    gridstride::detail::fail<GridTimeout>(
        name_, "a block had exited, or kept the grid waiting for more than ", limit_ / 1000,
        " us, in this launch or one since the last finish()");
  }

 private:
  struct Free {
    void operator()(void* memory) const { cudaFree(memory); }
  };

  void clear_failure() {
    check_cuda(cudaMemsetAsync(&memory_->has_failed, 0, sizeof(memory_->has_failed), stream_),
               name_);
  }

  cudaStream_t stream_;
  std::int64_t limit_;
  int device_ = 0;

  std::unique_ptr<detail::GridMemory, Free> memory_;
  /// The name of the latest launch, for error messages.
  std::string name_ = "GridLauncher";
};

}  // namespace gridstride::kit
