// A sparse matrix times a dense one, and the gradient of its values.
#include <atomic>
#include <numeric>

#include "exact/cpu/passes.hpp"
#include "ops/sample/cpu/weighted_gather.hpp"
#include "ops/sample/problem.hpp"
#include "runtime/float_environment.hpp"
#include "traverse/float_types.hpp"

namespace gridstride::detail {
namespace cpu::sample {
namespace {

/// The sums in a tile of rows that are in order. They need no sort, which is what gains from large
/// tiles, so they can stay in the first-level cache.
constexpr int ordered_tile_sums = 2048;

/// A term takes about as long as moving this many bytes, besides its row.
constexpr double effort_per_term = 32;

/// A vector of int32 or int64.
class Indices {
 public:
  explicit Indices(const ConstView& view)
      : data_(view.data()), stride_(view.strides()[0]), is_narrow_(view.dtype() == DType::int32) {}

  std::int64_t operator[](std::int64_t i) const {
    return is_narrow_ ? static_cast<const std::int32_t*>(data_)[i * stride_]
                      : static_cast<const std::int64_t*>(data_)[i * stride_];
  }

 private:
  const void* data_;
  std::int64_t stride_;
  bool is_narrow_;
};

bool never_falls(const Team& team, Indices rows, std::int64_t count) {
  std::atomic<bool> falls{false};
  team.split(count - 1, [&](int, std::int64_t i, std::int64_t end) {
    while (i < end && rows[i] <= rows[i + 1]) ++i;
    if (i < end) falls = true;
  });
  return !falls;
}

/// The position of the first of the ordered `rows` that is at least `row`.
std::int64_t first_from(Indices rows, std::int64_t count, std::int64_t row) {
  std::int64_t low = 0;
  while (low < count) {
    const std::int64_t middle = low + (count - low) / 2;
    if (rows[middle] < row) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

template <class T>
void multiply(const SparseProduct& problem, const Team& team) {
  struct Entry {
    std::int64_t column;
    std::int32_t slot;
    kit::Wide<T> weight;
  };
  const Source source = channels_of(problem.source);
  const Destination destination = writable_channels_of(problem.destination);
  const std::int64_t count = problem.rows.count();
  const Indices rows(problem.rows);
  const bool is_ordered = never_falls(team, rows, count);
  const std::int64_t height = problem.destination.shape()[0];
  const int pitch = pitch_of(std::min<std::int64_t>(source.count, max_table_channels));
  const Tiling tiling(1, &height, (is_ordered ? ordered_tile_sums : max_tile_sums) / pitch);
  const int shift = tiling.shifts[0];
  const auto entry_of =
      [rows, columns = Indices(problem.columns), shift,
       values = problem.values ? static_cast<const T*>(problem.values->data()) : nullptr,
       stride = problem.values ? problem.values->strides()[0] : 0](std::int64_t i) {
        return Entry{columns[i], static_cast<std::int32_t>(rows[i] & ((1 << shift) - 1)),
                     values != nullptr ? kit::widen(values[i * stride]) : 1};
      };

  // 1. Find each tile's terms.
  const bool is_grouped = is_ordered || tiling.count() == 1;
  const HostScratch<Entry> entries(is_grouped ? 0 : count);
  std::vector<std::int64_t> starts;
  if (is_grouped) {
    starts.assign(tiling.count() + 1, count);
    team.split(tiling.count(), [&](int, std::int64_t begin, std::int64_t end) {
      for (std::int64_t tile = begin; tile < end; ++tile)
        starts[tile] = first_from(rows, count, tile << shift);
    });
  } else {
    group_by_key(
        team, count, tiling.count(), [rows, shift](std::int64_t i) { return rows[i] >> shift; },
        [entry_of, to = entries.data()](std::int64_t i, std::int64_t at) { to[at] = entry_of(i); },
        starts);
  }

  // 2. Gather them, for some channels at a time.
  WeightedGather gather(team, dtype_of<T>, problem.force_exact);
  Room<std::byte> copy;
  const Raster source_rows = Raster::of(problem.source, 0, 1);
  const auto outline = [&](std::int64_t tile) {
    return outline_of(tiling.box(tile), {problem.destination.strides()[0], 0, 0},
                      starts[tile + 1] - starts[tile]);
  };
  for (std::int64_t channel = 0; channel < source.count; channel += max_table_channels) {
    Source part = source.part(channel, max_table_channels);
    std::int64_t row_stride = problem.source.strides()[0];
    if (should_transpose(part, static_cast<double>(source_rows.count()), static_cast<double>(count),
                         static_cast<double>(problem.destination.count()))) {
      part = transpose_rows(team, part, source_rows, copy);
      row_stride = part.count;
    }
    const auto list = [&](std::int64_t tile, std::int64_t begin, std::int64_t end, TermSink& sink) {
      Terms& terms = sink.batch();
      for (; begin < end; begin += Terms::max_rows) {
        const std::int64_t first = starts[tile] + begin;
        const auto length = static_cast<int>(std::min<std::int64_t>(end - begin, Terms::max_rows));
        for (int i = 0; i < length; ++i) {
          const Entry entry = is_grouped ? entry_of(first + i) : entries[first + i];
          terms.slots[i] = entry.slot;
          terms.offsets[i] = entry.column * row_stride;
          terms.weights[i] = entry.weight;
        }
        terms.count = length;
        sink.flush();
      }
    };
    gather.run({part, destination.part(channel, part.count), tiling.count(), outline, list, count});
  }
}

/// Computes some dot products by the general passes. `chosen` lists them among the pairs, and in
/// `results`.
void multiply_carefully(DType dtype, const RowPairs& pairs, std::span<const int> chosen,
                        bool force_exact, std::byte* results) {
  const auto& [left, right] = pairs.sources;
  const Summation summation{
      {dtype, true, {left.data, right.data}, true}, Rounding{dtype}, results, force_exact};
  const auto find_result = [&](std::int64_t i) {
    return Stretch{{pairs.offsets[0][chosen[i]], pairs.offsets[1][chosen[i]], chosen[i]}, 1};
  };
  const auto find_channel = [&](std::int64_t i) {
    return Stretch{{i * pairs.sources[0].stride, i * pairs.sources[1].stride, 0},
                   pairs.sources[0].count - i};
  };
  const std::int64_t count = std::ssize(chosen);
  Sums{summation,
       {find_result, {}, 0, count, count},
       {find_channel, {left.stride, right.stride, 0}, 0, left.count, left.count},
       false}
      .run();
}

/// Computes up to `tile_size` dot products, from number `first` on.
void multiply_rows(const SparseDots& problem, std::int64_t first, int count) {
  const DType dtype = problem.left.dtype();
  const Indices rows(problem.rows);
  const Indices columns(problem.columns);
  std::int64_t offsets[2][tile_size];
  for (int i = 0; i < count; ++i) {
    offsets[0][i] = rows[first + i] * problem.left.strides()[0];
    offsets[1][i] = columns[first + i] * problem.right.strides()[0];
  }
  const RowPairs pairs{
      {channels_of(problem.left), channels_of(problem.right)}, {offsets[0], offsets[1]}, count};

  double parts[3][tile_size + max_double_lanes] = {};
  const Estimates sums{parts[0], parts[1], parts[2]};
  FloatFlags::clear();
  if (!problem.force_exact) estimate_dots(dtype, pairs, sums);
  const bool has_bounds = !problem.force_exact && !FloatFlags::underflow();
  if (!FloatFlags::inexact()) std::fill_n(sums.error, count, 0);

  alignas(64) std::byte results[tile_size * sizeof(double)];
  int undecided[tile_size + 1];
  int listed = count;
  if (has_bounds) {
    listed = round_estimates(sums, count, Rounding{dtype}, results, undecided);
  } else {
    std::iota(undecided, undecided + count, 0);
  }
  if (listed > 0)
    multiply_carefully(dtype, pairs, std::span(undecided, listed), problem.force_exact, results);
  const std::int64_t stride = problem.destination.strides()[0];
  copy_strided(
      static_cast<std::byte*>(problem.destination.data()) + first * stride * size_of(dtype), stride,
      results, 1, count, size_of(dtype));
}

double traffic_of(std::int64_t rows, const ConstView& matrix) {
  const auto row_bytes = static_cast<double>(matrix.shape()[1]) * size_of(matrix.dtype());
  return static_cast<double>(rows) * (row_bytes + effort_per_term);
}

}  // namespace
}  // namespace cpu::sample

void sample_cpu(const Call& call, const RowExpansion& problem) {
  const cpu::sample::Indices offsets(problem.offsets);
  const std::int64_t height = problem.offsets.count() - 1;
  const std::int64_t terms = problem.rows.count();
  for (std::int64_t i = 0; i <= height; ++i) {
    if (!is_good_offset(i, offsets[i], i > 0 ? offsets[i - 1] : 0, height, terms))
      raise_fault(call.name(), bad_sparse_index, {offsets[i], i, terms, offsets_axis});
  }
  auto* const rows = static_cast<std::int64_t*>(problem.rows.data());
  const std::int64_t step = problem.rows.strides()[0];
  parallel_for(height, static_cast<double>(terms) * sizeof(*rows),
               [&](std::int64_t row, std::int64_t end) {
                 for (; row < end; ++row) {
                   const std::int64_t last = offsets[row + 1];
                   for (std::int64_t term = offsets[row]; term < last; ++term)
                     rows[term * step] = row;
                 }
               });
}

void sample_cpu(const Call& call, const SparseProduct& given) {
  using namespace cpu::sample;
  const std::int64_t terms = given.columns.count();
  const Team team(useful_threads(traffic_of(terms, given.source) +
                                 traffic_of(given.destination.shape()[0], given.source)));
  SparseProduct problem = given;
  const HostScratch<std::int64_t> rows(given.is_compressed ? terms : 0);
  if (given.is_compressed) {
    const View expanded(rows.data(), DType::int64, {terms}, {1});
    sample_cpu(call, RowExpansion{given.rows, expanded});
    problem.rows = expanded;
    problem.is_compressed = false;
  }
  in_default_float_environment([&] {
    dispatch_float(problem.source.dtype(), [&]<class T>(T) { multiply<T>(problem, team); });
  });
}

void sample_cpu(const Call&, const SparseDots& problem) {
  using namespace cpu;
  const std::int64_t count = problem.rows.count();
  parallel_for(count, sample::traffic_of(count, problem.left),
               [&](std::int64_t i, std::int64_t end) {
                 for (; i < end; i += tile_size)
                   sample::multiply_rows(
                       problem, i, static_cast<int>(std::min<std::int64_t>(tile_size, end - i)));
               });
}

}  // namespace gridstride::detail
