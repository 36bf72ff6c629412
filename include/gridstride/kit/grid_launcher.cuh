// Launches of kernels whose blocks wait for each other through a `Grid`.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "gridstride/kit/detail/grid_reports.hpp"
#include "gridstride/kit/detail/host_memory.cuh"
#include "gridstride/kit/grid.cuh"
#include "gridstride/kit/launch.cuh"

namespace gridstride::kit {

/// A wait of a `Grid` has failed. The device is still usable.
struct GridTimeout : DeviceError {
  using DeviceError::DeviceError;
};

/// Device memory that a caller lends to a `GridLauncher`. It needs no initial value, but
/// nothing else may use it between the first launch and the end of the last.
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
    device_slot_ = static_cast<std::uint32_t*>(
                       gridstride::detail::map_host_memory(slots, sizeof(slots), where)) +
                   slot_;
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
    if (is_captured_) mark_replay();
  }

  /// Throws `GridTimeout` if a wait of one of its launches has failed since the last such error, on
  /// any stream. It calls no CUDA function, and so never waits.
  void check() {
    const std::uint64_t failures = reports().failures(slot_);
    if (std::exchange(failures_thrown_, failures) != failures) throw_report(slot_);
  }

  /// The same for any failure that has not been thrown yet, even if its launcher no longer exists.
  /// One that does exist will still throw it.
  static void check_all() {
    for (int slot = 0; slot < detail::GridReports::slot_count; ++slot) {
      if (reports().has_news(slot)) throw_report(slot);
    }
  }

  /// Waits for the stream, and for a replay of its launches on any other, and then calls `check`.
  void finish() {
    check_cuda(cudaStreamSynchronize(stream_), last_.first);
    if (replayed_ != nullptr) check_cuda(cudaEventSynchronize(replayed_), last_.first);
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

  [[noreturn]] static void throw_report(int slot) {
    const auto [name, limit] = reports().report(slot);
    gridstride::detail::fail<GridTimeout, Cause::system>(
        name, "a block had exited, or kept the grid waiting for more than ", limit / 1000,
        " us; the launches queued behind it may have failed too");
  }

  /// Makes each replay of the launch that was just captured record an event.
  void mark_replay() {
    if (replayed_ == nullptr)
      check_cuda(cudaEventCreateWithFlags(&replayed_, cudaEventDisableTiming), last_.first);
    check_cuda(cudaEventRecordWithFlags(replayed_, stream_, cudaEventRecordExternal), last_.first);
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
    is_captured_ = status != cudaStreamCaptureStatusNone;

    // A launch leaves the workspace ready for the next, unless it fails. The host has no part in a
    // replay, so a captured launch always clears it.
    const std::uint64_t failures = reports().failures(slot_);
    if (is_captured_ || failures_cleared_ != failures) {
      check_cuda(cudaMemsetAsync(memory_, 0, sizeof(detail::GridMemory), stream_), name);
      if (!is_captured_) failures_cleared_ = failures;
    }
    if (tag_ == 0 || last_.first != name) {
      last_.first = name;
      tag_ = reports().tag_of(last_);
    }
    return {memory_, static_cast<std::uint64_t>(last_.second), device_slot_, tag_};
  }

  cudaStream_t stream_;
  detail::GridMemory* memory_;
  Owned owned_;
  int device_ = 0;
  /// It is never destroyed, since a graph that records it may outlive the launcher.
  cudaEvent_t replayed_ = nullptr;

  /// Its slot among the reports, and the device's address of that.
  int slot_ = reports().next_slot();
  std::uint32_t* device_slot_ = nullptr;
  /// How many failures the slot had had at the last error, and when the workspace was last cleared.
  std::uint64_t failures_thrown_ = reports().failures(slot_);
  std::optional<std::uint64_t> failures_cleared_;

  /// The latest launch, its tag, and whether it was captured.
  detail::GridReports::Launch last_;
  std::uint32_t tag_ = 0;
  bool is_captured_ = false;
};

}  // namespace gridstride::kit
