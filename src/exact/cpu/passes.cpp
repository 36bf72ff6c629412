#include "exact/cpu/passes.hpp"

#include <cstdlib>
#include <mutex>

#include "runtime/float_environment.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail::cpu {
namespace {

/// The position of the output's offset in `Offsets`.
constexpr int out = 2;

/// The outputs that the exact pass takes at a time. More share the cache lines of a sum of columns;
/// each needs a `WidestSum` on the stack.
constexpr int exact_outputs = 16;

/// Sums of float64 with up to this many terms start with `Method::tracked`. It is slower for each
/// term, but short sums often end on a rounding tie, which only that method can decide.
constexpr std::int64_t max_tracked_terms = 64;

/// Undecided contiguous sums of this many terms go straight to the exact pass. For them the tracked
/// pass costs as much, and may not decide them.
constexpr std::int64_t long_row_terms = 4 * distilled_length;

/// The fewest terms for vectors to run along a sum. With fewer, combining each sum's vector lanes
/// costs more than gathering. Float64 results have more to combine.
constexpr std::int64_t min_along_terms = 16;
constexpr std::int64_t min_along_terms_float64 = 32;

Method first_method(const Summation& summation, std::int64_t terms) {
  if (!is_float(summation.factors.dtype))
    return summation.rounding.statistic == Statistic::mean ? Method::tracked : Method::plain;
  if (summation.factors.dtype != DType::float64)
    return summation.rounding.dtype == DType::float64 ? Method::tracked : Method::plain;
  return terms <= max_tracked_terms ? Method::tracked : Method::compensated;
}

/// Calls `body` on all the terms or, if the sums are `threaded`, on one part in each thread.
void share_terms(const Sums& sums, FunctionRef<void(const Sequence&)> body) {
  if (!sums.threaded) return body(sums.terms);
  const Factors& factors = sums.summation.factors;
  const double bytes = static_cast<double>(sums.terms.count) *
                       static_cast<double>(sums.outputs.count) * size_of(factors.dtype) *
                       (factors.distinct ? 2 : 1);
  parallel_for(sums.terms.count, bytes, [&](std::int64_t begin, std::int64_t end) {
    body(sums.terms.part(begin, end - begin));
  });
}

void estimate_by(Method method, const Sums& sums, Tile& tile) {
  const bool along = runs_along(sums.summation, sums.outputs, sums.terms);
  if (!sums.threaded) return tile.add(sums.outputs, sums.terms, method, along);
  std::mutex merging;
  share_terms(sums, [&](const Sequence& terms) {
    const auto count = static_cast<int>(sums.outputs.count);
    Tile own(sums.summation, count);
    own.add(sums.outputs, terms, method, along);
    const std::scoped_lock lock(merging);
    merge(sums.summation.factors.dtype, tile.sums(), own.sums(), count);
  });
}

/// Calls `body` on the subset of the sums at `positions`, which must ascend.
void select(const Sums& sums, std::span<const int> positions, FunctionRef<void(const Sums&)> body) {
  const auto count = static_cast<std::int64_t>(positions.size());
  const auto find = [&](std::int64_t at) {
    Stretch stretch = sums.outputs.find(sums.outputs.first + positions[at]);
    const std::int64_t most = std::min(stretch.length, count - at);
    stretch.length = 1;
    while (stretch.length < most &&
           positions[at + stretch.length] == positions[at] + stretch.length)
      ++stretch.length;
    return stretch;
  };
  body({sums.summation, {find, sums.outputs.strides, 0, count, count}, sums.terms, sums.threaded});
}

void add_term_by_term(const Summation& summation, const void* first, const void* second, int count,
                      WidestSum& total) {
  dispatch(summation.factors.dtype, [&]<class T>(T) {
    if constexpr (kit::is_float<T>) {
      const auto* const a = static_cast<const T*>(first);
      const auto* const b = static_cast<const T*>(second);
      if (summation.scale.real != 1) {
        const auto scale = static_cast<kit::Wide<T>>(summation.scale.real);
        for (int i = 0; i < count; ++i) total.add(term_of(scale, kit::widen(a[i])));
      } else if (b != nullptr) {
        for (int i = 0; i < count; ++i) total.add(term_of(a[i], b[i]));
      } else {
        for (int i = 0; i < count; ++i) total.add(term_of(a[i]));
      }
    }
  });
}

void run_exactly(const Sums& sums) {
  const Summation& summation = sums.summation;
  for (std::int64_t done = 0; done < sums.outputs.count; done += exact_outputs) {
    const Sums few{summation, sums.outputs.part(done, exact_outputs), sums.terms, sums.threaded};
    WidestSum totals[exact_outputs];
    std::fill_n(totals, few.outputs.count, WidestSum{});
    few.add_exactly(std::span(totals, few.outputs.count));
    for (std::int64_t i = 0; i < few.outputs.count; ++i) {
      const std::int64_t offset = few.outputs.find(few.outputs.first + i).offsets[out];
      dispatch(summation.factors.dtype, [&]<class T>(T) {
        if constexpr (kit::is_float<T>) {
          if (summation.has_initial_values)
            totals[i].add(term_of(reinterpret_cast<T*>(summation.out)[offset]));
        }
      });
      summation.rounding.store(summation.out, offset,
                               summation.rounding.apply(totals[i].take_leading()));
    }
  }
}

/// Runs one estimating pass, writes the results that it decides, and hands the other sums to the
/// next pass.
void run_by(Method method, const Sums& sums) {
  const Summation& summation = sums.summation;
  Tile tile(summation, static_cast<int>(sums.outputs.count));
  estimate_by(method, sums, tile);

  const int size = size_of(summation.rounding.dtype);
  const std::int64_t stride = sums.outputs.strides[out];
  alignas(64) std::byte values[tile_size * sizeof(double)];
  if (summation.has_initial_values) {
    sums.outputs.for_each_stretch([&](std::int64_t at, const Stretch& stretch) {
      copy_strided(values + at * size, 1, summation.out + stretch.offsets[out] * size, stride,
                   stretch.length, size);
    });
  }
  const std::span<const int> undecided = tile.decide(values);
  sums.outputs.for_each_stretch([&](std::int64_t at, const Stretch& stretch) {
    copy_strided(summation.out + stretch.offsets[out] * size, stride, values + at * size, 1,
                 stretch.length, size);
  });
  if (undecided.empty()) return;
  select(sums, undecided, [&](const Sums& rest) {
    const bool long_rows = rest.terms.count >= long_row_terms && rest.terms.strides[0] == 1;
    const bool tracks = method != Method::tracked && !long_rows;
    tracks ? run_by(Method::tracked, rest) : run_exactly(rest);
  });
}

}  // namespace

