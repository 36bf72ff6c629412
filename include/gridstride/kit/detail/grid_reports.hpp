// How the host learns of a `Grid`'s failed wait without waiting for the device.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gridstride::kit::detail {

/// A page of host memory, to which a kernel writes its launch's *tag* when a wait fails. The upper
/// half of a tag is the number of the launcher, and the lower half that of a `Launch`.
class GridReports {
 public:
  struct Launch {
    std::string name;
    std::int64_t limit_nanoseconds;

    bool operator==(const Launch&) const = default;
  };

  /// Launchers whose numbers differ by a multiple of this share a slot. If both fail before either
  /// is checked, only the later failure is reported.
  static constexpr int slot_count = 512;

  /// It is never destroyed, since a kernel or a graph may outlive its launcher.
  static GridReports& get() {
    static auto* const reports = new GridReports;
    return *reports;
  }

  std::uint32_t new_launcher() { return ++launchers_; }

  std::uint64_t tag_of(std::uint32_t launcher, const Launch& launch) {
    const std::lock_guard lock(mutex_);
    const auto number = std::find(launches_.begin(), launches_.end(), launch) - launches_.begin();
    if (number == std::ssize(launches_)) launches_.push_back(launch);
    return std::uint64_t{launcher} << 32 | static_cast<std::uint64_t>(number);
  }

  bool has_report(std::uint32_t launcher) const {
    return slots[launcher % slot_count] >> 32 == launcher;
  }

  /// Empties a slot, and returns the launch that had failed there.
  std::optional<Launch> take(std::uint32_t slot) {
    if (slots[slot] == 0) return std::nullopt;
    ++taken_;
    const std::uint64_t tag = slots[slot].exchange(0);
    if (tag == 0) return std::nullopt;
    const std::lock_guard lock(mutex_);
    return launches_[static_cast<std::uint32_t>(tag)];
  }

  /// It grows whenever a report is taken.
  std::uint64_t taken() const { return taken_; }

  alignas(4096) std::atomic<std::uint64_t> slots[slot_count] = {};

 private:
  std::atomic<std::uint32_t> launchers_ = 0;
  std::atomic<std::uint64_t> taken_ = 0;
  std::mutex mutex_;
  std::vector<Launch> launches_;
};

}  // namespace gridstride::kit::detail
