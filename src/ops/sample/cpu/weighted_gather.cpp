#include "ops/sample/cpu/weighted_gather.hpp"

#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>

#include "exact/accumulators.hpp"
#include "exact/cpu/tile.hpp"
#include "runtime/float_environment.hpp"
#include "traverse/float_types.hpp"

namespace gridstride::detail::cpu::sample {
namespace {

/// The memory for one round of the exact pass. With less, it lists a tile's terms more often.
constexpr std::size_t exact_bytes = std::size_t{1} << 20;

/// Stands in for the tails or the errors of sums that have none.
alignas(64) constexpr double zeros[tile_size + max_double_lanes] = {};

using Listing = FunctionRef<void(TermSink&)>;

}  // namespace

/// One thread's running sums and results for a tile.
class SumTable {
 public:
  SumTable(DType dtype, bool force_exact) : rounding_{dtype}, force_exact_(force_exact) {}

  /// The first pass, over some or all of the tile's terms.
  void estimate(const Source& source, int slots, Listing list) {
    source_ = source;
    slots_ = slots;
    pitch_ = pitch_of(source.count);
    if (force_exact_) return;
    add(rounding_.dtype == DType::float64 ? Method::tracked : Method::plain, slots, list);
  }

  /// Adds in another table's first pass over the same tile.
  void merge(SumTable& other) {
    if (force_exact_) return;
    cpu::merge(rounding_.dtype, in_full(), other.in_full(), slots_ * pitch_);
  }

  /// Runs as many further passes as are needed. Returns the results, with a row for each slot.
  RowMatrix<const std::byte> finish(Listing list) {
    results_.reserve(slots_ * pitch_ * source_.element_bytes);
    undecided_.clear();
    if (force_exact_) {
      for (int sum = 0; sum < slots_ * pitch_; ++sum) note_undecided(sum);
    } else {
      round(slots_, results_.data());
      if (!undecided_.empty() && rounding_.dtype != DType::float64) track(list);
    }
    if (!undecided_.empty())
      dispatch_float(rounding_.dtype, [&]<class T>(T) { add_exactly<T>(list); });
    return {results_.data(), pitch_, 1};
  }

 private:
  /// Starts `slots` rows at zero, and adds the terms.
  void add(Method method, int slots, Listing list) {
    // The extra lanes are for `round_estimates`, and keep the three arrays in different cache sets.
    const int count = (slots + Terms::spare_slots) * pitch_ + max_double_lanes;
    const int spacing = (kit::ceil_div(count, max_double_lanes) | 1) * max_double_lanes;
    double* const memory = memory_.reserve(3 * spacing);
    sums_ = {memory, memory + 2 * spacing, memory + spacing};
    has_tails_ = has_errors_ = method == Method::tracked;
    std::fill_n(memory, (has_tails_ ? 3 : 2) * spacing, 0);

    const AddTerms loop = find_term_loop(rounding_.dtype, method);
    const auto take = [&](const Terms& terms) {
      if (has_errors_) return loop(terms, source_, sums_);
      FloatFlags::clear();  // the weights' own arithmetic has raised it
      loop(terms, source_, sums_);
      has_errors_ = FloatFlags::inexact();
    };
    const bool can_underflow = rounding_.dtype == DType::float64;
    if (can_underflow) FloatFlags::clear();
    TermSink sink(terms_, take);
    list(sink);
    sink.flush();
    if (can_underflow && FloatFlags::underflow()) {
      // This exceeds what any number of products can lose.
      for (int i = 0; i < count; ++i) sums_.error[i] += std::numeric_limits<double>::min();
    }
  }

  /// The sums, with their tails and errors written out.
  Estimates in_full() {
    const int count = slots_ * pitch_ + max_double_lanes;
    if (!std::exchange(has_tails_, true)) std::fill_n(sums_.tail, count, 0);
    if (!std::exchange(has_errors_, true)) std::fill_n(sums_.error, count, 0);
    return sums_;
  }

  void note_undecided(int sum) {
    if (sum % pitch_ < source_.count) undecided_.push_back(sum);
  }

