// dot and sum on the CPU. Each chunk is estimated with vectors, and the estimates and their error
// bounds are added exactly. If the bounds leave the rounding open, every term is added exactly.
#include <algorithm>
#include <cmath>
#include <mutex>

#include "reduce/cpu_estimate.hpp"
#include "reduce/fixed_sum.hpp"
#include "reduce/reduction.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail {
namespace {

/// The terms of a reduction as contiguous chunks, gathered where they are not contiguous already.
template <class T>
class Chunks {
 public:
  explicit Chunks(const LoopNest& nest)
      : nest_(nest),
        count_(nest.count()),
        map_(count_ > 0 ? nest.offset_map<std::uint64_t, 2>()
                        : kit::OffsetMap<std::uint64_t, 2>()) {}

  /// Each thread calls `add(total, chunk)` on a total of its own, and then `merge(total)` in turn.
  template <class Total, class Add, class Merge>
  void reduce(Add add, Merge merge) const {
    std::mutex merging;
    const double bytes = static_cast<double>(count_) * sizeof(T) * nest_.operands;
    parallel_for(kit::ceil_div<std::int64_t>(count_, chunk_size), bytes,
                 [&](std::int64_t begin, std::int64_t end) {
                   Total total{};
                   T buffers[2][chunk_size];
                   for (std::int64_t chunk = begin; chunk < end; ++chunk) {
                     add(total, read(chunk * chunk_size, buffers));
                   }
                   const std::scoped_lock lock(merging);
                   merge(total);
                 });
  }

 private:
  Chunk read(std::int64_t first, T (&buffers)[2][chunk_size]) const {
    const auto count = static_cast<int>(std::min<std::int64_t>(chunk_size, count_ - first));
    const T* data[2] = {};
    for (int done = 0; done < count;) {
      const auto at = map_.locate(first + done);
      const auto in_row = nest_.axes[0].size - static_cast<std::int64_t>(at.coordinates[0]);
      const auto run = static_cast<int>(std::min<std::int64_t>(count - done, in_row));
      for (int k = 0; k < nest_.operands; ++k) {
        const T* const source = reinterpret_cast<const T*>(nest_.data[k]) + at.offsets[k];
        const std::int64_t stride = nest_.axes[0].strides[k];
        data[k] = stride == 1 && run == count ? source : buffers[k];
        if (data[k] == source) continue;
        for (int i = 0; i < run; ++i) buffers[k][done + i] = source[i * stride];
      }
      done += run;
    }
    return {data[0], data[1], count};
  }

  const LoopNest& nest_;
  std::int64_t count_;
  kit::OffsetMap<std::uint64_t, 2> map_;
};

template <class T>
void add_exactly(ExactSum& total, const Chunk& chunk) {
  const auto* const a = static_cast<const T*>(chunk.a);
  const auto* const b = static_cast<const T*>(chunk.b);
  if (b == nullptr) {
    for (int i = 0; i < chunk.count; ++i) total.add(term_of(a[i]));
  } else {
    for (int i = 0; i < chunk.count; ++i) total.add(term_of(a[i], b[i]));
  }
  total.carry();
}

/// The true sum is within `error` of `middle`.
struct Enclosure {
  ExactSum middle;
  ExactSum error;
  int chunks;

  void merge(Enclosure& other) {
    other.carry();
    middle.merge(other.middle);
    error.merge(other.error);
  }

  void carry() {
    middle.carry();
    error.carry();
    chunks = 0;
  }
};

template <class T>
void fast_pass(const Chunks<T>& chunks, const Reduction& reduction, Partial& partial) {
  const Estimator estimator = find_estimator(reduction.dtype, reduction.nest.operands == 2,
                                             reduction.rounding.dtype == DType::float64);
  Enclosure whole{};
  chunks.template reduce<Enclosure>(
      [&](Enclosure& total, const Chunk& chunk) {
        const Estimate estimate = estimator(chunk);
        if (std::isfinite(estimate.head + estimate.tail + estimate.error)) {
          total.middle.add(term_of(estimate.head));
          total.middle.add(term_of(estimate.tail));
          total.error.add(term_of(estimate.error));
        } else {
          add_exactly<T>(total.middle, chunk);
        }
        if (++total.chunks == ExactSum::capacity / 4) total.carry();
      },
      [&](Enclosure& total) { whole.merge(total); });

  for (int side = 0; side < 2; ++side) {
    whole.error.carry(-1);
    partial.bounds[side] = whole.middle;
    partial.bounds[side].merge(whole.error);
    partial.bounds[side].carry();
  }
}

/// Fills a partial sum that is zero.
template <class T>
void add_up(const Reduction& reduction, bool exact, Partial& partial) {
  const Chunks<T> chunks(reduction.nest);
  if constexpr (std::is_integral_v<T>) {
    const IntegerSummer summer = find_integer_summer(reduction.dtype);
    std::uint64_t whole = 0;
    chunks.template reduce<std::uint64_t>(
        [&](std::uint64_t& total, const Chunk& chunk) { total += summer(chunk); },
        [&](std::uint64_t total) { whole += total; });
    partial.set_integer(whole);
  } else if (exact) {
    ExactSum& whole = partial.bounds[0];
    chunks.template reduce<ExactSum>(add_exactly<T>,
                                     [&](const ExactSum& total) { whole.merge(total); });
    whole.carry();
    partial.bounds[1] = whole;
  } else {
    fast_pass(chunks, reduction, partial);
  }
}

Partial partial_of(const Reduction& reduction, bool exact) {
  Partial partial{.count = reduction.rounding.count};
  dispatch(reduction.dtype, [&]<class T>(T) { add_up<T>(reduction, exact, partial); });
  return partial;
}

}  // namespace

void reduce_cpu(const Reduction& reduction) {
  const Destination& destination = reduction.destination;
  if (destination.partial != nullptr) {
    const bool wanted = destination.wanted == nullptr || *destination.wanted != 0;
    *destination.partial = wanted ? partial_of(reduction, destination.exact) : Partial{.unknown = 1};
    return;
  }
  const Rounding& rounding = reduction.rounding;
  const auto rounded = [&](Partial& partial, int side) {
    return partial.take_rounded(side, rounding.dtype, rounding.statistic);
  };
  Partial partial = partial_of(reduction, reduction.overrides.force_exact);
  std::uint64_t bits = rounded(partial, 0);
  if (bits != rounded(partial, 1)) {
    partial = partial_of(reduction, true);
    bits = rounded(partial, 0);
  }
  rounding.store(destination.out, 0, bits);
}

}  // namespace gridstride::detail
