#include "runtime/stream_slots.hpp"

#include <mutex>
#include <unordered_map>

#include "gridstride/kit/detail/host_memory.cuh"
#include "gridstride/kit/launch.cuh"
#include "runtime/cuda.hpp"

namespace gridstride::detail {

int stream_slot(const Call& call) {
  struct Slots {
    std::mutex mutex;
    std::unordered_map<unsigned long long, int> by_stream;
    int used = 0;

    int take(int limit) { return used < limit ? used++ : -1; }
  };
  static auto& slots = *new Slots;  // never destroyed: a thread may outlive `main`

  if (cuda::is_capturing(call.stream().handle)) {
    const std::scoped_lock lock(slots.mutex);
    return slots.take(stream_slot_count / 4 * 3);
  }
  // Unlike a handle, an ID never stands for two streams.
  const RelaxedCapture relaxed;
  unsigned long long id = 0;
  kit::check_cuda(cudaStreamGetId(call.stream().handle, &id), call.name());
  const std::scoped_lock lock(slots.mutex);
  if (const auto found = slots.by_stream.find(id); found != slots.by_stream.end())
    return found->second;
  const int slot = slots.take(stream_slot_count);
  if (slot >= 0) slots.by_stream[id] = slot;
  return slot;
}

}  // namespace gridstride::detail
