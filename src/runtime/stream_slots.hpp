// Numbers for device state that a kernel finds clean and leaves clean. Such state needs no
// `cudaMemsetAsync` before each launch, which would add 1 to 2 microseconds to a small call.
#pragma once

#include "gridstride/detail/call.hpp"

namespace gridstride::detail {

/// More slots serve more streams and captured calls, and take more device memory.
inline constexpr int stream_slot_count = 1024;

/// A number below `stream_slot_count` that no kernel which can run beside this call's kernels has.
/// A stream has one, since its kernels run in turn, and so has each captured call. CUDA does not
/// say when a stream ends, so none is given back; once they run out, the result is -1.
/// Captured calls leave a quarter of them for streams.
int stream_slot(const Call& call);

}  // namespace gridstride::detail
