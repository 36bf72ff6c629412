#include "ops/scatter/cpu/slab.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "ops/scatter/cpu/traversals.hpp"

namespace gridstride::detail::cpu {

Fibers::Fibers(const Scatter& scatter)
    : scatter(scatter),
      count(scatter.others.count()),
      starts(scatter.others, {Scatter::source, Scatter::index, Scatter::out}),
      positions(scatter.along),
      out_step(scatter.along.strides[Scatter::out]) {}

bool Fibers::interleaved() const {
  const int leader = positions.strides[Scatter::source] != 0 ? Scatter::source : Scatter::index;
  return count > 1 &&
         std::abs(scatter.others.axes[0].strides[leader]) < std::abs(positions.strides[leader]);
}

Slab::Slab(const Fibers& fibers, std::int64_t first, int width, Window window)
    : fibers_(fibers),
      width_(width),
      window_(window),
      is_fiber_major_(fibers.out_step == 1),
      index_step_(is_fiber_major_ ? 1 : width),
      fiber_step_(is_fiber_major_ ? window.size : 1),
      divisor_(std::max(index_step_, fiber_step_)) {
  const Sequence own = fibers.starts.sequence().part(first, width);
  const Offsets strides = own.strides;
  const std::int64_t skipped = window.first * fibers.out_step;
  own.for_each_stretch([&](std::int64_t at, const Stretch stretch) {
    const auto [source, index, out] = stretch.offsets;
    const std::int64_t length = stretch.length;
    const bool is_adjacent = strides[2] == fiber_step_;
    for (std::int64_t i = 0; i < length; ++i) {
      source_[at + i] = source + i * strides[0];
      index_[at + i] = index + i * strides[1];
      out_[at + i] = out + skipped + i * strides[2];
      adjacent_[at + i] = is_adjacent ? length - i : 1;
    }
  });
  // Where only the source or the index breaks the run of fibers, the output's may go on.
  if (adjacent_[0] == width) return;
  for (int fiber = width - 1; fiber >= 0; --fiber) {
    const bool continues = fiber + 1 < width && out_[fiber + 1] == out_[fiber] + fiber_step_;
    adjacent_[fiber] = continues ? adjacent_[fiber + 1] + 1 : 1;
  }
}

std::int64_t Slab::contiguous_targets(std::int64_t target) const {
  const auto [index, fiber] = split(target);
  if (is_fiber_major_) return adjacent_[fiber] * fiber_step_ - index;
  const bool is_dense = adjacent_[0] == width_ && fibers_.out_step == width_;
  return is_dense ? size() - target : adjacent_[fiber];
}

/// Lists the terms at `rows` positions of each fiber, with their targets, and returns their number.
/// The loop order is chosen so that the inner loop is not short.
template <class Index, class T>
int Slab::list_terms(const Index* indices, std::int64_t first, int rows, std::int64_t* targets,
                     T* terms) const {
  const auto* const source = static_cast<const T*>(fibers_.scatter.source_data);
  const std::int64_t source_stride = fibers_.positions.strides[Scatter::source];
  const std::int64_t index_stride = fibers_.positions.strides[Scatter::index];
  const std::int64_t fiber_step = fiber_step_;
  const int width = width_;
  std::int64_t count = 0;
  // A term outside the window is overwritten by the next. A branch would often miss.
  const auto list = [&, window = window_, index_step = index_step_](
                        std::int64_t index, std::int64_t first_target, T term) {
    const std::int64_t own = index - window.first;
    targets[count] = own * index_step + first_target;
    terms[count] = term;
    count += static_cast<std::uint64_t>(own) < static_cast<std::uint64_t>(window.size) ? 1 : 0;
  };
  if (rows <= 2 * width) {
    for (std::int64_t row = first; row < first + rows; ++row) {
      prefetch_run(indices, index_[0] + (row + rows) * index_stride, width);
      prefetch_run(source, source_[0] + (row + rows) * source_stride, width);
      for (int fiber = 0; fiber < width; ++fiber) {
        list(indices[index_[fiber] + row * index_stride], fiber * fiber_step,
             source[source_[fiber] + row * source_stride]);
      }
    }
    return static_cast<int>(count);
  }
  for (int fiber = 0; fiber < width; ++fiber) {
    const Index* const own = indices + index_[fiber] + first * index_stride;
    const T* const values = source + source_[fiber] + first * source_stride;
#pragma GCC unroll 4
    for (int row = 0; row < rows; ++row)
      list(own[row * index_stride], fiber * fiber_step, values[row * source_stride]);
  }
  return static_cast<int>(count);
}

void Slab::for_each_batch(std::int64_t begin, std::int64_t end,
                          FunctionRef<void(Batch&)> visit) const {
  Batch batch;
  while (begin < end) {
    dispatch(fibers_.scatter.dtype, [&]<class T>(T) {
      // 1. List terms until the batch is at least half full.
      T terms[Batch::capacity];
      int count = 0;
      while (begin < end && count < Batch::capacity / 2) {
        const auto rows = static_cast<int>(
            std::min<std::int64_t>((Batch::capacity - count) / width_, end - begin));
        with_indices(fibers_.scatter, [&](const auto* indices) {
          count += list_terms(indices, begin, rows, batch.targets + count, terms + count);
        });
        begin += rows;
      }

      // 2. Widen them.
      for (int i = 0; i < count; ++i) {
        if constexpr (kit::is_float<T>) {
          batch.terms[i] = kit::widen(terms[i]) + 0.0;
        } else {
          batch.terms[i] = std::bit_cast<double>(std::int64_t{terms[i]});
        }
      }
      batch.count = count;
    });
    visit(batch);
  }
}

}  // namespace gridstride::detail::cpu
