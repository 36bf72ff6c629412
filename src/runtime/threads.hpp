// CPU threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gridstride/detail/function_ref.hpp"

namespace gridstride::detail {

/// Memory traffic that pays for waking one more thread.
inline constexpr std::int64_t bytes_per_thread = std::int64_t{128} << 10;

/// How many threads are worth using for `bytes` of memory traffic: from 1 to `num_threads()`.
int useful_threads(double bytes);

/// The first item of part number `part`, when `count` items are cut into `parts` even parts.
inline std::int64_t part_start(std::int64_t count, std::int64_t parts, std::int64_t part) {
  return count / parts * part + std::min(part, count % parts);
}

/// Cuts [0, count) into one range for each thread, and calls `body(begin, end)` on each, in the
/// default float environment. `bytes` estimates the memory traffic of the whole job. The first
/// exception from a body is thrown once all have ended.
void parallel_for(std::int64_t count, double bytes,
                  FunctionRef<void(std::int64_t, std::int64_t)> body);

/// Calls `body` on this thread in the default float environment. The call is not inlined, so the
/// compiler cannot move arithmetic out of it.
void in_default_float_environment(FunctionRef<void()> body);

}  // namespace gridstride::detail
