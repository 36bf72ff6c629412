#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "traverse/streaming.cpp"
#include "traverse/streaming.hpp"

#include <algorithm>
#include <cstring>

#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void stream_lines(std::byte* destination, const std::byte* source, std::int64_t bytes) {
  constexpr std::int64_t line = cache_line_bytes;
  const hn::CappedTag<std::uint8_t, line> tag;
  const auto step = static_cast<std::int64_t>(hn::Lanes(tag));
  if (step < 16) {  // no vectors
    std::memcpy(destination, source, bytes);
    return;
  }
  const auto to_line = -reinterpret_cast<std::uintptr_t>(destination) % line;
  const std::int64_t head = std::min(static_cast<std::int64_t>(to_line), bytes);
  const std::int64_t tail = head + (bytes - head) / line * line;
  if (head > 0) std::memcpy(destination, source, head);
  for (std::int64_t at = head; at < tail; at += step) {
    hn::Stream(hn::LoadU(tag, reinterpret_cast<const std::uint8_t*>(source + at)), tag,
               reinterpret_cast<std::uint8_t*>(destination + at));
  }
  if (tail < bytes) std::memcpy(destination + tail, source + tail, bytes - tail);
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gridstride::detail {

HWY_EXPORT(stream_lines);

void stream_copy(std::byte* destination, const std::byte* source, std::int64_t bytes) {
  HWY_DYNAMIC_DISPATCH(stream_lines)(destination, source, bytes);
}

void finish_streaming() { hwy::FlushStream(); }

}  // namespace gridstride::detail
#endif
