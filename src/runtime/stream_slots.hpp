// Slots in static device memory, for state that each kernel resets before it ends. Such state needs
// no `cudaMemsetAsync` before each launch, which would add 1 to 2 microseconds to a small call.
#pragma once

#include "gridstride/detail/call.hpp"

namespace gridstride::detail {

/// More slots serve more streams and captured calls, and take more device memory.
inline constexpr int stream_slot_count = 1024;

/// A slot number below `stream_slot_count`, which no kernel that can run at the same time as this
/// call's kernels uses. Each stream has one slot, since its kernels run one after another, and so
/// does each captured call. CUDA does not say when a stream is destroyed, so slots are never freed;
/// once they run out, the result is -1. Captured calls leave a quarter of them for streams.
int stream_slot(const Call& call);

}  // namespace gridstride::detail
