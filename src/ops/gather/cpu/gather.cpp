// A gather on the CPU. Threads share the items in order. An item is a word, or a short row.
#include <algorithm>
#include <cstring>

#include "ops/gather/problem.hpp"
#include "runtime/pages.hpp"
#include "runtime/threads.hpp"
#include "traverse/streaming.hpp"

namespace gridstride::detail {
namespace {

/// A row of up to this size is one item. Longer ones are cut into words, so that threads can share
/// a row, and the hardware's own prefetching serves them.
constexpr std::int64_t most_item_bytes = 4096;

/// How many rows ahead to prefetch. More hide more latency, and waste more at the end of a run.
constexpr std::int64_t rows_ahead = 8;

/// So much of each row is prefetched. The hardware follows a longer row by itself.
constexpr std::int64_t most_prefetch_bytes = 512;

/// Items that are one step apart along the nest's innermost axis. Steps count words, or indices.
template <class Word, class Index>
struct GatherRun {
  Word* out;
  const Word* input;
  const Index* index;
  std::int64_t out_step;
  std::int64_t input_step;
  std::int64_t index_step;
  std::int64_t step;
  std::int64_t count;

  const Word* source(std::int64_t i) const {
    return input + i * input_step + index[i * index_step] * step;
  }
};

template <class Word, class Index>
void copy_words(GatherRun<Word, Index> run) {
  if (run.index_step == 0 && run.out_step == 1 && run.input_step == 1) {
    std::memcpy(run.out, run.source(0), run.count * sizeof(Word));
    return;
  }
  for (std::int64_t i = 0; i < run.count; ++i)
    std::memcpy(run.out + i * run.out_step, run.source(i), sizeof(Word));
}

template <class Word, class Index>
void copy_rows(GatherRun<Word, Index> run, std::int64_t row_bytes) {
  const std::int64_t wanted = std::min(row_bytes, most_prefetch_bytes);
  for (std::int64_t i = 0; i < run.count; ++i) {
    if (i + rows_ahead < run.count) prefetch(run.source(i + rows_ahead), 0, wanted);
    std::memcpy(run.out + i * run.out_step, run.source(i), row_bytes);
  }
}

template <class Word, class Index>
void gather_items(const Gather& gather) {
  LoopNest nest = gather.nest;
  const std::int64_t row_bytes = nest.axes[0].size * gather.word_bytes();
  const bool by_rows = gather.has_rows() && row_bytes <= most_item_bytes;
  const double bytes = 2.0 * static_cast<double>(nest.count()) * sizeof(Word);
  if (by_rows) {
    nest.axes[0].size = 1;
    nest.simplify();
  }
  const auto map = nest.offset_map<std::uint64_t, 3>();
  const LoopNest::Axis inner = nest.axes[0];
  parallel_for(nest.count(), bytes, [&](std::int64_t begin, std::int64_t end) {
    while (begin < end) {
      const auto at = map.locate(begin);
      const GatherRun<Word, Index> run{
          reinterpret_cast<Word*>(nest.data[Gather::out]) + at.offsets[Gather::out],
          reinterpret_cast<const Word*>(nest.data[Gather::input]) + at.offsets[Gather::input],
          reinterpret_cast<const Index*>(nest.data[Gather::index]) + at.offsets[Gather::index],
          inner.strides[Gather::out],
          inner.strides[Gather::input],
          inner.strides[Gather::index],
          gather.step,
          std::min(end - begin, inner.size - static_cast<std::int64_t>(at.coordinates[0]))};
      by_rows ? copy_rows(run, row_bytes) : copy_words(run);
      begin += run.count;
    }
  });
}

}  // namespace

void gather_cpu(const Gather& gather) {
  if (gather.nest.is_flat(Gather::out)) {
    ask_for_huge_pages(gather.nest.data[Gather::out], gather.nest.count() * gather.word_bytes());
  }
  dispatch_gather(gather,
                  [&]<class Word, class Index>(Word, Index) { gather_items<Word, Index>(gather); });
}

}  // namespace gridstride::detail
