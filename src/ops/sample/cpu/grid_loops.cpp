// The loops of grid_loops.hpp, for each instruction set: those that read and weigh planes, and the
// table of them all.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/sample/cpu/grid_loops.cpp"
#include "ops/sample/cpu/grid_loops.hpp"

#include <algorithm>

#include "traverse/float_types.hpp"

#include <hwy/foreach_target.h>
#include "ops/sample/cpu/locating.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {
namespace {

using namespace locating;

template <class T>
void widen_elements(const void* from, kit::Wide<T>* to, int count) {
  widen_all(static_cast<const T*>(from), to, count);
}

template <class T>
void narrow_elements(const kit::Wide<T>* from, void* to, int count) {
  narrow_all(from, static_cast<T*>(to), count);
}

/// `count` is a multiple of `row_channels`. Gather instructions are no faster than single loads.
template <class T>
HWY_INLINE void pick_elements(const void* data, const std::int64_t* offsets, int count,
                              kit::Wide<T>* to) {
  const auto copy = [&](T* __restrict picked) HWY_ATTR {
    for (int i = 0; i < count; i += 4) {
      for (int k = 0; k < 4; ++k) picked[i + k] = static_cast<const T*>(data)[offsets[i + k]];
    }
  };
  if constexpr (kit::is_float16<T>) {
    alignas(64) T picked[batch_points];
    copy(picked);
    widen_all(picked, to, count);
  } else {
    copy(to);
  }
}

template <class T>
void read_corner_points(const Source& source, const CornerPlaces& places, int corners, int count,
                        kit::Wide<T>* __restrict planes) {
  const auto* const data = reinterpret_cast<const T*>(source.data);
  for (int i = 0; i < count; i += points_per_prefetch)
    prefetch(data + places.offsets[corners - 1][i], places.ahead * std::int64_t{sizeof(T)}, 1);
  for (int k = 0; k < corners; ++k)
    pick_elements<T>(source.data, places.offsets[k], count, planes + k * batch_points);
  for (int k = 0; k < corners; ++k, planes += batch_points) {
    in_vectors(count, [&](auto i) HWY_ATTR { planes[i] = masked(planes[i], places.masks[k][i]); });
  }
}

template <class T>
void read_corner_rows(const Source& source, const CornerPlaces& places, int corners, int count,
                      kit::Wide<T>* __restrict planes) {
  using Real = kit::Wide<T>;
  static constexpr T zeros[row_channels] = {};
  const auto* const data = reinterpret_cast<const T*>(source.data);
  const auto channels = static_cast<int>(source.count);
  const auto read = [&]<int Width>(int first) HWY_ATTR {
    const hn::CappedTag<Real, Width> tag;
    for (int k = 0; k < corners; ++k) {
      for (int i = 0; i < count; ++i) {
        const T* const choices[2] = {zeros, data + places.offsets[k][i]};
        const T* const row = choices[places.masks[k][i] & 1];
        Real* const to = planes + k * max_plane_size + i * row_channels;
        for (int at = first; at < first + Width; at += static_cast<int>(hn::Lanes(tag)))
          hn::StoreU(load_wide(tag, row + at), tag, to + at);
      }
    }
  };
  if (channels == row_channels) return read.template operator()<row_channels>(0);
  // A short row is read in pieces of four, of which the last may overlap, or else one by one.
  for (int k = 0; k < corners; ++k)
    std::fill_n(planes + k * max_plane_size, count * row_channels, 0);
  if (channels >= 4) {
    for (int at = 0; at < channels; at += 4)
      read.template operator()<4>(std::min(at, channels - 4));
  } else {
    for (int at = 0; at < channels; ++at) read.template operator()<1>(at);
  }
}

/// `weigh`, for a vector of a plane.
template <int Rank, int Taps, int Channels, class Tag, class Real>
HWY_INLINE hn::Vec<Tag> weigh_vector(Tag tag, const Real* corners,
                                     const TapWeights<Real>* const* weights, int point) {
  if constexpr (Rank == 0) {
    return hn::Load(tag, corners);
  } else {
    constexpr int inner = corners_of(Taps, Rank - 1) * batch_points * Channels;
    auto sum = hn::Zero(tag);
    for (int k = 0; k < Taps; ++k) {
      const Real* const along = (*weights[Rank - 1])[k] + point;
      const auto weight = Channels == 1 ? hn::LoadU(tag, along) : hn::Set(tag, *along);
      const auto value =
          weigh_vector<Rank - 1, Taps, Channels>(tag, corners + k * inner, weights, point);
      sum = k == 0 ? hn::Mul(weight, value) : hn::MulAdd(weight, value, sum);
    }
    return sum;
  }
}

template <int Rank, int Taps, int Channels, class Real>
void weigh_planes(const Real* planes, const TapWeights<Real>* const* all_weights, int count,
                  Real* __restrict plane) {
  const TapWeights<Real>* weights[Rank];
  std::copy_n(all_weights, Rank, weights);
  if constexpr (HWY_NATIVE_FMA) {
    const hn::CappedTag<Real, row_channels> tag;
    for (unsigned at = 0; at < static_cast<unsigned>(count * Channels); at += hn::Lanes(tag)) {
      hn::Store(weigh_vector<Rank, Taps, Channels>(tag, planes + at, weights, at / Channels), tag,
                plane + at);
    }
  } else {  // Highway's `MulAdd` would round twice
    for (int at = 0; at < count * Channels; ++at) {
      Real corners[corners_of(Taps, Rank)];
      Real along[Rank][Taps];
      for (int k = 0; k < corners_of(Taps, Rank); ++k)
        corners[k] = planes[k * batch_points * Channels + at];
      for (int k = 0; k < Rank * Taps; ++k)
        along[k / Taps][k % Taps] = (*weights[k / Taps])[k % Taps][at / Channels];
      plane[at] = weigh<Rank, Taps>(corners, [&](int axis) { return along[axis]; });
    }
  }
}

template <int Channels, class Real>
HWY_FLATTEN void add_products(const Real* a, const Real* b, int count, std::uint64_t position,
                              ChannelSum<PointValues<Real>>& tree) {
  PointValues<Real> sums;
  if constexpr (Channels == 1) {
    in_vectors(count, [&](auto i) HWY_ATTR { sums.values[i] = a[i] * b[i]; });
  } else {
    // Each round adds neighbouring channels, and so halves the plane.
    alignas(64) Real halves[2][max_plane_size / 2];
    int left = count * Channels / 2;
    in_vectors(left, [&](auto i) HWY_ATTR {
      halves[0][i] = a[2 * i] * b[2 * i] + a[2 * i + 1] * b[2 * i + 1];
    });
    for (int from = 0; (left /= 2) >= count; from ^= 1) {
      Real* const to = left == count ? sums.values : halves[from ^ 1];
      in_vectors(left,
                 [&](auto i) HWY_ATTR { to[i] = halves[from][2 * i] + halves[from][2 * i + 1]; });
    }
  }
  std::fill(sums.values + count, sums.values + batch_points, 0);
  tree.add(position, sums);
}

template <class Real>
HWY_FLATTEN void finish_gradient(const PointBatch<Real>& batch, int rank,
                                 const ChannelSum<PointValues<Real>>* trees, std::uint64_t planes,
                                 Real* __restrict results) {
  for (int axis = 0; axis < rank; ++axis, results += batch_points) {
    const PointValues<Real> total = trees[axis].total(planes);
    in_vectors(batch.padded_count(), [&](auto i) HWY_ATTR {
      const std::uint32_t fewest_inside =
          kit::min(kit::min(batch.inside[0][i], batch.inside[1][i]), batch.inside[rank - 1][i]);
      const Real factor = batch.raised_factors[axis][i];
      results[i] = masked(total.values[i] * factor + 0,
                          (fewest_inside != 0 ? -1 : 0) & (factor != 0 ? -1 : 0));
    });
  }
}

template <class T, int Rank, int Taps, class Real = kit::Wide<T>>
constexpr GridLoops<Real> loops_of{
    .widen = widen_elements<T>,
    .narrow = narrow_elements<T>,
    .pick = pick_elements<T>,
    .locate = locate<Real>,
    .place_corners = place_corners<Rank, Taps, Real>,
    .across_points = {read_corner_points<T>, weigh_planes<Rank, Taps, 1, Real>,
                      add_products<1, Real>},
    .along_rows = {read_corner_rows<T>, weigh_planes<Rank, Taps, row_channels, Real>,
                   add_products<row_channels, Real>},
    .finish_gradient = finish_gradient<Real>,
    .find_keys = find_keys<Real>,
    .list_terms = list_terms<Rank, Taps, Real>};

template <class T, int Rank>
AnyGridLoops loops_for_taps(int taps) {
  return taps == 1 ? loops_of<T, Rank, 1> : taps == 2 ? loops_of<T, Rank, 2> : loops_of<T, Rank, 4>;
}

}  // namespace

AnyGridLoops make_grid_loops(const Grid& grid) {
  AnyGridLoops loops;
  dispatch_float(grid.points.dtype(), [&]<class T>(T) {
    loops = (grid.rank == 2 ? loops_for_taps<T, 2> : loops_for_taps<T, 3>)(taps_of(grid.mode));
  });
  return loops;
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gridstride::detail {

HWY_EXPORT(make_grid_loops);

cpu::sample::AnyGridLoops cpu::sample::find_grid_loops(const Grid& grid) {
  return HWY_DYNAMIC_DISPATCH(make_grid_loops)(grid);
}

}  // namespace gridstride::detail
#endif
