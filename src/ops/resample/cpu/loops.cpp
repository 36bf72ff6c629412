// The loops of loops.hpp, for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/resample/cpu/loops.cpp"
#include "ops/resample/cpu/loops.hpp"

#include <algorithm>
#include <cmath>

#include "traverse/streaming.hpp"

#include <hwy/foreach_target.h>
#include "traverse/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {
namespace {

using cpu::Offsets;

template <class Real>
using Tag = hn::CappedTag<Real, cpu::widest_vector_bytes / sizeof(Real)>;
template <class Real>
using Vector = hn::Vec<Tag<Real>>;
template <class Real>
constexpr std::int64_t lanes = hn::MaxLanes(Tag<Real>());

// The matrix is evaluated here because `fma` and `floor` are instructions on the later sets.

template <class Real>
HWY_FLATTEN void find_totals(const AxisFilter& filter, Band outputs, Real* totals) {
  for (std::int64_t o = outputs.first; o < outputs.end(); ++o) totals[o] = filter.total<Real>(o);
}

template <class Real>
HWY_NOINLINE void make_room(cpu::Taps<Real>& taps, std::int64_t count) {
  taps.columns.resize(count);
  taps.weights.resize(count);
}

template <class Real>
HWY_FLATTEN void fill_taps(const cpu::Matrix<Real>& matrix, Band rows, cpu::Taps<Real>& taps) {
  const AxisMatrix entries = matrix.entries;
  const Offsets chunks = matrix.first_chunks;
  std::int64_t* start = taps.starts.data();
  std::int64_t count = 0;
  const auto append = [&](std::int64_t row, Band band, std::int64_t step) HWY_ATTR {
    if (count + band.count > std::ssize(taps.columns)) make_room(taps, 2 * count + band.count);
    for (std::int64_t column = band.first; column < band.end(); column += step) {
      const Real weight = entries.weight(row, column, matrix.totals);
      taps.columns[count] = column;
      taps.weights[count] = weight;
      count += weight != 0 ? 1 : 0;
    }
  };
  *start++ = 0;
  for (std::int64_t k = rows.first; k < rows.end(); ++k) {
    if (matrix.is_long) {
      const std::int64_t row =
          chunks.empty() ? k : std::ranges::upper_bound(chunks, k) - chunks.begin() - 1;
      const Band band = entries.band<Real>(row);
      const std::int64_t first = band.first + (chunks.empty() ? 0 : (k - chunks[row]) * chunk_taps);
      const std::int64_t end = std::min(first + chunk_taps, band.end());
      for (int sum = 0; sum < partial_sums; ++sum) {
        append(row, {first + sum, end - first - sum}, partial_sums);
        *start++ = count;
      }
      continue;
    }
    if (entries.filter.pads()) {
      for (int run = 0; run < 3; ++run) append(k, entries.filter.pickers(k, run), 1);
    } else {
      append(k, entries.band<Real>(k), 1);
    }
    *start++ = count;
  }
  make_room(taps, count);
}

template <class Real>
void list_taps(const cpu::Matrix<Real>& matrix, Band rows, cpu::Taps<Real>& taps) {
  taps.starts.resize(rows.count * (matrix.is_long ? partial_sums : 1) + 1);
  make_room(taps, 2 * rows.count);
  fill_taps(matrix, rows, taps);
}

/// The loop is over the filter's outputs in both directions. A gradient adds each to its inputs,
/// which so get their taps in rising order too.
template <bool IsTransposed, class Real>
HWY_INLINE void scan_outputs(const AxisFilter& filter, const cpu::LineSums<Real>& job) {
  const auto add = [&](std::int64_t output, std::int64_t input, Real weight) HWY_ATTR {
    const std::int64_t column = (IsTransposed ? output : input) - job.columns.first;
    const std::int64_t row = (IsTransposed ? input : output) - job.rows.first;
    if (weight == 0 || (IsTransposed && (row < 0 || row >= job.rows.count))) return;
    const Real* const values = job.source + column * job.stride;
    Real* const sums = job.destination + row * job.stride;
    *sums = add_tap(*sums, weight, *values);
    for (std::size_t line = 1; line < job.source_lines.size(); ++line) {
      Real& sum = sums[job.destination_lines[line]];
      sum = add_tap(sum, weight, values[job.source_lines[line]]);
    }
  };
  const int radius = radius_of(filter.kind);
  const Band outputs = IsTransposed ? job.columns : job.rows;
  for (std::int64_t output = outputs.first; output < outputs.end(); ++output) {
    // Away from the edges, `raw_weight` is the curve itself.
    const Real middle = filter.centre<Real>(output);
    const Real floor = std::floor(middle);
    const auto left = static_cast<std::int64_t>(kit::min(floor, Real{0x1p62}));
    if (!filter.picks() && left >= radius && left < filter.input_size - radius) {
      for (int step = 1 - radius; step <= radius; ++step) {
        const Real distance = std::fabs(static_cast<Real>(step) - (middle - floor));
        add(output, left + step, curve_at(filter.kind, false, distance));
      }
    } else {
      const Band band = filter.taps<Real>(output);
      for (std::int64_t input = band.first; input < band.end(); ++input)
        add(output, input, filter.raw_weight<Real>(output, input));
    }
  }
}

template <class Real>
HWY_FLATTEN void add_lines(const AxisMatrix& matrix, const cpu::LineSums<Real>& sums) {
  const cpu::LineSums<Real> job = sums;
  const std::int64_t count = std::ssize(job.destination_lines) * job.rows.count;
  std::fill_n(job.destination, count, 0);
  AxisFilter filter = matrix.filter;
  filter.antialias = false;
  const auto scan = [&](Filter kind) HWY_ATTR {
    filter.kind = kind;
    matrix.is_transposed ? scan_outputs<true>(filter, job) : scan_outputs<false>(filter, job);
  };
  // The loop is much shorter where the compiler knows the filter.
  switch (filter.kind) {
    case Filter::nearest: scan(Filter::nearest); break;
    case Filter::linear: scan(Filter::linear); break;
    default: scan(filter.kind);
  }
  for (std::int64_t i = 0; i < count; ++i) job.destination[i] = finish(job.destination[i]);
}

/// Highway's `MulAdd` rounds twice where there is no instruction for it.
template <class Real>
HWY_INLINE Vector<Real> fused(Real weight, Vector<Real> values, Vector<Real> sums) {
  const Tag<Real> tag;
  if constexpr (HWY_NATIVE_FMA) {
    return hn::MulAdd(hn::Set(tag, weight), values, sums);
  } else {
    Real value[lanes<Real>];
    Real sum[lanes<Real>];
    hn::StoreU(values, tag, value);
    hn::StoreU(sums, tag, sum);
    for (int i = 0; i < lanes<Real>; ++i) sum[i] = std::fma(weight, value[i], sum[i]);
    return hn::LoadU(tag, sum);
  }
}

template <class T>
HWY_INLINE void store_narrow(Vector<kit::Wide<T>> values, T* destination) {
  using Real = kit::Wide<T>;
  const Tag<Real> tag;
  if constexpr (std::is_same_v<T, BFloat16>) {
    // A NaN that came from bfloat16 values has a lower half of zero, so rounding leaves it alone.
    const hn::RebindToUnsigned<Tag<Real>> words;
    const hn::Rebind<std::uint16_t, Tag<Real>> halves;
    const auto bits = hn::BitCast(words, values);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded = hn::Add(hn::Add(bits, hn::Set(words, 0x7fff)), odd);
    hn::StoreU(hn::TruncateTo(halves, hn::ShiftRight<16>(rounded)), halves, &destination->bits);
  } else if constexpr (std::is_same_v<T, Float16>) {
    Real wide[lanes<Real>];
    hn::StoreU(values, tag, wide);
    narrow_all(wide, destination, lanes<Real>);
  } else {
    hn::StoreU(values, tag, destination);
  }
}

/// Sum number `sum`, for `Width` neighbouring vectors.
template <int Width, class In, class Real>
HWY_INLINE void add_taps(const cpu::RunSums<Real>& job, std::int64_t sum, const In* source,
                         Vector<Real> (&sums)[Width]) {
  const Tag<Real> tag;
  for (int k = 0; k < Width; ++k) sums[k] = hn::Zero(tag);
  for (std::int64_t tap = job.starts[sum], end = job.starts[sum + 1]; tap < end; ++tap) {
    const In* const run = source + job.columns[tap] * job.column_stride;
    if (Width > 1 && job.reads_tensor)
      prefetch(run, prefetch_distance, Width * lanes<Real> * sizeof(In));
    for (int k = 0; k < Width; ++k)
      sums[k] = fused(job.weights[tap], load_wide(tag, run + k * lanes<Real>), sums[k]);
  }
}

template <int Width, bool IsLong, class In, class Out, class Real>
HWY_INLINE void add_row(const cpu::RunSums<Real>& job, std::int64_t row, const In* source,
                        Out* destination) {
  const Tag<Real> tag;
  constexpr int parts = IsLong ? partial_sums : 1;
  Vector<Real> sums[parts][Width];
  for (int part = 0; part < parts; ++part) add_taps(job, row * parts + part, source, sums[part]);

  // As `join_partial_sums` and `finish`.
  for (int half = parts / 2; half > 0; half /= 2) {
    for (int part = 0; part < half; ++part) {
      for (int k = 0; k < Width; ++k) sums[part][k] = hn::Add(sums[part][k], sums[part + half][k]);
    }
  }
  for (int k = 0; k < Width; ++k) sums[0][k] = hn::Add(sums[0][k], hn::Zero(tag));

  if constexpr (Width > 1 && std::is_same_v<Out, Real>) {
    if (job.streams && reinterpret_cast<std::uintptr_t>(destination) % cache_line_bytes == 0) {
      for (int k = 0; k < Width; ++k) hn::Stream(sums[0][k], tag, destination + k * lanes<Real>);
      return;
    }
  }
  if (Width > 1 && job.writes_tensor)
    prefetch(destination, prefetch_distance, Width * lanes<Real> * sizeof(Out));
  for (int k = 0; k < Width; ++k) store_narrow(sums[0][k], destination + k * lanes<Real>);
}

template <bool IsLong, class In, class Out, class Real>
HWY_NOINLINE void add_rows(const cpu::RunSums<Real> job) {
  // So many vectors share the reading of a tap, and hide the latency of each other's additions.
  constexpr int width = HWY_NATIVE_FMA ? 4 : 1;
  constexpr std::int64_t step = lanes<Real>;
  for (std::size_t line = 0; line < job.source_lines.size(); ++line) {
    const In* const from = static_cast<const In*>(job.source) + job.source_lines[line];
    Out* const first = static_cast<Out*>(job.destination) + job.destination_lines[line];
    if (!IsLong && job.count == step) {  // as after most transpositions
      for (std::int64_t row = 0; row < job.rows; ++row)
        add_row<1, false>(job, row, from, first + row * job.row_stride);
      continue;
    }
    for (std::int64_t row = 0; row < job.rows; ++row) {
      Out* const to = first + row * job.row_stride;
      std::int64_t i = 0;
      for (; width > 1 && i + width * step <= job.count; i += width * step)
        add_row<width, IsLong>(job, row, from + i, to + i);
      for (; i < job.count; i += step) {
        const std::int64_t at = std::min(i, job.count - step);  // the last vector may overlap
        add_row<1, IsLong>(job, row, from + at, to + at);
      }
    }
  }
}

template <class In, class Out, class Real>
void add_runs(const cpu::RunSums<Real>& job) {
  job.is_long ? add_rows<true, In, Out>(job) : add_rows<false, In, Out>(job);
}

/// Each round rotates the bits of an element's position by one, until those of its row and those of
/// its column have changed places.
template <class Real, int Done = 1>
HWY_INLINE void transpose([[maybe_unused]] Vector<Real> (&square)[lanes<Real>]) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int side = lanes<Real>;
  if constexpr (Done < side) {
    Vector<Real> next[side];
    for (int i = 0; i < side / 2; ++i) {
      next[i] = hn::ConcatEven(Tag<Real>(), square[2 * i + 1], square[2 * i]);
      next[i + side / 2] = hn::ConcatOdd(Tag<Real>(), square[2 * i + 1], square[2 * i]);
    }
    transpose<Real, 2 * Done>(next);
    for (int i = 0; i < side; ++i) square[i] = next[i];
  }
#endif
}

