// The loops of term_loops.hpp, for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/sample/cpu/term_loops.cpp"
#include "ops/sample/cpu/term_loops.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "traverse/float_types.hpp"
#include "traverse/streaming.hpp"

#include <hwy/foreach_target.h>
#include "exact/cpu/adding.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {
namespace {

using sample::Source;
using sample::Terms;

/// How many rows ahead to prefetch. More hide a longer wait; fewer are sooner under way.
constexpr int rows_ahead = 12;

/// The elements of a buffer for rows that vectors cannot read in place.
constexpr int staged_elements = 8 * sample::max_table_channels;

/// Rows that vectors can read: a range of the terms' rows, each `pitch` elements long.
template <class T>
struct Rows {
  const T* data;
  const std::int64_t* offsets;
  int begin;
  int end;
  int pitch;
};

/// One vector of running sums, of terms whose rows have the type T. Initialise it with braces: GCC
/// compiles an implicit constructor for the baseline, which on Arm cannot inline those of vectors.
template <class T, Method How, int Width>
struct Running {
  using Tag = hn::CappedTag<double, Width>;
  using V = hn::Vec<Tag>;
  static constexpr int width = hn::MaxLanes(Tag());
  V head, tail, error;

  static HWY_INLINE V read(const T* row) {
    if constexpr (std::is_same_v<T, double>) {
      return hn::LoadU(Tag(), row);
    } else {
      return hn::PromoteTo(Tag(), load_wide(hn::Rebind<float, Tag>(), row));
    }
  }

  HWY_INLINE void load(Estimates table, int at) {
    head = hn::Load(Tag(), table.head + at);
    if constexpr (How != Method::plain) tail = hn::Load(Tag(), table.tail + at);
    error = hn::Load(Tag(), table.error + at);
  }

  HWY_INLINE void store(Estimates table, int at) const {
    hn::Store(head, Tag(), table.head + at);
    if constexpr (How != Method::plain) hn::Store(tail, Tag(), table.tail + at);
    hn::Store(error, Tag(), table.error + at);
  }

  HWY_INLINE void add(V weight, V values) {
    if constexpr (How == Method::plain) {
      // The product of two floats is exact, and the addition loses at most half a unit in the last
      // place. Those are powers of two, so adding them up seldom raises the inexact flag.
      const V exponent_field = hn::Set(Tag(), std::numeric_limits<double>::infinity());
      head = hn::MulAdd(weight, values, head);
      error = hn::MulAdd(hn::And(head, exponent_field), hn::Set(Tag(), 0x1p-53), error);
    } else if constexpr (std::is_same_v<T, double>) {
      const V product = hn::Mul(weight, values);
      add_with_tail<How>(head, tail, error, product, product_error(weight, values, product));
    } else {
      add_with_tail<How>(head, tail, error, hn::Mul(weight, values));
    }
  }

