// A scatter of rows. A counting sort groups the entries by key, and each group is then a sum of
// columns. Scratch is 24 bytes an entry, and a few words a thread.
#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "exact/cpu/passes.hpp"
#include "ops/scatter/cpu/traversals.hpp"
#include "runtime/pages.hpp"
#include "runtime/threads.hpp"
#include "traverse/streaming.hpp"

namespace gridstride::detail::cpu {
namespace {

/// The entries are dealt out in this many parts for each thread. More parts balance the load
/// better; fewer cost fewer atomic operations and boundary searches.
constexpr std::int64_t parts_per_thread = 16;

/// Threads share one group only if each gets this many rows, which repays merging their sums.
constexpr std::int64_t min_rows_per_thread = 16;

struct Entry {
  std::int64_t key;
  /// The offset of the entry's row in the source.
  std::int64_t source;
};

/// Calls `visit(entry)` for a range of the entries.
template <class Visit>
void for_each_entry(const Scatter& scatter, std::int64_t begin, std::int64_t end, Visit visit) {
  const NestLocator places(scatter.entries, {Scatter::source, Scatter::index, Scatter::key});
  const Sequence entries = places.sequence().part(begin, end - begin);
  with_indices(scatter, [&](const auto* indices) {
    entries.for_each_stretch([&](std::int64_t, const Stretch& stretch) {
      auto [source, index, key] = stretch.offsets;
      for (std::int64_t i = 0; i < stretch.length; ++i) {
        visit(Entry{key + indices[index] * scatter.key_step, source});
        source += entries.strides[0];
        index += entries.strides[1];
        key += entries.strides[2];
      }
    });
  });
}

/// A parallel counting sort, in which each thread has a counter for every bucket. If a bucket for
/// each key would need more counters than there are entries, neighbouring keys share a bucket, and
/// each bucket is sorted afterwards.
void sort_by_key(const Scatter& scatter, std::span<Entry> sorted) {
  const auto count = static_cast<std::int64_t>(sorted.size());
  const double bytes = static_cast<double>(sorted.size_bytes());
  const std::int64_t parts = useful_threads(bytes);
  const std::int64_t last_key = scatter.keys.count() - 1;
  int shift = 0;
  while (last_key >> shift >= count / parts) ++shift;
  const std::int64_t buckets = (last_key >> shift) + 1;
  std::vector<std::int64_t> cursors(parts * buckets);
  const auto for_each_cursor = [&](auto visit) {
    parallel_for(parts, bytes, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t part = begin; part < end; ++part) {
        std::int64_t* const own = &cursors[part * buckets];
        for_each_entry(scatter, part_start(count, parts, part), part_start(count, parts, part + 1),
                       [=](const Entry& entry) { visit(own[entry.key >> shift], entry); });
      }
    });
  };

  for_each_cursor([](std::int64_t& cursor, const Entry&) { ++cursor; });
  std::int64_t total = 0;
  for (std::int64_t bucket = 0; bucket < buckets; ++bucket) {
    for (std::int64_t part = 0; part < parts; ++part)
      total += std::exchange(cursors[part * buckets + bucket], total);
  }
  for_each_cursor([=](std::int64_t& cursor, const Entry& entry) { sorted[cursor++] = entry; });
  if (shift == 0) return;
  const std::int64_t* const ends = &cursors[(parts - 1) * buckets];
  parallel_for(buckets, bytes, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t bucket = begin; bucket < end; ++bucket) {
      const auto own = sorted.first(ends[bucket]).subspan(bucket == 0 ? 0 : ends[bucket - 1]);
      if (!std::ranges::is_sorted(own, {}, &Entry::key)) std::ranges::sort(own, {}, &Entry::key);
    }
  });
}

/// The sorted entries, as groups that have one key each.
class Groups {
 public:
  Groups(const Scatter& scatter, const Summation& summation, std::span<const Entry> entries)
      : scatter_(scatter),
        summation_(summation),
        entries_(entries),
        columns_(scatter.columns, {Scatter::source, Scatter::source, Scatter::out}),
        keys_(scatter.keys.offset_map<std::uint64_t, 2>()) {}

