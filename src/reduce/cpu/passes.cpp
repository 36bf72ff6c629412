#include "reduce/cpu/passes.hpp"

#include <cmath>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "reduce/reduction.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail::cpu {
namespace {

constexpr int out = AxisReduction::out;

/// The exact pass takes so many terms at a time. Fewer fit two doubles more often.
constexpr std::int64_t exact_segment_size = 4096;
/// And so many outputs, which in a sum of columns share their cache lines.
constexpr int exact_outputs = 16;

Method first_method(const Summation& summation, std::int64_t terms) {
  if (summation.factors.dtype != DType::float64)
    return summation.rounding.dtype == DType::float64 ? Method::audited : Method::plain;
  // Short sums often end on a tie, which only an audit can tell from its neighbours.
  return terms <= 64 ? Method::audited : Method::compensated;
}

/// Calls `body` on parts of the terms, on threads if the sums allow.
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
    Tile own(sums.summation, static_cast<int>(sums.outputs.count));
    own.add(sums.outputs, terms, method, along);
    const std::scoped_lock lock(merging);
    tile.merge(own.sums());
  });
}

/// Calls `body` on the sums at some ascending positions.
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

template <class T>
void add_term_by_term(const Summation& summation, const Lines& lines, ExactSum* totals) {
  for (int line = 0; line < lines.count; ++line) {
    const auto* const a = static_cast<const T*>(lines.a[line]);
    const auto* const b = static_cast<const T*>(lines.b[line]);
    ExactSum& total = totals[line];
    if (summation.alpha && summation.alpha->real != 1) {
      const double alpha = summation.alpha->real;
      for (int i = 0; i < lines.length; ++i) total.add(term_of<double>(alpha, kit::widen(a[i])));
    } else if (summation.factors.products) {
      for (int i = 0; i < lines.length; ++i) total.add(term_of(a[i], b[i]));
    } else {
      for (int i = 0; i < lines.length; ++i) total.add(term_of(a[i]));
    }
  }
}

/// Adds a segment as two doubles for each output, if they hold it exactly.
bool add_audited(const Sums& sums, const Sequence& terms, std::span<ExactSum> totals) {
  Tile tile(sums.summation, static_cast<int>(totals.size()));
  tile.add(sums.outputs, terms, Method::audited, runs_along(sums.summation, sums.outputs, terms));
  const Estimates parts = tile.sums();
  if (std::any_of(parts.error, parts.error + totals.size(),
                  [](double error) { return error != 0; }))
    return false;
  const double alpha = sums.summation.alpha ? sums.summation.alpha->real : 1;
  for (std::size_t i = 0; i < totals.size(); ++i) {
    for (const double part : {parts.head[i], parts.tail[i]}) totals[i].add(term_of(alpha, part));
  }
  return true;
}

void run_exactly(const Sums& sums) {
  const Summation& summation = sums.summation;
  for (std::int64_t done = 0; done < sums.outputs.count; done += exact_outputs) {
    const Sums few{summation, sums.outputs.part(done, exact_outputs), sums.terms, sums.threaded};
    ExactSum totals[exact_outputs];
    std::fill_n(totals, few.outputs.count, ExactSum{});
    few.add_exactly(std::span(totals, few.outputs.count));
    for (std::int64_t i = 0; i < few.outputs.count; ++i) {
      const std::int64_t offset = few.outputs.find(few.outputs.first + i).offsets[out];
      dispatch(summation.factors.dtype, [&]<class T>(T) {
        if constexpr (kit::is_float<T>) {
          if (summation.alpha) totals[i].add(term_of(reinterpret_cast<T*>(summation.out)[offset]));
        }
      });
      summation.rounding.store(summation.out, offset, totals[i].take_rounded(summation.rounding));
    }
  }
}

void run_by(Method method, const Sums& sums) {
  const Summation& summation = sums.summation;
  Tile tile(summation, static_cast<int>(sums.outputs.count));
  estimate_by(method, sums, tile);

  const int size = size_of(summation.rounding.dtype);
  const std::int64_t stride = sums.outputs.strides[out];
  alignas(64) std::byte values[tile_size * sizeof(double)];
  if (summation.alpha) {
    sums.outputs.for_each_stretch([&](std::int64_t at, const Stretch& stretch) {
      copy_strided(values + at * size, 1, summation.out + stretch.offsets[out] * size, stride,
                   stretch.length, size);
    });
  }
  const std::span<const int> open = tile.settle(values);
  sums.outputs.for_each_stretch([&](std::int64_t at, const Stretch& stretch) {
    copy_strided(summation.out + stretch.offsets[out] * size, stride, values + at * size, 1,
                 stretch.length, size);
  });
  if (open.empty()) return;
  select(sums, open, [&](const Sums& rest) {
    // The exact pass audits long sums itself, and segment by segment, which succeeds more often.
    const bool audits = method != Method::audited && (rest.terms.count <= exact_segment_size ||
                                                      rest.outputs.count > exact_outputs);
    audits ? run_by(Method::audited, rest) : run_exactly(rest);
  });
}

}  // namespace

bool runs_along(const Summation& summation, const Sequence& outputs, const Sequence& terms) {
  if (outputs.count < most_lanes) return terms.count > outputs.count;
  // Below this, joining the lanes of each sum costs more than a gather.
  if (terms.count < (summation.rounding.dtype == DType::float64 ? 96 : 16)) return false;
  const std::int64_t between_sums = std::abs(outputs.strides[0]);
  const std::int64_t between_terms = std::abs(terms.strides[0]);
  const bool sums_are_closer =
      between_sums != 0 && (between_terms == 0 || between_sums < between_terms);
  return !sums_are_closer || outputs.find(outputs.first).length < most_lanes;
}

void Sums::run() const {
  const bool exact = summation.force_exact || terms.count == 0;
  if (exact && is_float(summation.factors.dtype)) return run_exactly(*this);
  run_by(first_method(summation, terms.count), *this);
}

void Sums::estimate(Tile& tile) const {
  estimate_by(first_method(summation, terms.count), *this, tile);
}

void Sums::add_exactly(std::span<ExactSum> totals) const {
  std::mutex merging;
  share_terms(*this, [&](const Sequence& own_terms) {
    ExactSum storage[exact_outputs];
    const std::span own(storage, totals.size());
    std::fill(own.begin(), own.end(), ExactSum{});
    // Data that fails an audit tends to fail the next, so wait ever longer to try again.
    std::int64_t next_audit = 0;
    std::int64_t wait = exact_segment_size;
    for (std::int64_t done = 0; done < own_terms.count; done += exact_segment_size) {
      const Sequence segment = own_terms.part(done, exact_segment_size);
      const bool audits = !summation.force_exact && done >= next_audit;
      if (audits && add_audited(*this, segment, own)) {
        wait = exact_segment_size;
      } else {
        if (audits) next_audit = done + std::exchange(wait, 2 * wait);
        for_each_block(summation.factors, segment, outputs,
                       [&](const Lines& lines, std::int64_t, std::int64_t first) {
                         dispatch(summation.factors.dtype, [&]<class T>(T) {
                           if constexpr (kit::is_float<T>)
                             add_term_by_term<T>(summation, lines, storage + first);
                         });
                       });
      }
      for (ExactSum& total : own) total.carry();
    }
    const std::scoped_lock lock(merging);
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i].merge(own[i]);
  });
}

}  // namespace gridstride::detail::cpu