void add_line_exactly(const Summation& summation, const void* a, const void* b, int count,
                      WidestSum& total) {
  const DType dtype = summation.factors.dtype;
  if (!summation.force_exact && count >= 2 * max_double_lanes) {
    // 16 parts are enough for any products of float32 or narrower. Float64 terms can span so many
    // exponents that it is faster to give up after 8, and add them one by one.
    double parts[16];
    FloatFlags::clear();
    const int made =
        distill(dtype, a, b, count, std::span(parts, dtype == DType::float64 ? 8 : 16));
    if (made >= 0 && !FloatFlags::underflow()) {
      const double scale = summation.scale.real;
      for (const double part : std::span(parts, made)) total.add(term_of(scale, part));
      return;
    }
  }
  add_term_by_term(summation, a, b, count, total);
}

bool runs_along(const Summation& summation, const Sequence& outputs, const Sequence& terms) {
  if (outputs.count < max_double_lanes) return terms.count > outputs.count;
  const bool is_float64 = summation.rounding.dtype == DType::float64;
  if (terms.count < (is_float64 ? min_along_terms_float64 : min_along_terms)) return false;
  const std::int64_t between_sums = std::abs(outputs.strides[0]);
  const std::int64_t between_terms = std::abs(terms.strides[0]);
  const bool sums_are_closer =
      between_sums != 0 && (between_terms == 0 || between_sums < between_terms);
  return !sums_are_closer || outputs.find(outputs.first).length < max_double_lanes;
}

void Sums::run() const {
  const bool exact = summation.force_exact || terms.count == 0;
  if (exact && is_float(summation.factors.dtype)) return run_exactly(*this);
  run_by(first_method(summation, terms.count), *this);
}

void Sums::estimate(Tile& tile) const {
  estimate_by(first_method(summation, terms.count), *this, tile);
}

void Sums::add_exactly(std::span<WidestSum> totals) const {
  std::mutex merging;
  share_terms(*this, [&](const Sequence& own_terms) {
    WidestSum storage[exact_outputs];
    const std::span own(storage, totals.size());
    std::fill(own.begin(), own.end(), WidestSum{});
    const auto add_lines = [&](const TermLines& lines, std::int64_t, std::int64_t first) {
      for (int i = 0; i < lines.count; ++i) {
        add_line_exactly(summation, lines.a[i], summation.factors.products ? lines.b[i] : nullptr,
                         lines.length, own[first + i]);
      }
    };
    for (std::int64_t done = 0; done < own_terms.count;) {
      for_each_block(summation.factors, own_terms.part(done, distilled_length), outputs, add_lines);
      done += distilled_length;
      if (done % WidestSum::capacity != 0 && done < own_terms.count) continue;
      for (WidestSum& total : own) total.carry();
    }
    const std::scoped_lock lock(merging);
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i].merge(own[i]);
  });
}

}  // namespace gridstride::detail::cpu