/// How many bytes ahead to prefetch: further along a long line, or else in the next set of lines.
template <class T>
HWY_INLINE std::int64_t ahead_of(Offsets lines, std::int64_t count) {
  constexpr std::int64_t size = sizeof(T);
  constexpr std::int64_t along_line = 4 * cache_line_bytes;
  if (count * size > prefetch_distance || lines.size() < 2) return along_line;
  return (lines[1] - lines[0]) * std::ssize(lines) * size;
}

// In both directions, spare lanes repeat the last line, and the last square may overlap.

template <class T, class Real = kit::Wide<T>>
void transpose_from(const void* source, Offsets lines, std::int64_t count, Real* vectors) {
  constexpr std::int64_t side = lanes<Real>;
  const std::int64_t ahead = ahead_of<T>(lines, count);
  const T* from[side];
  for (std::int64_t k = 0; k < side; ++k)
    from[k] = static_cast<const T*>(source) + lines[std::min(k, std::ssize(lines) - 1)];
  for (std::int64_t i = 0; i < count; i += side) {
    const std::int64_t at = std::min(i, std::max<std::int64_t>(count - side, 0));
    Vector<Real> square[side];
    for (int k = 0; k < side; ++k) {
      prefetch(from[k] + at, ahead, 1);
      square[k] = load_wide(Tag<Real>(), from[k] + at);
    }
    transpose<Real>(square);
    for (int k = 0; k < side; ++k) hn::Store(square[k], Tag<Real>(), vectors + (at + k) * side);
  }
}

