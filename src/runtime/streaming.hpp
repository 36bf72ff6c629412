// Stores that bypass the caches. An ordinary store first reads the line that it overwrites, which
// wastes a quarter of an add's traffic when the output is too large to stay cached anyway.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gridstride::detail {

/// Outputs of this size and more are streamed.
inline constexpr std::int64_t streaming_threshold_bytes = std::int64_t{32} << 20;

/// Like memcpy. The same thread must call `finish_streaming` before others read the result.
void stream_copy(std::byte* destination, const std::byte* source, std::int64_t bytes);

void finish_streaming();

}  // namespace gridstride::detail
