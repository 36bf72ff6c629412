// How the host learns of a `Grid`'s failed wait without waiting for the device.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace gridstride::kit::detail {

/// A page of host memory with a slot for each launcher. When a wait fails, the kernel writes its
/// launch's *tag* to the slot. The host moves that into a count of the slot's failures.
class GridReports {
 public:
  /// The name of a launch, and its time limit in nanoseconds.
  using Launch = std::pair<std::string, std::int64_t>;

  /// Launchers take the slots in turn. Two that share one both learn of a failure of either.
  static constexpr int slot_count = 1024;

  /// It is never destroyed, since a kernel or a graph may outlive its launcher.
  static GridReports& get() {
    static auto* const reports = new GridReports;
    return *reports;
  }

  int next_slot() { return static_cast<int>(launchers_++ % slot_count); }

  /// It is never 0.
  std::uint32_t tag_of(Launch launch) {
    const std::lock_guard lock(mutex_);
    if (launches_.size() >= most_names && !tags_.contains(launch)) launch.first = "GridLauncher";
    const auto [found, is_new] = tags_.try_emplace(launch, launches_.size() + 1);
    if (is_new) launches_.push_back(launch);
    return found->second;
  }

  /// How many failures the slot has had by now.
  std::uint64_t failures(int slot) {
    if (slots[slot] != 0) {
      const std::lock_guard lock(mutex_);
      if (slots[slot] != 0) {
        ++history_[slot].failures;  // first, so that no other thread finds neither
        history_[slot].last_tag = slots[slot].exchange(0);
      }
    }
    return history_[slot].failures;
  }

  /// Whether the slot has a failure that no exception has reported.
  bool has_news(int slot) { return failures(slot) != history_[slot].reported; }

  /// The slot's latest failure, for an exception.
  Launch report(int slot) {
    const std::lock_guard lock(mutex_);
    history_[slot].reported = history_[slot].failures.load();
    const std::uint32_t tag = history_[slot].last_tag;  // garbage, if the workspace was misused
    return tag <= launches_.size() ? launches_[tag - 1] : Launch("GridLauncher", 0);
  }

  alignas(4096) std::atomic<std::uint32_t> slots[slot_count] = {};

 private:
  /// Names are kept for good. After so many, a program must be making a new one for each launch.
  static constexpr std::size_t most_names = 4096;

  struct History {
    std::atomic<std::uint64_t> failures = 0;
    std::atomic<std::uint64_t> reported = 0;
    std::uint32_t last_tag = 0;
  };

  History history_[slot_count];
  std::atomic<std::uint32_t> launchers_ = 0;
  std::mutex mutex_;
  std::map<Launch, std::uint32_t> tags_;
  std::vector<Launch> launches_;
};

}  // namespace gridstride::kit::detail