  /// The first entry from `entry` on that begins a group, or the end.
  std::int64_t boundary(std::int64_t entry) const {
    if (entry == 0) return 0;
    const auto rest = entries_.subspan(entry);
    const std::int64_t key = entries_[entry - 1].key;
    std::size_t reach = 1;  // most groups are short
    while (reach < rest.size() && rest[reach].key == key) reach *= 2;
    const auto near = rest.first(std::min(reach, rest.size()));
    return entry + (std::ranges::upper_bound(near, key, {}, &Entry::key) - near.begin());
  }

  /// Adds the rows of one group, entries [begin, end), to their row of the output.
  void add(std::int64_t begin, std::int64_t end, bool threaded) const {
    const int size = size_of(scatter_.dtype);
    const std::int64_t repeats = scatter_.repeats;
    const auto find_row = [&](std::int64_t row) {
      if (repeats == 1) {
        // The vector loops prefetch only a few rows ahead, which is too late for short rows.
        const Entry& later =
            entries_[std::min(row + 4 * TermLines::ahead, std::ssize(entries_) - 1)];
        prefetch(scatter_.source_data, later.source * size, 2 * cache_line_bytes);
        return Stretch{{entries_[row].source}, 1};
      }
      const std::int64_t repeat = row % repeats;
      return Stretch{{entries_[row / repeats].source + repeat * scatter_.repeat_stride},
                     repeats - repeat};
    };
    const Sequence rows{find_row,
                        {scatter_.repeat_stride},
                        begin * repeats,
                        (end - begin) * repeats,
                        std::ssize(entries_) * repeats};

    const auto out_row = [&](std::int64_t entry) {
      return summation_.out + keys_.locate(entries_[entry].key).offsets[Scatter::out] * size;
    };
    const Sequence columns = columns_.sequence();
    if (end < std::ssize(entries_))
      prefetch(out_row(end), 0, std::min(columns.count * size, prefetch_distance));
    Summation summation = summation_;
    summation.out = out_row(begin);
    for (std::int64_t done = 0; done < columns.count; done += tile_size)
      Sums{summation, columns.part(done, tile_size), rows, threaded}.run();
  }

 private:
  const Scatter& scatter_;
  const Summation& summation_;
  std::span<const Entry> entries_;
  NestLocator columns_;
  kit::OffsetMap<std::uint64_t, 2> keys_;
};

}  // namespace

void scatter_rows(const Scatter& scatter, const Summation& summation,
                  FunctionRef<void()> copy_input) {
  const std::int64_t count = scatter.entries.count();
  const HostScratch<Entry> entries(count);
  sort_by_key(scatter, entries.span());
  const Groups groups(scatter, summation, entries.span());
  const double bytes = static_cast<double>(count) * static_cast<double>(scatter.repeats) *
                       static_cast<double>(scatter.columns.count()) * size_of(scatter.dtype);
  copy_input();

  // Short groups cost more for each entry, so equal shares would not take equal time. Threads
  // instead take small parts as they become free. Groups larger than a part are left to the second
  // loop, where all threads share each one.
  const std::int64_t threads = useful_threads(bytes);
  const std::int64_t part = kit::ceil_div(count, threads == 1 ? 1 : parts_per_thread * threads);
  const auto is_large = [&](std::int64_t begin, std::int64_t end) {
    return threads > 1 && end - begin >= part &&
           (end - begin) * scatter.repeats >= min_rows_per_thread * threads;
  };
  std::atomic<std::int64_t> next = 0;
  parallel_for(threads, bytes, [&](std::int64_t, std::int64_t) {
    for (std::int64_t first; (first = next.fetch_add(part)) < count;) {
      for (std::int64_t begin = groups.boundary(first); begin < std::min(first + part, count);) {
        const std::int64_t end = groups.boundary(begin + 1);
        if (!is_large(begin, end)) groups.add(begin, end, false);
        begin = end;
      }
    }
  });
  for (std::int64_t first = 0, end = 0; first < count; first += part) {
    if (first < end) continue;
    const auto before = entries.span().first(first);
    const std::int64_t begin =
        std::ranges::lower_bound(before, entries[first].key, {}, &Entry::key) - before.begin();
    end = groups.boundary(first + 1);
    if (is_large(begin, end)) groups.add(begin, end, true);
  }
}

}  // namespace gridstride::detail::cpu
