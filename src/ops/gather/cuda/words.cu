// The general gather kernel, and the choice between it and the one for misaligned rows.
#include "gridstride/kit/pack_plan.hpp"
#include "ops/gather/cuda/common.cuh"

namespace gridstride::detail {
namespace {

/// The words that a thread moves. More keep more loads in flight, and take more registers.
constexpr int word_items = 4;

/// Each thread moves a few words, and neighbouring threads move neighbouring words of `out`. A word
/// takes two dependent loads, so each step issues its loads for all of the thread's words before
/// the next step waits for any.
template <class Word, class Index>
__global__ void __launch_bounds__(gather_threads)
    gather_words(const __grid_constant__ GatherTensors<Word, Index> tensors,
                 const __grid_constant__ kit::OffsetMap<std::uint32_t, 3> map) {
  const std::uint32_t first = blockIdx.x * (word_items * gather_threads) + threadIdx.x;
  const std::uint32_t count = map.space().count();

  // 1. Find each word in the three tensors, and load its index. Items past the end repeat the last
  //    word, so that only the store needs a condition.
  std::int32_t to[word_items];
  std::int32_t from[word_items];
  Index indices[word_items];
#pragma unroll
  for (int item = 0; item < word_items; ++item) {
    const auto at = map.locate(kit::min(first + item * gather_threads, count - 1));
    to[item] = at.offsets[Gather::out];
    from[item] = at.offsets[Gather::input];
    indices[item] = __ldg(tensors.index + at.offsets[Gather::index]);
  }

  // 2. Load the words. A bad index gives zero.
  Word words[word_items] = {};
  Index worst = 0;
#pragma unroll
  for (int item = 0; item < word_items; ++item) {
    if (tensors.is_valid(indices[item])) {
      words[item] = __ldg(tensors.input + from[item] + indices[item] * tensors.step);
    } else {
      worst = indices[item];
    }
  }

  // 3. Store them, and report a bad index.
#pragma unroll
  for (int item = 0; item < word_items; ++item) {
    if (first + item * gather_threads < count) store_streaming(tensors.out + to[item], words[item]);
  }
  tensors.check(worst);
}

}  // namespace

void launch_gather_words(const Call& call, const Gather& gather) {
  const kit::LaunchPlan plan{
      kit::ceil_div<std::int64_t>(gather.nest.count(), std::int64_t{word_items} * gather_threads),
      gather_threads};
  dispatch_gather(gather, [&]<class Word, class Index>(Word, Index) {
    kit::launch(call.name(), gather_words<RegisterOf<Word>, Index>, plan, call.stream().handle,
                GatherTensors<RegisterOf<Word>, Index>(call, gather),
                gather.nest.offset_map<std::uint32_t, 3>());
  });
}

void gather_cuda(const Call& call, const Gather& gather) {
  for_each_part(gather.nest, std::int64_t{1} << 31, [&](const LoopNest& nest) {
    const Gather part{nest, gather.step, gather.limit, gather.axis};
    const bool is_misaligned = part.has_rows() && part.word_bytes() < kit::pack_bytes &&
                               nest.axes[0].size * part.word_bytes() >= kit::pack_bytes;
    if (is_misaligned && nest.is_flat(Gather::out)) return launch_gather_rows(call, part);
    launch_gather_words(call, part);
  });
}

}  // namespace gridstride::detail
