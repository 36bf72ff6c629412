// The per-pixel loss on the CPU. A thread lists the terms of a few pixels at a time, and adds each
// list exactly. That costs less than finding the terms, so there is no fast pass.
#include <mutex>

#include "exact/cpu/passes.hpp"
#include "ops/loss/problem.hpp"
#include "runtime/threads.hpp"
#include "traverse/float_types.hpp"

namespace gridstride::detail {
namespace {

using namespace cpu;

/// About the memory traffic for one pixel, from which the thread count follows.
constexpr double bytes_per_pixel = 32;

/// For up to this many classes, a thread works out each one's gradient only once. More take more of
/// its stack.
constexpr std::int64_t max_tabled_classes = 1024;

/// Calls `visit(class, offset of that class's score)` for each of the pixels [begin, end) that is
/// not ignored. Raises the first bad class.
template <class Visit>
void for_each_pixel(const Call& call, const Pixels& pixels, const NestLocator& locator,
                    std::int64_t begin, std::int64_t end, Visit visit) {
  const Sequence own = locator.sequence().part(begin, end - begin);
  own.for_each_stretch([&](std::int64_t, const Stretch stretch) {
    const Classes classes = pixels.classes;
    const Offsets steps = own.strides;
    const std::int64_t* const targets = pixels.targets() + stretch.offsets[Pixels::target];
    for (std::int64_t i = 0; i < stretch.length; ++i) {
      const std::int64_t chosen = targets[i * steps[Pixels::target]];
      if (chosen == classes.ignored) continue;
      if (!classes.has(chosen)) raise_fault(call.name(), bad_class, {chosen, 0, classes.count});
      visit(chosen, stretch.offsets[Pixels::scores] + i * steps[Pixels::scores] +
                        chosen * classes.score_stride);
    }
  });
}

/// `parallel_for` over the pixels.
void share_pixels(const Call& call, const Pixels& pixels,
                  FunctionRef<void(std::int64_t, std::int64_t)> body) {
  const std::int64_t count = pixels.nest.count();
  try {
    parallel_for(count, static_cast<double>(count) * bytes_per_pixel, body);
  } catch (const IndexError&) {
    // One thread finds the first, so that the message does not depend on the thread count.
    for_each_pixel(call, pixels, NestLocator(pixels.nest), 0, count, [](auto...) {});
    throw;
  }
}

struct Totals {
  WidestSum losses{};
  WidestSum weights{};
};

template <class T>
void add_terms(const Pixels& pixels, const T* terms, int count, WidestSum& total) {
  const Summation summation{
      {pixels.dtype, false, {}, false}, {pixels.dtype}, nullptr, pixels.force_exact};
  add_line_exactly(summation, terms, nullptr, count, total);
  total.carry();
}

/// Without `scores` it adds only the weights.
template <class T>
Totals sum_range(const Call& call, const Pixels& pixels, const T* scores, std::int64_t begin,
                 std::int64_t end) {
  const NestLocator locator(pixels.nest);
  const Classes classes = pixels.classes;
  Totals totals;
  for (; begin < end; begin += distilled_length) {
    // 1. List the scores and the weights. A loop that only loads keeps many cache misses in flight.
    T terms[distilled_length];
    T weights[distilled_length];
    std::int64_t listed = 0;
    for_each_pixel(call, pixels, locator, begin, std::min(begin + distilled_length, end),
                   [&](std::int64_t chosen, std::int64_t offset) {
                     if (scores != nullptr) terms[listed] = scores[offset];
                     weights[listed++] = classes.weight<T>(chosen);
                   });
    const auto count = static_cast<int>(listed);

    // 2. Add the weights, or count them if all are 1.
    if (classes.weights != nullptr) {
      add_terms(pixels, weights, count, totals.weights);
    } else {
      totals.weights.add(term_of(static_cast<double>(count)));
      totals.weights.carry();
    }

    // 3. Add the losses.
    if (scores == nullptr) continue;
    for (int i = 0; i < count; ++i) terms[i] = pixel_loss(terms[i], weights[i]);
    add_terms(pixels, terms, count, totals.losses);
  }
  return totals;
}

template <class T>
Totals sum_pixels(const Call& call, const Pixels& pixels, const T* scores) {
  Totals totals;
  std::mutex merging;
  share_pixels(call, pixels, [&](std::int64_t begin, std::int64_t end) {
    const Totals own = sum_range(call, pixels, scores, begin, end);
    const std::scoped_lock lock(merging);
    totals.losses.merge(own.losses);
    totals.weights.merge(own.weights);
  });
  return totals;
}

/// Writes the gradient of the pixels [begin, end), each at its class.
template <class T>
void write_gradients(const Call& call, const Pixels& pixels, const ScoreGradient<T>& gradient_for,
                     std::int64_t begin, std::int64_t end) {
  T* const out = reinterpret_cast<T*>(pixels.nest.data[Pixels::scores]);
  const Classes classes = pixels.classes;
  const auto write = [&](auto of_class) {
    for_each_pixel(
        call, pixels, NestLocator(pixels.nest), begin, end,
        [&](std::int64_t chosen, std::int64_t offset) { out[offset] = of_class(chosen); });
  };
  const auto compute = [&](std::int64_t chosen) { return gradient_for(classes.weight<T>(chosen)); };
  if (classes.count > std::min(end - begin, max_tabled_classes)) return write(compute);
  T table[max_tabled_classes];
  for (std::int64_t chosen = 0; chosen < classes.count; ++chosen) table[chosen] = compute(chosen);
  write([&](std::int64_t chosen) { return table[chosen]; });
}

}  // namespace

void loss_cpu(const Call& call, const Pixels& pixels, const LossResults& results) {
  dispatch_float(pixels.dtype, [&]<class T>(T) {
    Totals totals =
        sum_pixels(call, pixels, reinterpret_cast<const T*>(pixels.nest.data[Pixels::scores]));
    in_default_float_environment([&] {
      results.store(results.rounding().apply(totals.losses.take_leading()),
                    results.rounding().apply(totals.weights.take_leading()));
    });
  });
}

void loss_gradient_cpu(const Call& call, const Pixels& pixels, const MeanGradient& mean,
                       FunctionRef<void()> clear) {
  dispatch_float(pixels.dtype, [&]<class T>(T) {
    double wide_total = 0;
    if (mean.has_overflowed<T>()) {
      wide_total = kit::bit_cast<double>(Rounding{DType::float64}.apply(
          sum_pixels<T>(call, pixels, nullptr).weights.take_leading()));
    }
    clear();
    share_pixels(call, pixels, [&](std::int64_t begin, std::int64_t end) {
      write_gradients(call, pixels, ScoreGradient<T>(mean, &wide_total), begin, end);
    });
  });
}

}  // namespace gridstride::detail