  /// Writes the sums that their bounds decide, and lists the rest.
  void round(int slots, std::byte* results) {
    auto* const none = const_cast<double*>(zeros);  // only read
    int listed[tile_size + 1];
    for (int first = 0; first < slots * pitch_; first += tile_size) {
      const Estimates part{sums_.head + first, has_tails_ ? sums_.tail + first : none,
                           has_errors_ ? sums_.error + first : none};
      std::byte* const to = results + first * source_.element_bytes;
      const int count = std::min(tile_size, slots * pitch_ - first);
      const bool is_plain_float = rounding_.dtype == DType::float32 && !has_tails_;
      if (is_plain_float && round_plain_sums(part, count, reinterpret_cast<float*>(to))) continue;
      for (const int i : std::span(listed, round_estimates(part, count, rounding_, to, listed))) {
        // Narrow terms cannot overflow a double, so a head that is not finite is the answer.
        if (rounding_.dtype == DType::float64 || std::isfinite(part.head[i])) {
          note_undecided(first + i);
        } else {
          rounding_.store(to, i, round_special(part.head[i], rounding_));
        }
      }
    }
  }

  /// Lists the slots that some undecided sums lie in, and numbers them in `ranks_`.
  void choose_slots(std::span<const int> sums) {
    chosen_.clear();
    ranks_.assign(slots_ + Terms::spare_slots, -1);
    for (const int sum : sums) {
      if (ranks_[sum / pitch_] >= 0) continue;
      ranks_[sum / pitch_] = static_cast<int>(chosen_.size());
      chosen_.push_back(sum / pitch_);
    }
  }

  /// Calls `visit(rank, offset, weight)` for each term of the chosen slots.
  template <class Visit>
  void for_each_chosen_term(Listing list, Visit visit) {
    const auto take = [&](const Terms& terms) {
      for (int k = 0; k < terms.fan; ++k) {
        for (int i = 0, term = k * Terms::fan_stride; i < terms.count; ++i, ++term) {
          const int rank = ranks_[terms.slots[term]];
          if (rank >= 0) visit(rank, terms.offsets[i], terms.weights[term]);
        }
      }
    };
    TermSink sink(unfiltered_, take);
    list(sink);
    sink.flush();
  }

  /// The second pass. The undecided slots form a smaller table.
  void track(Listing list) {
    choose_slots(undecided_);
    const auto slots = static_cast<int>(chosen_.size());
    add(Method::tracked, slots, [&](TermSink& sink) {
      for_each_chosen_term(list, [&](auto... term) { sink.add(term...); });
    });
    const int row_bytes = pitch_ * source_.element_bytes;
    std::byte* const results = tracked_results_.reserve(slots * row_bytes);
    undecided_.clear();
    round(slots, results);
    for (int rank = 0; rank < slots; ++rank)
      std::memcpy(results_.data() + chosen_[rank] * row_bytes, results + rank * row_bytes,
                  row_bytes);
    for (int& sum : undecided_) sum = chosen_[sum / pitch_] * pitch_ + sum % pitch_;
  }

  /// The third pass.
  template <class T>
  void add_exactly(Listing list) {
    using Real = kit::Wide<T>;
    using Sum = FixedSumOf<Real, 2>;
    /// The range of `sums` that lies in a chosen slot, and its terms so far.
    struct Row {
      int begin = 0;
      int end = 0;
      std::int64_t terms = 0;
    };
    const auto* const data = reinterpret_cast<const T*>(source_.data);
    for (std::span<const int> rest = undecided_; !rest.empty();) {
      const auto sums = rest.first(std::min(rest.size(), exact_bytes / sizeof(Sum)));
      rest = rest.subspan(sums.size());
      choose_slots(sums);
      std::vector<Row> rows(chosen_.size());
      for (int i = 0; i < std::ssize(sums); ++i) {
        Row& row = rows[ranks_[sums[i] / pitch_]];
        if (row.end == 0) row.begin = i;
        row.end = i + 1;
      }
      std::vector<Sum> totals(sums.size());
      for_each_chosen_term(list, [&](int rank, std::int64_t offset, double weight) {
        Row& row = rows[rank];
        const bool is_full = ++row.terms % (Sum::capacity / 2) == 0;
        for (int i = row.begin; i < row.end; ++i) {
          const T value = data[offset + (sums[i] - chosen_[rank] * pitch_) * source_.stride];
          totals[i].add(term_of(static_cast<Real>(weight), kit::widen(value)));
          if (is_full) totals[i].carry();
        }
      });
      for (std::size_t i = 0; i < sums.size(); ++i)
        rounding_.store(results_.data(), sums[i], rounding_.apply(totals[i].take_leading()));
    }
  }

