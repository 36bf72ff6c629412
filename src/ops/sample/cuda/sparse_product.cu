// sparse_matmul, as a weighted gather. An item is a term, and its key is its row. Compressed rows
// are grouped already, and so are rows that turn out to be in order. Their terms are read where
// they lie.
#include "ops/sample/cuda/gather.cuh"
#include "ops/sample/cuda/grouping.cuh"
#include "ops/sample/cuda/sparse_index.cuh"

namespace gridstride::detail {
namespace sample {
namespace {

/// The columns and the values of terms.
template <class T, class Index>
struct TermVectors {
  IndexVector<Index> columns;
  /// Null if every value is 1.
  const T* values;
  Index value_step;

  __device__ kit::Pack<T, 1> value(Index term) const {
    using Value = kit::Pack<T, 1>;
    Value found = Value::narrowed([](int) { return kit::Wide<T>{1}; });
    if (values != nullptr) found = Value::load(values + term * value_step);
    return found;
  }
};

/// What the sort needs of a matrix, as grouping.cuh says.
template <class T, class IndexType>
struct SparseMatrix {
  using Index = IndexType;
  static constexpr bool may_come_grouped = true;

  struct alignas(2 * kit::max(sizeof(kit::Wide<T>), sizeof(Index))) Record {
    kit::Pack<T, 1> value;
    Index column;
  };

  SparseIndices indices;
  TermVectors<T, Index> given;
  Index terms;

  GRIDSTRIDE_HOST_DEVICE Index items() const { return terms; }
  GRIDSTRIDE_HOST_DEVICE Index keys() const { return static_cast<Index>(indices.sizes[0]); }

  __device__ Record record(Index item) const {
    return {given.value(item), static_cast<Index>(indices.at(1, item))};
  }

  __device__ Index key(const Record& record, Index item) const {
    const auto row = static_cast<Index>(indices.at(0, item));
    return record.column < 0 ? -1 : row;
  }

  __device__ bool follows_in_order(Index item) const {
    return indices.at(0, kit::max<Index>(item - 1, 0)) <= indices.at(0, item);
  }

  __device__ void report(Index item) const { indices.report(item); }
};

/// The `Terms` of the gather. Nothing has looked at compressed rows before, so a list checks its
/// own offsets and columns.
template <class T, class Index>
struct SparseRows {
  using Argument = const SparseRows&;
  using Real = kit::Wide<T>;
  using Matrix = SparseMatrix<T, Index>;
  static constexpr bool may_warp = false;
  static constexpr bool suits_single_lanes = false;
  static constexpr bool shares_lists = true;

  Sort<Matrix> sort;
  bool is_compressed;
  Index source_step;
  Index destination_step;
  /// Where each row's terms start, and where the last row's end.
  IndexVector<> offsets = {};
  /// The terms as the sort has placed them.
  TermVectors<T, Index> placed = {};

  class List {
   public:
    static constexpr bool is_costly = false;
    Index offset;
    Index size;

    __device__ List(const SparseRows& rows, Index row)
        : offset(row * rows.destination_step), rows_(rows), vectors_(rows.sort.matrix.given) {
      if (!rows.is_compressed && !rows.sort.is_in_place()) vectors_ = rows.placed;
      const Matrix& matrix = rows.sort.matrix;
      const std::int64_t begin = rows.offsets[row];
      const std::int64_t end = rows.offsets[row + 1];
      const auto is_bad = [&](Index position, std::int64_t value, std::int64_t previous) {
        return rows.is_compressed &&
               !is_good_offset(position, value, previous, matrix.keys(), matrix.terms);
      };
      const bool begins_badly = is_bad(row, begin, 0);
      if (begins_badly || is_bad(row + 1, end, begin)) fault_ = -2 - (begins_badly ? row : row + 1);
      begin_ = static_cast<Index>(begin);
      size = fault_ == no_fault ? static_cast<Index>(end - begin) : 0;
    }

    __device__ Candidate<Real, Index> term(Index entry) {
      const std::int64_t column = vectors_.columns[begin_ + entry];
      const Real value = vectors_.value(begin_ + entry).wide(0);
      const bool is_good = rows_.sort.matrix.indices.is_good(1, column);
      if (!is_good) fault_ = begin_ + entry;
      return {{value, static_cast<Index>(is_good ? column : 0) * rows_.source_step}, is_good};
    }

    __device__ void report_fault() const {
      if (fault_ != no_fault) rows_.report(fault_);
    }

   private:
    static constexpr Index no_fault = -1;

    const SparseRows& rows_;
    TermVectors<T, Index> vectors_;
    Index begin_;
    /// The position of a bad column, or -2 minus that of a bad offset.
    Index fault_ = no_fault;
  };

  __device__ List open(Index row) const { return {*this, row}; }

  __device__ __noinline__ void report(Index fault) const {
    const SparseIndices& indices = sort.matrix.indices;
    indices.faults.report(
        fault >= 0 ? BadData{indices.vectors[1][fault], 0, indices.sizes[1], 1}
                   : BadData{offsets[-2 - fault], -2 - fault, sort.matrix.terms, offsets_axis});
  }

  void place_counters(ScratchLayout& layout) {
    if (!is_compressed) sort.place_counters(layout);
  }

  void place(const Call& call, ScratchLayout& layout) {
    if (!is_compressed) sort.place(call, layout);
  }

  void prepare(const Call& call) {
    offsets = sort.matrix.indices.vectors[0];
    if (is_compressed) return;
    sort.prepare(call);
    using Record = typename Matrix::Record;
    constexpr bool is_int32 = sizeof(Index) == 4;
    offsets = {reinterpret_cast<const std::byte*>(sort.starts), sizeof(Index), is_int32};
    placed = {{reinterpret_cast<const std::byte*>(&sort.records->column), sizeof(Record), is_int32},
              reinterpret_cast<const T*>(&sort.records->value),
              sizeof(Record) / sizeof(T)};
  }
};

}  // namespace
}  // namespace sample

void sample_cuda(const Call& call, const SparseProduct& problem) {
  using namespace sample;
  const ConstView& source = problem.source;
  const View& destination = problem.destination;
  const SparseIndices indices(call, problem.rows, problem.columns,
                              {destination.shape()[0], source.shape()[0]});
  const std::optional<ConstView>& values = problem.values;
  const auto run = [&]<class T, class Index>(const GatherPlan& plan, T, Index) {
    const TermVectors<T, Index> given{IndexVector<Index>::of(problem.columns),
                                      values ? static_cast<const T*>(values->data()) : nullptr,
                                      values ? step_of<Index>(*values, 0) : 0};
    run_gather<T, Index>(
        call, plan, source, destination, problem.force_exact, [&](const Dims& strides) {
          return SparseRows<T, Index>{
              .sort = {{indices, given, static_cast<Index>(problem.columns.count())}},
              .is_compressed = problem.is_compressed,
              .source_step = source.shape()[0] > 1 ? static_cast<Index>(strides[0]) : 0,
              .destination_step = step_of<Index>(destination, 0)};
        });
  };
  with_gather_plan(source, destination, count_terms(problem), has_narrow_terms(problem), run);
}

}  // namespace gridstride::detail
