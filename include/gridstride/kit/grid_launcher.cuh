// Launches of kernels whose blocks wait for each other through a `Grid`.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "gridstride/kit/detail/grid_reports.hpp"
#include "gridstride/kit/detail/host_memory.cuh"
#include "gridstride/kit/grid.cuh"
#include "gridstride/kit/launch.cuh"

namespace gridstride::kit {

/// A wait of a `Grid` has failed. The device is still usable.
struct GridTimeout : DeviceError {
  using DeviceError::DeviceError;
};

/// Device memory that a caller lends to a `GridLauncher`. It needs no initial value.
struct GridWorkspace {
  void* data;
  std::size_t bytes;
};

/// Launches kernels on one stream of the current device. It can be made, and can launch, during a
/// capture. The graph's replays must not overlap each other or the launcher's other launches.
class GridLauncher {
 public:
  static constexpr std::chrono::seconds default_limit{10};
  static constexpr std::size_t workspace_alignment = alignof(detail::GridMemory);

  /// The size of a workspace for the current device.
  static std::size_t workspace_bytes() {
    int device = 0;
    int blocks = 0;
    int multiprocessors = 0;
    check_cuda(cudaGetDevice(&device), where);
    check_cuda(cudaDeviceGetAttribute(&blocks, cudaDevAttrMaxBlocksPerMultiprocessor, device),
               where);
    check_cuda(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device),
               where);
    return detail::GridMemory::bytes(static_cast<std::size_t>(blocks) * multiprocessors);
  }

  /// Allocates a workspace of its own. So it must outlive any graph that holds its launches, and
  /// destroying it waits for the device. `limit` is how long one wait may take. Time that the GPU
  /// spends on other processes counts.
  explicit GridLauncher(cudaStream_t stream = nullptr,
                        std::chrono::nanoseconds limit = default_limit)
      : GridLauncher(allocate(), stream, limit) {}

  /// Uses the caller's workspace, which must outlive the launches. The launcher itself need not.
  GridLauncher(GridWorkspace workspace, cudaStream_t stream,
               std::chrono::nanoseconds limit = default_limit)
      : stream_(stream),
        memory_(static_cast<detail::GridMemory*>(workspace.data)),
        last_{where, limit.count()} {
    using gridstride::detail::fail;
    if (limit.count() <= 0)
      fail<ValueError>(where, "expected a positive time limit, got ", limit.count(), " ns");
    const auto address = reinterpret_cast<std::uintptr_t>(workspace.data);
    if (address == 0 || address % workspace_alignment != 0 || workspace.bytes < workspace_bytes()) {
      fail<ValueError>(where, "expected a workspace of ", workspace_bytes(),
                       " bytes at a multiple of ", workspace_alignment, ", got ", workspace.bytes,
                       " bytes at address ", address);
    }
    check_cuda(cudaGetDevice(&device_), where);
    auto& slots = reports().slots;
    slot_ = static_cast<std::uint64_t*>(
                gridstride::detail::map_host_memory(slots, sizeof(slots), where)) +
            number_ % detail::GridReports::slot_count;
  }

  /// Launches `kernel(ticket, arguments...)`, and does not wait for it. `plan_cooperative` makes a
  /// plan that fits. One whose blocks cannot all be resident throws `ValueError`, and launches
  /// nothing.
  template <class... Parameters, class... Arguments>
  void launch(std::string_view name, void (*kernel)(GridTicket, Parameters...), LaunchPlan plan,
              Arguments&&... arguments) {
    const GridTicket ticket = prepare(name);
    plan.cooperative = true;
    kit::launch(name, kernel, plan, stream_, ticket, std::forward<Arguments>(arguments)...);
  }

  /// Throws `GridTimeout`, once, if a wait of one of its launches has failed by now, on any stream.
  /// It calls no CUDA function, and so never waits.
  void check() const {
    if (reports().has_report(number_)) throw_report(number_ % detail::GridReports::slot_count);
  }

  /// The same for the launches of all launchers, including those that no longer exist.
  static void check_all() {
    for (int slot = 0; slot < detail::GridReports::slot_count; ++slot) throw_report(slot);
  }

  /// Waits for its launches, and then calls `check`. Once a launch has been captured it waits for
  /// the whole device, because a replay may be on any stream.
  void finish() {
    check_cuda(was_captured_ ? cudaDeviceSynchronize() : cudaStreamSynchronize(stream_),
               last_.name);
    check();
  }

 private:
  static constexpr const char* where = "GridLauncher";

  struct Free {
    void operator()(void* memory) const { cudaFree(memory); }
  };
  using Owned = std::unique_ptr<void, Free>;

  GridLauncher(Owned owned, cudaStream_t stream, std::chrono::nanoseconds limit)
      : GridLauncher(GridWorkspace{owned.get(), workspace_bytes()}, stream, limit) {
    owned_ = std::move(owned);
  }

  static Owned allocate() {
    const gridstride::detail::RelaxedCapture relaxed;
    void* memory = nullptr;
    check_cuda(cudaMalloc(&memory, workspace_bytes()), where);
    return Owned(memory);
  }

  static detail::GridReports& reports() { return detail::GridReports::get(); }

  static void throw_report(std::uint32_t slot) {
    const std::optional<detail::GridReports::Launch> failed = reports().take(slot);
    if (!failed) return;
    gridstride::detail::fail<GridTimeout>(
        failed->name, "a block had exited, or kept the grid waiting for more than ",
        failed->limit_nanoseconds / 1000, " us; the launches queued behind it may have failed too");
  }

  /// Clears the workspace if it needs that, and makes a launch's ticket.
  GridTicket prepare(std::string_view name) {
    int device = 0;
    check_cuda(cudaGetDevice(&device), name);
    if (device != device_) {
      gridstride::detail::fail<ValueError>(name, "expected the launcher's device, ", device_,
                                           ", to be current, got ", device);
    }
    cudaStreamCaptureStatus status{};
    check_cuda(cudaStreamIsCapturing(stream_, &status), name);
    const bool is_captured = status != cudaStreamCaptureStatusNone;
    was_captured_ |= is_captured;

    // A launch leaves the workspace ready for the next, unless it fails. The host has no part in a
    // replay, so a captured launch always clears it.
    const bool has_failed = reports().has_report(number_);
    const std::uint64_t taken = reports().taken();
    if (is_captured || has_failed || taken_when_cleared_ != taken) {
      check_cuda(cudaMemsetAsync(memory_, 0, sizeof(detail::GridMemory), stream_), name);
      if (!is_captured) taken_when_cleared_ = taken;
    }
    if (tag_ == 0 || last_.name != name) {
      last_.name = name;
      tag_ = reports().tag_of(number_, last_);
    }
    return {memory_, static_cast<std::uint64_t>(last_.limit_nanoseconds), slot_, tag_};
  }

  cudaStream_t stream_;
  detail::GridMemory* memory_;
  Owned owned_;
  int device_ = 0;
  bool was_captured_ = false;
  /// How many reports had been taken when the workspace was last cleared.
  std::optional<std::uint64_t> taken_when_cleared_;

  std::uint32_t number_ = reports().new_launcher();
  /// The device's address of its slot among the reports.
  std::uint64_t* slot_ = nullptr;
  /// The latest launch, and its tag.
  detail::GridReports::Launch last_;
  std::uint64_t tag_ = 0;
};

}  // namespace gridstride::kit
