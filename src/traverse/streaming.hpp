// Moving data that is too large for the CPU's caches.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gridstride::detail {

inline constexpr std::int64_t cache_line_bytes = 64;

/// Outputs of this size and more bypass the caches. An ordinary store first reads the line that it
/// overwrites, which wastes a quarter of an add's traffic.
inline constexpr std::int64_t streaming_threshold_bytes = std::int64_t{32} << 20;

/// Like memcpy, with non-temporal stores. The same thread must call `finish_streaming` before
/// others read the result.
void stream_copy(std::byte* destination, const std::byte* source, std::int64_t bytes);

void finish_streaming();

/// How far ahead of a sequential read to prefetch: the hardware stops at each page's end.
inline constexpr std::int64_t prefetch_distance = 2048;

/// Prefetches `bytes` that begin `ahead` bytes past `data`. The addresses need not be valid. It
/// must be inlined early, or GCC drops the call as having no effect.
[[gnu::always_inline]] inline void prefetch(const void* data, std::int64_t ahead,
                                            std::int64_t bytes) {
  const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(data) + ahead;
  for (std::int64_t done = 0; done < bytes; done += cache_line_bytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(start + done));  // NOLINT(*-int-to-ptr)
  }
}

}  // namespace gridstride::detail
