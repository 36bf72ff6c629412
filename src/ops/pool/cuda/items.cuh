// Loads, partial results and stores for all the items of a thread.
#pragma once

#include <cstdint>

#include "gridstride/kit/pack.cuh"
#include "ops/pool/cuda/plan.hpp"
#include "runtime/faults.hpp"
#include "traverse/opaque.cuh"
#include "traverse/prefetch.cuh"

namespace gridstride::detail {

/// One partial result for each item.
template <class Partial, int Items>
struct ItemPartials {
  Partial items[Items] = {};

  __device__ ItemPartials operator+(const ItemPartials& other) const {
    ItemPartials sum;
#pragma unroll
    for (int item = 0; item < Items; ++item) sum.items[item] = items[item] + other.items[item];
    return sum;
  }
};

/// Reads the same tap of every item's window: with one load if the items are packed, and otherwise
/// with one load each.
template <class T, ItemKind Kind, int Items>
class ItemReader {
  static constexpr bool packed = Kind == ItemKind::packed;
  static constexpr int loads = packed ? 1 : Items;
  using Load = kit::Pack<T, Items / loads>;

 public:
  struct Taps {
    Load parts[loads];
    __device__ kit::Wide<T> operator[](int item) const {
      return packed ? parts[0].wide(item) : parts[item].wide(0);
    }
  };

  /// Item j's window starts `start(j)` elements after `data`.
  template <class Start>
  __device__ ItemReader(const void* data, Start start) {
#pragma unroll
    for (int i = 0; i < loads; ++i) starts_[i] = opaque(static_cast<const T*>(data) + start(i));
  }

  /// A reader whose windows start `offset` elements later.
  template <class Int>
  __device__ ItemReader moved(Int offset) const {
    ItemReader reader = *this;
    offset = opaque(offset);
#pragma unroll
    for (const T*& start : reader.starts_) start = opaque(start + offset);
    return reader;
  }

  /// Loads the taps at `offset` from the starts. A constant offset becomes part of the instruction.
  template <class Int>
  __device__ Taps operator()(Int offset) const {
    Taps taps;
#pragma unroll
    for (int i = 0; i < loads; ++i) {
      __builtin_assume(__isGlobal(starts_[i]));
      taps.parts[i] = Load::load(starts_[i] + offset);
    }
    return taps;
  }

  /// One layer of a window, in registers. A window at an edge lacks some taps, and lacks the same
  /// ones in every layer and plane. So they are set once, to a `missing` value that changes no
  /// result.
  template <int Side>
  struct Square {
    Taps taps[kit::max(Side, 1)][kit::max(Side, 1)];

    __device__ explicit Square(kit::Wide<T> missing) {
#pragma unroll
      for (int i = 0; i < Side * Side * loads; ++i) {
        taps[i / loads % kit::max(Side, 1)][i / loads / kit::max(Side, 1)].parts[i % loads] =
            Load::of([&](int) { return kit::narrow<T>(missing); });
      }
    }
  };

  /// Loads `rows` by `columns` taps of a square, and leaves the others as they are.
  template <int Side, bool Adjacent>
  __device__ void read_square(Square<Side>& square, int rows, int columns, int row_step,
                              int column_step) const {
#pragma unroll
    for (int h = 0; h < Side; ++h) {
      const ItemReader row = h == 0 ? *this : moved(h * row_step);
#pragma unroll
      for (int w = 0; w < Side; ++w) {
        if (h < rows && w < columns) square.taps[h][w] = row(Adjacent ? w : w * column_step);
      }
    }
  }

 private:
  const T* starts_[loads];
};

/// Tracks where a thread's items lie as it iterates over the planes of a `DirectPlan`.
template <ItemKind Kind, int Items>
class ItemSites {
 public:
  __device__ ItemSites(const Pooling& pooling, const DirectPlan& plan, const Site<int>& site)
      : plan_(plan),
        site_(site),
        left_(pooling.channels_last ? static_cast<int>(pooling.batches) - site.batch
                                    : plan.groups - site.group) {}

  /// Moves to the thread's next planes, if there are any.
  __device__ bool advance() {
    site_.batch += plan_.batch_advance;
    site_.group += plan_.group_advance;
    ++iteration_;
    left_ -= plan_.batch_advance + plan_.group_advance;
    return left_ > 0;
  }

  __device__ const Site<int>& site() const { return site_; }

  __device__ int row(int item) const {
    if constexpr (Kind != ItemKind::rows) return site_.h;
    return kit::min(site_.h * plan_.group_step, plan_.last_first) +
           (item == 0 ? 0 : plan_.item_steps[item]);
  }

