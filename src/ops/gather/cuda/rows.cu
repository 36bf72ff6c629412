// The gather kernel for rows that are not whole aligned 16-byte packs.
#include "gridstride/kit/pack.cuh"
#include "ops/gather/cuda/common.cuh"

namespace gridstride::detail {
namespace {

/// The packs that a thread stores. More keep more loads in flight, and take more registers.
constexpr int pack_items = 2;

/// The rows of a dense `out`, and its aligned packs. Counts are in words.
struct RowPacks {
  /// From the number of a row to its offsets in the three tensors.
  kit::OffsetMap<std::uint32_t, 3> rows;
  kit::Divisor<std::uint32_t> row_size;
  kit::PackPlan plan;
};

/// One row of `out`: its index, and the offset in `input` that index 0 would name.
template <class Index>
struct GatheredRow {
  Index index;
  std::int32_t offset;
};

/// Moving narrow words one by one costs a division and an index for each. So here a thread fills an
/// aligned 16-byte pack of `out`, with one division. A row is at least as long as a pack, so the
/// pack's words come from one row or from two:
///
///   rows of out   |  row 0      |  row 1      |  row 2      |
///   packs            |       |       |       |       |       |
///                 ^^^         <-a-><b>       a: the rest of one row; b: the start of the next
///                 head
template <class Word, class Index>
__global__ void __launch_bounds__(gather_threads)
    gather_rows(const __grid_constant__ GatherTensors<Word, Index> tensors,
                const __grid_constant__ RowPacks layout) {
  using Pack = kit::Pack<Word>;
  const auto load_row = [&](std::uint32_t row) {
    const auto at = layout.rows.locate(row);
    return GatheredRow<Index>{__ldg(tensors.index + at.offsets[Gather::index]),
                              at.offsets[Gather::input]};
  };
  const auto head = static_cast<std::uint32_t>(layout.plan.head);
  const auto pack_count = static_cast<std::uint32_t>(layout.plan.packs);
  Index worst = 0;
  // Null for a bad index.
  const auto address_of = [&](GatheredRow<Index> row, std::int32_t column) -> const Word* {
    if (tensors.is_valid(row.index))
      return tensors.input + row.offset + row.index * tensors.step + column;
    worst = row.index;
    return nullptr;
  };
  const std::uint32_t first = blockIdx.x * (pack_items * gather_threads) + threadIdx.x;

  // 1. Load the indices of each pack's two rows. Items past the end repeat the last pack.
  GatheredRow<Index> rows[pack_items][2];
  std::int32_t columns[pack_items];
  const auto row_size = static_cast<std::int32_t>(layout.row_size.value());
#pragma unroll
  for (int item = 0; item < pack_items; ++item) {
    const std::uint32_t pack = kit::min(first + item * gather_threads, pack_count - 1);
    const auto start = layout.row_size.divmod_small(head + pack * Pack::width);
    columns[item] = static_cast<std::int32_t>(start.remainder);
    rows[item][0] = load_row(start.quotient);
    rows[item][1] = load_row(start.quotient + (row_size - columns[item] < Pack::width ? 1 : 0));
  }

  // 2. Load each pack's words from those rows.
  Pack packs[pack_items];
#pragma unroll
  for (int item = 0; item < pack_items; ++item) {
    const std::int32_t rest = row_size - columns[item];
    const Word* const own = address_of(rows[item][0], columns[item]);
    const Word* const next = address_of(rows[item][1], -rest);
    packs[item] = Pack::of([&](int i) {
      const Word* const start = i < rest ? own : next;
      return start != nullptr ? __ldg(start + i) : Word{};
    });
  }

  // 3. Store the packs.
#pragma unroll
  for (int item = 0; item < pack_items; ++item) {
    const std::uint32_t pack = first + item * gather_threads;
    if (pack < pack_count)
      store_streaming(reinterpret_cast<uint4*>(tensors.out + head + pack * Pack::width),
                      kit::bit_cast<uint4>(packs[item]));
  }

  // 4. The first threads of the grid move the few words before and after the packs.
  if (first < static_cast<std::uint32_t>(layout.plan.edges())) {
    const auto word = static_cast<std::uint32_t>(layout.plan.edge_index(static_cast<int>(first)));
    const auto place = layout.row_size.divmod_small(word);
    const Word* const source =
        address_of(load_row(place.quotient), static_cast<std::int32_t>(place.remainder));
    tensors.out[word] = source != nullptr ? *source : Word{};
  }
  tensors.check(worst);
}

}  // namespace

void launch_gather_rows(const Call& call, const Gather& gather) {
  const kit::PackPlan packs =
      kit::plan_packs(gather.nest.count(), gather.word_bytes(), gather.nest.data[Gather::out]);
  if (packs.packs == 0) return launch_gather_words(call, gather);

  LoopNest rows = gather.nest;
  const auto row_size = static_cast<std::uint32_t>(std::exchange(rows.axes[0].size, 1));
  rows.simplify();
  const RowPacks layout{rows.offset_map<std::uint32_t, 3>(), kit::Divisor<std::uint32_t>(row_size),
                        packs};
  const kit::LaunchPlan plan{
      kit::ceil_div<std::int64_t>(packs.packs, std::int64_t{pack_items} * gather_threads),
      gather_threads};
  dispatch_gather(gather, [&]<class Word, class Index>(Word, Index) {
    if constexpr (sizeof(Word) < kit::pack_bytes) {
      kit::launch(call.name(), gather_rows<RegisterOf<Word>, Index>, plan, call.stream().handle,
                  GatherTensors<RegisterOf<Word>, Index>(call, gather), layout);
    }
  });
}

}  // namespace gridstride::detail