  Rounding rounding_;
  bool force_exact_;
  Source source_{};
  int slots_ = 0;
  int pitch_ = 0;
  Estimates sums_{};
  /// While one is false, that array of `sums_` counts as zero, whatever it holds.
  bool has_tails_ = false;
  bool has_errors_ = false;
  Room<double> memory_;
  Room<std::byte> results_;
  Room<std::byte> tracked_results_;
  /// Positions in the table, in rising order.
  std::vector<int> undecided_;
  std::vector<int> chosen_;
  std::vector<int> ranks_;
  Terms terms_;
  Terms unfiltered_;
};

Tiling::Tiling(int rank, const std::int64_t* axis_sizes, int most_slots, int stretch) {
  std::copy_n(axis_sizes, rank, sizes);
  const auto extent = [&](int axis) {
    return std::min(sizes[axis], std::int64_t{1} << shifts[axis]);
  };
  shifts[0] = stretch;
  // Double each axis in turn, for as long as one can grow.
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (int axis = 0; axis < rank; ++axis) {
      if (extent(axis) == sizes[axis]) continue;
      ++shifts[axis];
      if (extent(0) * extent(1) * extent(2) <= most_slots) {
        has_grown = true;
      } else {
        --shifts[axis];
      }
    }
  }
  for (int axis = 0; axis < rank; ++axis) counts[axis] = kit::ceil_div(sizes[axis], extent(axis));
}

Tiling::Box Tiling::box(std::int64_t tile) const {
  Box found{};
  for (int axis = 0; axis < 3; tile /= counts[axis++]) {
    found.index[axis] = tile % counts[axis];
    found.starts[axis] = found.index[axis] << shifts[axis];
    found.extents[axis] =
        std::min(sizes[axis] - found.starts[axis], std::int64_t{1} << shifts[axis]);
  }
  return found;
}

TileOutline outline_of(const Tiling::Box& box, const std::int64_t (&strides)[3],
                       std::int64_t items) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < 3; ++axis) offset += box.starts[axis] * strides[axis];
  return {offset, Raster(3, box.extents, strides), items};
}

WeightedGather::WeightedGather(const Team& team, DType dtype, bool force_exact) : team_(team) {
  for (int member = 0; member < team.size(); ++member)
    tables_.push_back(std::make_unique<SumTable>(dtype, force_exact));
}

WeightedGather::~WeightedGather() = default;

void WeightedGather::run(const GroupedTerms& terms) {
  // A tile with more than half of a member's fair share would keep the others waiting.
  const std::int64_t most_items =
      std::max(terms.items / (2 * team_.size()), terms.least_shared_items * team_.size());
  std::vector<std::int64_t> crowded;
  std::mutex noting;
  team_.share(terms.tiles, [&](int member, std::int64_t tile) {
    const TileOutline outline = terms.outline(tile);
    if (team_.size() > 1 && outline.items > most_items) {
      const std::scoped_lock lock(noting);
      return crowded.push_back(tile);
    }
    const auto list = [&](TermSink& sink) { terms.list(tile, 0, outline.items, sink); };
    const auto slots = static_cast<int>(outline.rows.count());
    tables_[member]->estimate(terms.source, slots, list);
    write_rows(terms.destination.shifted(outline.offset), outline.rows, 0, slots,
               tables_[member]->finish(list));
  });
  for (const std::int64_t tile : crowded) run_together(terms, tile);
}

/// The members share the tile's first pass.
void WeightedGather::run_together(const GroupedTerms& terms, std::int64_t tile) {
  const TileOutline outline = terms.outline(tile);
  const auto slots = static_cast<int>(outline.rows.count());
  team_.split(outline.items, [&](int member, std::int64_t begin, std::int64_t end) {
    tables_[member]->estimate(terms.source, slots,
                              [&](TermSink& sink) { terms.list(tile, begin, end, sink); });
  });
  for (int member = 1; member < team_.size(); ++member) tables_[0]->merge(*tables_[member]);
  write_rows(terms.destination.shifted(outline.offset), outline.rows, 0, slots,
             tables_[0]->finish([&](TermSink& sink) { terms.list(tile, 0, outline.items, sink); }));
}

}  // namespace gridstride::detail::cpu::sample
