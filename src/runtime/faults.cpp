#include "runtime/faults.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "gridstride/kit/error.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {
namespace {

struct Fault {
  FaultKind kind;
  std::string where;
  const char* message;

  bool operator==(const Fault&) const = default;
};

/// A graph can be replayed on any stream, so captured calls share one slot a device.
constexpr std::uintptr_t graphs = ~std::uintptr_t{0};

std::uintptr_t key_of(CUstream_st* stream) {
  // `cudaStreamPerThread` is one handle for a different stream in each thread.
  constexpr std::uintptr_t per_thread = 2;
  thread_local char this_thread = 0;
  const auto handle = reinterpret_cast<std::uintptr_t>(stream);
  return handle == per_thread ? reinterpret_cast<std::uintptr_t>(&this_thread) : handle;
}

struct Registry {
  std::mutex mutex;
  /// Code i + 1 stands for faults[i].
  std::vector<Fault> faults;
  std::map<std::pair<int, std::uintptr_t>, std::uint32_t*> slots;
  std::uint32_t* page = nullptr;
};

Registry& registry() {
  static auto* const instance = new Registry;  // never destroyed: kernels may outlive main
  return *instance;
}

std::atomic<bool> any_slots{false};

bool is_set(std::uint32_t* slot) { return std::atomic_ref(*slot).load() != 0; }

void raise_from(std::uint32_t* slot) {
  const std::uint32_t code = std::atomic_ref(*slot).exchange(0);
  if (code == 0) return;
  const std::scoped_lock lock(registry().mutex);
  const Fault& fault = registry().faults[code - 1];
  constexpr const char* later = " (an earlier call on the GPU found otherwise)";
  if (fault.kind == FaultKind::bad_index) fail<IndexError>(fault.where, fault.message, later);
  fail<ValueError>(fault.where, fault.message, later);
}

/// A slot of the device that holds a fault and whose stream `matches`, or null.
template <class Matches>
std::uint32_t* find_set_slot(Device device, Matches matches) {
  if (!any_slots.load(std::memory_order_relaxed)) return nullptr;
  const std::scoped_lock lock(registry().mutex);
  for (const auto& [key, slot] : registry().slots) {
    if (key.first == device.index() && matches(key.second) && is_set(slot)) return slot;
  }
  return nullptr;
}

}  // namespace

FaultReporter fault_reporter(const Call& call, FaultKind kind, const char* message) {
  CUstream_st* const stream = call.stream().handle;
  const std::pair key(call.device().index(), cuda::is_capturing(stream) ? graphs : key_of(stream));
  Registry& all = registry();
  const std::scoped_lock lock(all.mutex);
  if (!all.slots.contains(key)) {
    constexpr std::size_t slots_per_page = 1024;
    const std::size_t used = all.slots.size() % slots_per_page;
    if (used == 0) {
      all.page = static_cast<std::uint32_t*>(
          cuda::allocate_mapped(slots_per_page * sizeof(std::uint32_t)));
    }
    all.slots[key] = all.page + used;
    any_slots = true;
  }
  const Fault fault{kind, call.name(), message};
  const auto index = std::find(all.faults.begin(), all.faults.end(), fault) - all.faults.begin();
  if (index == std::ssize(all.faults)) all.faults.push_back(fault);
  return {all.slots[key], static_cast<std::uint32_t>(index + 1)};
}

void raise_stream_fault(Device device, CUstream_st* stream) {
  std::uint32_t* const slot = find_set_slot(
      device, [&](std::uintptr_t key) { return key == graphs || key == key_of(stream); });
  if (slot == nullptr || cuda::is_capturing(stream)) return;
  cuda::synchronize_stream(stream);  // or the kernel could record its fault again
  raise_from(slot);
}

void raise_device_fault(Device device) {
  if (std::uint32_t* const slot = find_set_slot(device, [](std::uintptr_t) { return true; })) {
    raise_from(slot);
  }
}

}  // namespace gridstride::detail