  static HWY_INLINE V product_error(V weight, V values, V product) {
    if constexpr (HWY_NATIVE_FMA) {
      return hn::MulSub(weight, values, product);
    } else {
      double factors[width];
      double parts[width];
      hn::StoreU(weight, Tag(), factors);
      hn::StoreU(values, Tag(), parts);
      for (int i = 0; i < width; ++i)
        parts[i] = std::fma(factors[i], parts[i], -(factors[i] * parts[i]));
      return hn::LoadU(Tag(), parts);
    }
  }
};

template <class Sum>
HWY_INLINE void add_in_memory(typename Sum::V values, double weight, Estimates table, int at) {
  Sum sum{};
  sum.load(table, at);
  sum.add(hn::Set(typename Sum::Tag(), weight), values);
  sum.store(table, at);
}

/// For rows that are shorter than a vector. Neighbouring points share pixels through different
/// corners, so taking one corner at a time keeps them from waiting for each other.
template <class T, Method How, int Pitch>
HWY_NOINLINE void add_short_rows(const Terms& terms, const Rows<T> rows, const Estimates table) {
  using Sum = Running<T, How, Pitch>;
  for (std::int64_t k = 0, fan = terms.fan; k < fan; ++k) {
    const T* row = rows.data;
    const std::int64_t first = k * Terms::fan_stride;
    for (std::int64_t term = first + rows.begin; term < first + rows.end; ++term, row += Pitch) {
      for (int channel = 0; channel < Pitch; channel += Sum::width)
        add_in_memory<Sum>(Sum::read(row + channel), terms.weights[term], table,
                           terms.slots[term] * Pitch + channel);
    }
  }
}

/// For wide rows. Each vector of a row is read once for all its terms.
template <class T, Method How>
HWY_NOINLINE void add_fans(const Terms& terms, const Rows<T> rows, const Estimates table) {
  using Sum = Running<T, How, max_double_lanes>;
  const int stop = terms.fan * Terms::fan_stride;
  for (int i = rows.begin; i < rows.end; ++i) {
    const T* const row = rows.data + rows.offsets[i];
    if (i + rows_ahead < rows.end)
      prefetch(rows.data + rows.offsets[i + rows_ahead], 0, rows.pitch * sizeof(T));
    for (int channel = 0; channel < rows.pitch; channel += Sum::width) {
      const auto values = Sum::read(row + channel);
      for (int term = i; term < i + stop; term += Terms::fan_stride)
        add_in_memory<Sum>(values, terms.weights[term], table,
                           terms.slots[term] * rows.pitch + channel);
    }
  }
}

/// Adds `Vectors` vectors of the rows from `first` to `last`, which have one slot, in registers.
template <int Vectors, class T>
HWY_INLINE void add_run(const Terms& terms, const Rows<T>& rows, int first, int last, int channel,
                        Estimates table) {
  using Sum = Running<T, Method::plain, max_double_lanes>;
  const int at = terms.slots[first] * rows.pitch + channel;
  const T* const data = rows.data + channel;
  Sum sums[Vectors]{};
  for (int k = 0; k < Vectors; ++k) sums[k].load(table, at + k * Sum::width);
  for (int i = first; i < last; ++i) {
    prefetch(data + rows.offsets[std::min(i + rows_ahead, rows.end - 1)], 0,
             Vectors * Sum::width * sizeof(T));
    const Vector weight = hn::Set(Doubles(), terms.weights[i]);
    const T* const row = data + rows.offsets[i];
    for (int k = 0; k < Vectors; ++k) sums[k].add(weight, Sum::read(row + k * Sum::width));
  }
  for (int k = 0; k < Vectors; ++k) sums[k].store(table, at + k * Sum::width);
}

/// For wide rows with one term each, where neighbours often have the same slot.
template <class T>
HWY_NOINLINE void add_runs(const Terms& terms, const Rows<T> rows, const Estimates table) {
  // So many vectors share the reading of a term, and hide the latency of each other's additions.
  constexpr int vectors = 4;
  for (int first = rows.begin, last = first; first < rows.end; first = last) {
    // A long run is cut, so that the rows that it prefetches are still cached for the next vectors.
    const int limit = std::min(first + 2 * rows_ahead, rows.end);
    while (last < limit && terms.slots[last] == terms.slots[first]) ++last;
    int channel = 0;
    for (; channel + vectors * lanes() <= rows.pitch; channel += vectors * lanes())
      add_run<vectors>(terms, rows, first, last, channel, table);
    for (; channel < rows.pitch; channel += lanes())
      add_run<1>(terms, rows, first, last, channel, table);
  }
}

template <class T, Method How>
void add_wide_rows(const Terms& terms, const Rows<T>& rows, Estimates table) {
  if constexpr (How == Method::plain) {
    if (terms.fan == 1) return add_runs(terms, rows, table);
  }
  add_fans<T, How>(terms, rows, table);
}

/// Copies `count` rows to `staged`, where they are contiguous and padded with zeros to `pitch`.
template <class T>
HWY_NOINLINE void stage(const Source source, const std::int64_t* offsets, int count, int pitch,
                        kit::Wide<T>* __restrict staged) {
  const auto* const data = reinterpret_cast<const T*>(source.data);
  if (source.count != pitch) std::fill_n(staged, count * pitch, 0);
  if (source.stride == 1 && source.count >= sample::least_vector_channels) {
    for (int i = 0; i < count; ++i) widen_all(data + offsets[i], staged + i * pitch, source.count);
    return;
  }
  for (int channel = 0; channel < source.count; ++channel) {
    const T* const plane = data + channel * source.stride;
    for (int i = 0; i < count; ++i) staged[i * pitch + channel] = kit::widen(plane[offsets[i]]);
  }
}

template <class T, Method How>
void add_terms(const Terms& terms, const Source& source, Estimates table) {
  const int pitch = sample::pitch_of(source.count);
  if (source.stride == 1 && source.count % max_double_lanes == 0) {
    const auto* const data = reinterpret_cast<const T*>(source.data);
    for (int i = 0; i < std::min(rows_ahead, terms.count); ++i)
      prefetch(data + terms.offsets[i], 0, pitch * sizeof(T));
    return add_wide_rows<T, How>(terms, {data, terms.offsets, 0, terms.count, pitch}, table);
  }
  using Real = kit::Wide<T>;
  alignas(64) Real staged[staged_elements];
  std::int64_t offsets[Terms::max_rows];
  const int step = staged_elements / pitch;
  for (int begin = 0; begin < terms.count; begin += step) {
    const int count = std::min(step, terms.count - begin);
    stage<T>(source, terms.offsets + begin, count, pitch, staged);
    const Rows<Real> rows{staged, offsets, begin, begin + count, pitch};
    switch (pitch) {
      case 1: add_short_rows<Real, How, 1>(terms, rows, table); break;
      case 2: add_short_rows<Real, How, 2>(terms, rows, table); break;
      case 4: add_short_rows<Real, How, 4>(terms, rows, table); break;
      default:
        for (int i = 0; i < count; ++i) offsets[begin + i] = i * pitch;
        add_wide_rows<Real, How>(terms, rows, table);
    }
  }
}

template <class T>
void estimate_dots(const sample::RowPairs& all, Estimates sums) {
  constexpr Method how = std::is_same_v<T, double> ? Method::tracked : Method::plain;
  using Wide = Running<T, how, max_double_lanes>;
  using Single = Running<T, how, 1>;
  const sample::RowPairs pairs = all;
  const std::int64_t channels = pairs.sources[0].count;
  const std::int64_t strides[2] = {pairs.sources[0].stride, pairs.sources[1].stride};
  const std::int64_t in_vectors =
      strides[0] == 1 && strides[1] == 1 ? channels - channels % lanes() : 0;
  const auto row = [&](int side, int i) {
    return reinterpret_cast<const T*>(pairs.sources[side].data) + pairs.offsets[side][i];
  };
  const std::int64_t prefetched =
      std::clamp<std::int64_t>(in_vectors * sizeof(T), 1, prefetch_distance);
  for (int i = 0; i < pairs.count; ++i) {
    for (int side = 0; side < 2; ++side)
      prefetch(row(side, std::min(i + rows_ahead, pairs.count - 1)), 0, prefetched);
    const T* const a = row(0, i);
    const T* const b = row(1, i);
    const auto none = hn::Zero(typename Single::Tag());
    Single rest{none, none, none};
    for (std::int64_t at = in_vectors; at < channels; ++at)
      rest.add(Single::read(a + at * strides[0]), Single::read(b + at * strides[1]));
    rest.store(sums, i);
    if (in_vectors == 0) continue;

    const Vector zero = hn::Zero(Doubles());
    Wide sum{zero, zero, zero};
    for (std::int64_t at = 0; at < in_vectors; at += lanes())
      sum.add(Wide::read(a + at), Wide::read(b + at));
    if constexpr (how == Method::plain) {
      // Joining the parts takes at most four rounds of additions. Each round loses at most 2^-53 of
      // the parts' magnitudes, which is less than twice their errors.
      sums.head[i] += hn::GetLane(hn::SumOfLanes(Doubles(), sum.head));
      sums.error[i] = 16 * (sums.error[i] + hn::GetLane(hn::SumOfLanes(Doubles(), sum.error)));
    } else {
      fold<how>(sum.head, sum.tail, sum.error, 0, sums + i);
    }
  }
}

}  // namespace

