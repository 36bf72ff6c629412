#include "exact/cpu/lines.hpp"

#include <cstring>

#include "traverse/streaming.hpp"

namespace gridstride::detail::cpu {
namespace {

/// The size of a gathered block. Larger blocks cost fewer calls; this size stays in the first-level
/// cache, beside its source and its sums.
constexpr int gathered_length = 256;
constexpr int gathered_lines = 8;
/// The lines in a block that is read in place. More cost fewer calls, and longer lists of pointers.
constexpr int max_block_lines = 64;

/// Calls `visit(size)` with the size as a compile-time constant.
template <class Visit>
void with_size(int size, Visit visit) {
  if (size == 1) return visit(std::integral_constant<std::int64_t, 1>());
  if (size == 2) return visit(std::integral_constant<std::int64_t, 2>());
  if (size == 4) return visit(std::integral_constant<std::int64_t, 4>());
  visit(std::integral_constant<std::int64_t, 8>());
}

/// Longer than a line, so that the lines of a block fall into different sets of the cache.
using LineBuffer = std::byte[gathered_length * sizeof(double) + cache_line_bytes];

/// Copies `count` lines to buffers, and points `starts` at those.
void gather(const void** starts, int count, const std::int64_t* offsets, int length,
            int element_size, LineBuffer* __restrict buffers) {
  with_size(element_size, [&](auto size) {
    const auto move = [&](int line, int i) {
      std::memcpy(buffers[line] + i * size,
                  static_cast<const std::byte*>(starts[line]) + offsets[i] * size, size);
    };
    for (int line = 0; line < count && length < max_double_lanes; ++line)
      std::memset(buffers[line], 0, max_double_lanes * size);
    if (count == gathered_lines) {  // side by side, since they often share cache lines
      for (int i = 0; i < length; ++i) {
        for (int line = 0; line < gathered_lines; ++line) move(line, i);
      }
      return;
    }
    for (int line = 0; line < count; ++line) {
#pragma GCC unroll 4
      for (int i = 0; i < length; ++i) move(line, i);
    }
  });
  std::copy_n(buffers, count, starts);
}

/// Lists the offset of each element of a sequence, in each of the first `factors` factors.
template <int Capacity>
void list_offsets(const Sequence& elements, int factors, std::int64_t (&offsets)[2][Capacity]) {
  elements.for_each_stretch([&](std::int64_t at, const Stretch& stretch) {
    for (int k = 0; k < factors; ++k) {
      const std::int64_t stride = elements.strides[k];
      for (std::int64_t i = 0; i < stretch.length; ++i)
        offsets[k][at + i] = stretch.offsets[k] + i * stride;
    }
  });
}

}  // namespace

NestLocator::NestLocator(const LoopNest& nest, const std::array<int, 3>& operands)
    : count_(nest.count()) {
  for (int axis = 0; axis < nest.rank && count_ > 0; ++axis) {
    Offsets strides;
    for (int k = 0; k < 3; ++k) strides[k] = nest.axes[axis].strides[operands[k]];
    map_.add_axis(nest.axes[axis].size, strides.data());
    if (axis == 0) strides_ = strides;
  }
}

Stretch NestLocator::operator()(std::int64_t position) const {
  const auto at = map_.locate(position);
  return {std::to_array(at.offsets),
          static_cast<std::int64_t>(map_.space().size(0) - at.coordinates[0])};
}

void for_each_block(const Factors& factors, const Sequence& inner, const Sequence& outer,
                    FunctionRef<void(const TermLines&, std::int64_t, std::int64_t)> visit) {
  const int size = size_of(factors.dtype);
  const int operands = factors.distinct ? 2 : 1;
  alignas(cache_line_bytes) LineBuffer buffers[2][gathered_lines];
  std::int64_t in_line[2][gathered_length];
  std::int64_t of_line[2][max_block_lines + TermLines::ahead];
  const void* starts[2][max_block_lines + TermLines::ahead];

  for (std::int64_t done = 0; done < inner.count;) {
    const Stretch stretch = inner.find(inner.first + done);
    std::int64_t length = std::min(stretch.length, inner.count - done);
    const bool in_place[2] = {length >= max_double_lanes && inner.strides[0] == 1,
                              length >= max_double_lanes && inner.strides[operands - 1] == 1};
    const bool gathers = !in_place[0] || !in_place[1];
    if (gathers) {
      if (!in_place[0] && !in_place[1]) length = inner.count - done;
      length = std::min<std::int64_t>(length, gathered_length);
      list_offsets(inner.part(done, length), operands, in_line);
    }

    const int step = gathers ? gathered_lines : max_block_lines;
    for (std::int64_t line = 0; line < outer.count; line += step) {
      Sequence listed = outer.part(line, step);
      const TermLines lines{starts[0], starts[operands - 1], static_cast<int>(listed.count),
                            static_cast<int>(length)};
      listed.count = std::min(listed.count + TermLines::ahead, outer.prefetch_end - listed.first);
      list_offsets(listed, operands, of_line);
      for (int k = 0; k < operands; ++k) {
        for (int i = 0; i < lines.count + TermLines::ahead; ++i) {
          const std::int64_t offset = of_line[k][std::min<std::int64_t>(i, listed.count - 1)];
          starts[k][i] = factors.data[k] + (offset + (in_place[k] ? stretch.offsets[k] : 0)) * size;
        }
        if (!in_place[k])
          gather(starts[k], lines.count, in_line[k], lines.length, size, buffers[k]);
      }
      visit(lines, done, line);
    }
    done += length;
  }
}

void copy_strided(void* to, std::int64_t to_stride, const void* from, std::int64_t from_stride,
                  std::int64_t count, int element_size) {
  if (to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, count * element_size);
    return;
  }
  with_size(element_size, [&](auto size) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(static_cast<std::byte*>(to) + i * to_stride * size,
                  static_cast<const std::byte*>(from) + i * from_stride * size, size);
    }
  });
}

}  // namespace gridstride::detail::cpu
