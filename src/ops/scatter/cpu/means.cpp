// The means of scattered rows on the CPU: sums into a table of the rows that are used, and then a
// division.
#include <new>
#include <vector>

#include "core/checks.hpp"
#include "gridstride/elementwise.hpp"
#include "ops/scatter/arithmetic.hpp"
#include "ops/scatter/problem.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail {
namespace {

/// The rows of `out` that the indices name, in the order of their first use.
struct UsedRows {
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> uses;
  /// For each index, its row's place in those lists.
  std::vector<std::int64_t> places;

  UsedRows(const ConstView& index, std::int64_t limit) : places(index.count()) {
    std::vector<std::int64_t> place_of_row(limit, -1);
    for (std::int64_t i = 0; i < index.count(); ++i) {
      const std::int64_t offset = i * index.strides()[0];
      const std::int64_t row = index.dtype() == DType::int32
                                   ? static_cast<const std::int32_t*>(index.data())[offset]
                                   : static_cast<const std::int64_t*>(index.data())[offset];
      if (place_of_row[row] < 0) {
        place_of_row[row] = std::ssize(rows);
        rows.push_back(row);
        uses.push_back(0);
      }
      places[i] = place_of_row[row];
      ++uses[places[i]];
    }
  }
};

/// Calls `visit(row, column)` for each element of a matrix, on several threads.
template <class Visit>
void for_each_element(std::int64_t rows, std::int64_t width, Visit visit) {
  parallel_for(rows, 8.0 * static_cast<double>(rows * width),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t row = begin; row < end; ++row) {
                   for (std::int64_t column = 0; column < width; ++column) visit(row, column);
                 }
               });
}

template <class T>
void means_as(const Call& call, const ConstView& index, const ConstView& source, const View& out) {
  using Wide = kit::Wide<T>;
  const UsedRows used(index, out.shape()[0]);
  const std::int64_t width = out.shape()[1];

  // 1. Widen 16-bit terms, since their sums are rounded to float32.
  std::vector<Wide> widened(kit::is_float16<T> ? source.count() : 0);
  ConstView terms = source;
  if constexpr (kit::is_float16<T>) {
    const auto* const from = static_cast<const T*>(source.data());
    for_each_element(index.count(), width, [&](std::int64_t row, std::int64_t column) {
      widened[row * width + column] =
          kit::widen(from[row * source.strides()[0] + column * source.strides()[1]]);
    });
    terms = ConstView(widened.data(), source.shape());
  }

  // 2. Add them up.
  std::vector<Wide> sums(used.rows.size() * width);
  const View table(sums.data(), {std::ssize(used.rows), width});
  scatter_cpu(call,
              make_scatter(table, 0, expand_index(used.places, 0, terms.shape()), terms, table),
              [] {});

  // 3. Divide.
  fill(out, 0, call.stream());
  auto* const to = static_cast<T*>(out.data());
  for_each_element(std::ssize(used.rows), width, [&](std::int64_t place, std::int64_t column) {
    to[used.rows[place] * out.strides()[0] + column * out.strides()[1]] =
        mean_of<T>(sums[place * width + column], used.uses[place]);
  });
}

}  // namespace

void scatter_means_cpu(const Call& call, const ConstView& index, const ConstView& source,
                       const View& out) try {
  dispatch(out.dtype(), [&]<class T>(T) {
    if constexpr (kit::is_float<T>) means_as<T>(call, index, source, out);
  });
} catch (const std::bad_alloc&) {
  fail<MemoryError>(call.name(), "out of host memory for scratch");
}

}  // namespace gridstride::detail