bool round_to_floats(Estimates sums, int count, float* __restrict results) {
  std::uint32_t differences = 0;
  for (int i = 0; i < count; ++i) {
    // An error that is not zero is at least half of the head's last place, so four times it also
    // covers the rounding of the two ends.
    const double radius = 4 * sums.error[i];
    const auto low = static_cast<float>(sums.head[i] - radius);
    const auto high = static_cast<float>(sums.head[i] + radius);
    results[i] = low;
    differences |= (std::bit_cast<std::uint32_t>(low) ^ std::bit_cast<std::uint32_t>(high)) |
                   (low == high ? 0 : 1);
  }
  return differences == 0;
}

void estimate_row_dots(DType dtype, const sample::RowPairs& pairs, Estimates sums) {
  dispatch_float(dtype, [&]<class T>(T) { estimate_dots<T>(pairs, sums); });
}

sample::AddTerms choose_term_loop(DType dtype, Method method) {
  sample::AddTerms loop = nullptr;
  dispatch_float(dtype, [&]<class T>(T) {
    loop = add_terms<T, Method::tracked>;
    if constexpr (!std::is_same_v<T, double>) {
      if (method == Method::plain) loop = add_terms<T, Method::plain>;
    }
  });
  return loop;
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gridstride::detail {

HWY_EXPORT(choose_term_loop);
HWY_EXPORT(estimate_row_dots);
HWY_EXPORT(round_to_floats);

bool cpu::sample::round_plain_sums(Estimates sums, int count, float* results) {
  return HWY_DYNAMIC_DISPATCH(round_to_floats)(sums, count, results);
}

void cpu::sample::estimate_dots(DType dtype, const RowPairs& pairs, Estimates sums) {
  HWY_DYNAMIC_DISPATCH(estimate_row_dots)(dtype, pairs, sums);
}

cpu::sample::AddTerms cpu::sample::find_term_loop(DType dtype, Method method) {
  return HWY_DYNAMIC_DISPATCH(choose_term_loop)(dtype, method);
}

}  // namespace gridstride::detail
#endif