  /// The offset of (d, h, w) in item 0's plane. Call it before the first `advance`.
  __device__ int origin(const PoolStrides& tensor, int d, int h, int w) const {
    const int channel = site_.group * (Kind == ItemKind::packed ? Items : 1);
    return opaque(tensor.plane_offset(site_.batch, channel) + tensor.offset(d, h, w));
  }

  __device__ int origin(const PoolStrides& tensor) const {
    return origin(tensor, site_.d, row(0), site_.w);
  }

  /// Moves an `origin` to one item's plane in the current iteration.
  __device__ int offset(int origin, const ItemSteps& steps, int item = 0) const {
    return origin + iteration_ * steps.iteration +
           (Kind == ItemKind::spread && item > 0 ? steps.items[item] : 0);
  }

  /// Prefetches `origin` into the second-level cache, in one of the next iteration's planes.
  /// Neighbouring threads pick different items, so a warp covers them all.
  template <class T>
  __device__ void prefetch(const PoolSource& tensor, const ItemSteps& steps, int origin) const {
    ItemSites next = *this;
    if (!next.advance()) return;
    detail::prefetch(static_cast<const T*>(tensor.data) +
                     next.offset(origin, steps, threadIdx.x % pool_items));
  }

  /// Stores `value(item)`, a `kit::Wide<T>`, at each item's site.
  template <class T, class Value>
  __device__ void store(const PoolDestination& tensor, const ItemSteps& steps, int origin,
                        Value value) const {
    T* const first = opaque(static_cast<T*>(tensor.data) + offset(origin, steps));
    if constexpr (Kind != ItemKind::packed) {
#pragma unroll
      for (int item = 0; item < Items; ++item)
        first[item == 0 ? 0 : steps.items[item]] = kit::narrow<T>(value(item));
    } else if constexpr (sizeof(T) == 1) {
      static_assert(Items == 4);
      *reinterpret_cast<uchar4*>(first) = make_uchar4(value(0), value(1), value(2), value(3));
    } else {
      using Pack = kit::Pack<T, kit::min<int>(Items, kit::pack_bytes / sizeof(T))>;
#pragma unroll
      for (int item = 0; item < Items; item += Pack::width) {
        Pack::narrowed([&](int i) { return value(item + i); }).store(first + item);
      }
    }
  }

 private:
  const DirectPlan& plan_;
  Site<int> site_;
  /// The batches or groups that remain, counting the current one.
  int left_;
  int iteration_ = 0;
};

/// Calls `use(start)`, where `start(axis, o)` is the first tap of a plane's fractional window. A
/// bad sample is reported, and taken as 0.
template <class Int, class Use>
__device__ void with_fractional_starts(const Pooling& pooling, Int batch, Int channel,
                                       FaultReporter fault, Use use) {
  const auto in = [&]<class Real>(Real) {
    Real samples[3] = {};
    const bool deep = pooling.geometry.axes[0].kind == AxisRule::Kind::fractional;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      if (axis > 0 || deep) samples[axis] = pooling.samples.read<Real>(batch, channel, axis);
    }
    if (!(Samples::is_valid(samples[0]) && Samples::is_valid(samples[1]) &&
          Samples::is_valid(samples[2]))) {
      const double bad = !Samples::is_valid(samples[0])   ? samples[0]
                         : !Samples::is_valid(samples[1]) ? samples[1]
                                                          : samples[2];
      fault.report({kit::bit_cast<std::int64_t>(bad)});
      samples[0] = samples[1] = samples[2] = 0;
    }
    use([&](int axis, Int o) {
      return pooling.geometry.axes[axis].fractional_start(o, samples[axis]);
    });
  };
  if (pooling.samples.dtype == DType::float64) {
    in(double{});
  } else {
    in(float{});
  }
}

/// What moving by one tap along each axis adds to an offset in the source, and to a stored winner.
template <class Int>
struct TapSteps {
  Int offsets[3];
  Int codes[3];

  __device__ explicit TapSteps(const Pooling& pooling) {
    Int weight = 1;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const auto dilation = static_cast<Int>(pooling.geometry.axes[axis].dilation);
      offsets[axis] = dilation * static_cast<Int>(pooling.source.strides[axis]);
      codes[axis] = dilation * weight;
      weight *= static_cast<Int>(pooling.radix(axis));
    }
  }
};

/// Encodes (d, h, w) as a stored winner. For indices it is a position in the plane; for offsets it
/// counts from the start of the hull.
template <class Int>
__device__ Int winner_code(const Pooling& pooling, Int d, Int h, Int w) {
  return (d * static_cast<Int>(pooling.radix(1)) + h) * static_cast<Int>(pooling.radix(2)) + w;
}

}  // namespace gridstride::detail