template <class T, class Real = kit::Wide<T>>
void transpose_to(const Real* vectors, Offsets lines, std::int64_t count, void* destination) {
  constexpr std::int64_t side = lanes<Real>;
  const std::int64_t ahead = ahead_of<T>(lines, count);
  T* to[side];
  for (std::int64_t k = 0; k < side; ++k)
    to[k] = static_cast<T*>(destination) + lines[std::min(k, std::ssize(lines) - 1)];
  for (std::int64_t i = 0; i < count; i += side) {
    const std::int64_t at = std::min(i, std::max<std::int64_t>(count - side, 0));
    Vector<Real> square[side];
    for (int k = 0; k < side; ++k) square[k] = hn::Load(Tag<Real>(), vectors + (at + k) * side);
    transpose<Real>(square);
    for (int k = 0; k < side; ++k) {
      prefetch(to[k] + at, ahead, 1);
      store_narrow(square[k], to[k] + at);
    }
  }
}

template <class T, class Real = kit::Wide<T>>
void load(const void* source, Offsets lines, const std::int64_t* elements, std::int64_t count,
          Real* values) {
  for (const std::int64_t line : lines) {
    const T* const from = static_cast<const T*>(source) + line;
    if (elements == nullptr) {
      widen_all(from, values, count);
    } else {
      for (std::int64_t i = 0; i < count; ++i) values[i] = kit::widen(from[elements[i]]);
    }
    values += count;
  }
}

