// The loops that move data and work out positions, and the table of all loops.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/pool/cpu/kernels.cpp"
#include "ops/pool/cpu/kernels.hpp"

#include <limits>

#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/pool/cpu/reducing.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {
namespace {

using cpu::Block;
using cpu::Placement;

template <class T>
void load(const void* source, const Block& block, kit::Wide<T>* values) {
  for_runs(block, [=](std::int64_t from, std::int64_t to, std::int64_t count, std::int64_t stride) {
    const T* const run = static_cast<const T*>(source) + from;
    if (stride == 1) return widen_all(run, values + to, count);
    for (std::int64_t i = 0; i < count; ++i) values[to + i] = kit::widen(run[i * stride]);
  });
}

template <class T>
void store(const kit::Wide<T>* values, const Block& block, void* destination) {
  for_runs(block, [=](std::int64_t to, std::int64_t from, std::int64_t count, std::int64_t stride) {
    T* const run = static_cast<T*>(destination) + to;
    if (stride == 1) return narrow_all(values + from, run, count);
    for (std::int64_t i = 0; i < count; ++i) run[i * stride] = kit::narrow<T>(values[from + i]);
  });
}

template <class Stored>
void load_winners_as(const Stored* source, const Block& block, std::uint32_t* winners) {
  constexpr std::uint32_t greatest = std::numeric_limits<std::int32_t>::max();
  for_runs(block, [=](std::int64_t from, std::int64_t to, std::int64_t count, std::int64_t stride) {
    for (std::int64_t i = 0; i < count; ++i) {
      const std::uint64_t winner = source[from + i * stride];
      const auto low = static_cast<std::uint32_t>(winner);
      const auto high = static_cast<std::uint32_t>(winner >> 32);
      winners[to + i] = high != 0 ? greatest : kit::min(low, greatest);
    }
  });
}

void load_winners(const void* source, WinnerFormat format, const Block& block,
                  std::uint32_t* winners) {
  if (format == WinnerFormat::offsets)
    return load_winners_as(static_cast<const std::uint8_t*>(source), block, winners);
  load_winners_as(static_cast<const std::int64_t*>(source), block, winners);
}

template <class Int>
void store_winners(const Int* codes, const Int* origins, std::int64_t base, WinnerFormat format,
                   const Block& block, void* destination) {
  const auto store_as = [=, &block]<class Stored>(Stored* winners) {
    for_runs(block,
             [=](std::int64_t to, std::int64_t from, std::int64_t count, std::int64_t stride) {
               for (std::int64_t i = 0; i < count; ++i) {
                 const Int code = kit::max<Int>(codes[from + i], ~codes[from + i]);
                 winners[to + i * stride] = static_cast<Stored>(base + (code - origins[from + i]));
               }
             });
  };
  if (format == WinnerFormat::offsets) return store_as(static_cast<std::uint8_t*>(destination));
  store_as(static_cast<std::int64_t*>(destination));
}

#if HWY_TARGET != HWY_SCALAR
/// A vector whose 16-byte blocks come from addresses that are `step` elements apart.
template <class Blocks, class Lane>
HWY_INLINE hn::Vec<Blocks> load_blocks(Blocks tag, const Lane* source, std::int64_t step) {
  constexpr std::int64_t blocks = hn::MaxLanes(Blocks()) * sizeof(Lane) / 16;
  if constexpr (blocks == 1) {
    return hn::LoadU(tag, source);
  } else {
    const hn::Half<Blocks> half;
    return hn::Combine(tag, load_blocks(half, source + blocks / 2 * step, step),
                       load_blocks(half, source, step));
  }
}

/// Transposes a vector's worth of rows of 16 bytes. The loads put each block where it belongs, so
/// only the cheap shuffles within blocks are left.
template <class Lane>
HWY_INLINE void transpose_blocks(const Lane* source, std::int64_t source_pitch, Lane* destination,
                                 std::int64_t pitch) {
  const Tag<Lane> tag;
  const std::int64_t step = source_pitch * static_cast<std::int64_t>(16 / sizeof(Lane));
  auto first = load_blocks(tag, source, step);
  auto second = load_blocks(tag, source + source_pitch, step);
  if constexpr (sizeof(Lane) == 4) {
    const auto third = load_blocks(tag, source + 2 * source_pitch, step);
    const auto fourth = load_blocks(tag, source + 3 * source_pitch, step);
    const auto even = hn::InterleaveUpper(tag, first, third);
    const auto odd = hn::InterleaveUpper(tag, second, fourth);
    hn::StoreU(hn::InterleaveLower(tag, even, odd), tag, destination + 2 * pitch);
    hn::StoreU(hn::InterleaveUpper(tag, even, odd), tag, destination + 3 * pitch);
    first = hn::InterleaveLower(tag, first, third);
    second = hn::InterleaveLower(tag, second, fourth);
  }
  hn::StoreU(hn::InterleaveLower(tag, first, second), tag, destination);
  hn::StoreU(hn::InterleaveUpper(tag, first, second), tag, destination + pitch);
}
#endif

template <class Lane>
void transpose_lanes(const Lane* source, std::int64_t rows, std::int64_t columns,
                     Lane* destination) {
  for (std::int64_t row = 0; row < rows; row += lanes_of<Lane>) {
#if HWY_TARGET == HWY_SCALAR
    for (std::int64_t column = 0; column < columns; ++column)
      destination[column * rows + row] = source[row * columns + column];
#else
    for (std::int64_t column = 0; column < columns; column += 16 / sizeof(Lane))
      transpose_blocks(source + row * columns + column, columns, destination + column * rows + row,
                       rows);
#endif
  }
}

template <class Wide>
void transpose(Partials<Wide> source, std::int64_t rows, std::int64_t columns,
               Partials<Wide> destination) {
  transpose_lanes(source.values, rows, columns, destination.values);
  if (source.codes != nullptr) transpose_lanes(source.codes, rows, columns, destination.codes);
}

template <class Int>
void find_starts(const AxisRule& rule, Run<std::int64_t> outputs, const double* samples,
                 std::int64_t count, DType sample_type, std::int64_t origin, Int* starts) {
  const auto find_in = [=, &rule]<class Real>(Real) {
    for (std::int64_t step = 0; step < outputs.count; ++step) {
      const auto output = static_cast<std::int32_t>(outputs.first + step);
      Int* HWY_RESTRICT const found = starts + step * count;
      for (std::int64_t i = 0; i < count; ++i) {
        found[i] = rule.fractional_start(output, static_cast<Real>(samples[i])) -
                   static_cast<std::int32_t>(origin);
      }
    }
  };
  sample_type == DType::float64 ? find_in(double{}) : find_in(float{});
}

/// Turns winners into places. The loop has no branches, so that the compiler vectorises it, and its
/// chains of dependencies are short.
template <bool IsDeep, bool IsDilated>
bool place_all(const Placement in, std::uint32_t* HWY_RESTRICT winners, std::uint32_t count) {
  const std::uint32_t relative = in.is_relative ? ~0U : 0;
  const std::uint32_t row = in.tile_size[2] * in.column_stride;
  const std::uint32_t strides[] = {in.tile_size[1] * row, row, in.column_stride};
  const std::uint32_t height = in.sheet.value() / in.row.value();
  std::uint32_t faults = 0;
  for (std::uint32_t i = 0; i < count; ++i) {
    std::uint32_t place = in.planes[i];
    std::uint32_t signs = 0;
    // Every position is below 2^31, so a sign bit says that it is out of bounds.
    const auto follow = [&](int axis, std::uint32_t digit, std::uint32_t first,
                            std::uint32_t slack) {
      const std::uint32_t position = digit + (first & relative);
      const std::uint32_t tap = position - first;
      faults |= tap | (slack - tap);
      if constexpr (IsDilated) faults |= -in.dilations[axis].divmod_small(tap).remainder;
      const std::uint32_t step = position - in.tile_first[axis];
      signs |= step | (in.tile_size[axis] - 1 - step);
      place += step * strides[axis];
    };
    const auto [line, w] = in.row.divmod_small(winners[i]);
    const std::uint32_t d = IsDeep ? in.sheet.divmod_small(winners[i]).quotient : 0;
    if constexpr (IsDeep) follow(0, d, in.first_depth, in.depth_slack);
    follow(1, line - d * height, in.rows.first[i], in.rows.slack[i]);
    follow(2, w, in.columns.first[i], in.columns.slack[i]);
    const auto outside = static_cast<std::uint32_t>(static_cast<std::int32_t>(signs) >> 31);
    winners[i] = (place & ~outside) | ((in.first_spare + i % Placement::spare_places) & outside);
  }
  return faults >> 31 == 0;
}

bool place_winners(const Placement& placement, std::uint32_t* winners, std::int64_t count) {
  if (placement.is_dilated) return place_all<true, true>(placement, winners, count);
  if (placement.is_deep) return place_all<true, false>(placement, winners, count);
  return place_all<false, false>(placement, winners, count);
}

}  // namespace

cpu::AnyKernels make_kernels(DType dtype) {
  return dispatch(dtype, []<class T>(T) -> cpu::AnyKernels {
    using Wide = kit::Wide<T>;
    return cpu::Kernels<Wide>{.lanes = lanes_of<Wide>,
                              .load = load<T>,
                              .store = store<T>,
                              .load_winners = load_winners,
                              .store_winners = store_winners<Code<Wide>>,
                              .reduce_lines = reduce_lines<T>,
                              .reduce_wide_lines = reduce_lines<Wide>,
                              .reduce_columns = reduce_columns<Wide>,
                              .transpose = transpose<Wide>,
                              .divide = divide<Wide>,
                              .find_starts = find_starts<Code<Wide>>,
                              .place_winners = place_winners};
  });
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gridstride::detail {

HWY_EXPORT(make_kernels);

cpu::AnyKernels cpu::kernels_for(DType dtype) { return HWY_DYNAMIC_DISPATCH(make_kernels)(dtype); }

}  // namespace gridstride::detail
#endif