template <class T, class Real = kit::Wide<T>>
void store(const Real* values, Offsets lines, const std::int64_t* elements, std::int64_t count,
           void* destination) {
  for (const std::int64_t line : lines) {
    T* const to = static_cast<T*>(destination) + line;
    if (elements == nullptr) {
      narrow_all(values, to, count);
    } else {
      for (std::int64_t i = 0; i < count; ++i) to[elements[i]] = kit::narrow<T>(values[i]);
    }
    values += count;
  }
}

template <class T, class Real = kit::Wide<T>>
cpu::Loops<Real> loops_of() {
  return {.lanes = lanes<Real>,
          .element_bytes = sizeof(T),
          .find_totals = find_totals<Real>,
          .list_taps = list_taps<Real>,
          .add_lines = add_lines<Real>,
          .add = add_runs<T, T>,
          .add_from = add_runs<T, Real>,
          .add_to = add_runs<Real, T>,
          .transpose_from = transpose_from<T>,
          .transpose_to = transpose_to<T>,
          .load = load<T>,
          .store = store<T>};
}

}  // namespace

cpu::AnyLoops make_resampling_loops(DType dtype) {
  if (dtype == DType::float16) return loops_of<Float16>();
  if (dtype == DType::bfloat16) return loops_of<BFloat16>();
  if (dtype == DType::float32) return loops_of<float>();
  return loops_of<double>();
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gridstride::detail {

HWY_EXPORT(make_resampling_loops);

cpu::AnyLoops cpu::loops_for(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(make_resampling_loops)(dtype);
}

}  // namespace gridstride::detail
#endif
