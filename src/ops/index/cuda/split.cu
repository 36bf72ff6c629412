#include "gridstride/kit/launch.cuh"
#include "ops/index/problem.hpp"

namespace gridstride::detail {
namespace {

/// More threads start fewer blocks; fewer spread a small input over more multiprocessors.
constexpr int split_threads = 256;
/// The inputs for each thread. More hide more latency, but most of the traffic is stores, so a few
/// are enough.
constexpr int split_items = 4;

struct OutputPointers {
  void* data[max_rank];
};

/// Applies a splitter to every input. A block takes a contiguous range of the nest. `Flat` says
/// that all operands are contiguous, so that an index is its own offset.
template <bool Flat, class Splitter>
__global__ void __launch_bounds__(split_threads)
    split_kernel(Splitter splitter, const typename Splitter::Input* input, OutputPointers outputs,
                 kit::OffsetMap<std::uint32_t, 2> map, FaultReporter fault) {
  using Output = typename Splitter::Output;
  const std::uint32_t first = blockIdx.x * (split_items * split_threads) + threadIdx.x;
  const std::uint32_t count = map.space().count();

  // 1. Load this thread's inputs, and find the offsets of their outputs.
  typename Splitter::Input values[split_items];
  std::int32_t out_offsets[split_items];
#pragma unroll
  for (int item = 0; item < split_items; ++item) {
    const std::uint32_t index = first + item * split_threads;
    out_offsets[item] = Flat ? index : map.locate(index).offsets[0];
    if (index < count)
      values[item] = input[Flat ? out_offsets[item] : map.locate(index).offsets[1]];
  }

  // 2. Split each input, and store its outputs.
#pragma unroll
  for (int item = 0; item < split_items; ++item) {
    if (first + item * split_threads >= count) return;
    const auto store = [&](int k, Output value) {
      if (outputs.data[k] != nullptr)
        static_cast<Output*>(outputs.data[k])[out_offsets[item]] = value;
    };
    splitter(values[item], store, [&](const BadData& data) { fault.report(data); });
  }
}

template <class Splitter>
void launch_split(const Call& call, const Split& split, const Splitter& splitter) {
  const LoopNest& nest = split.nest;
  const bool checks = std::is_same_v<Splitter, Unravelling<typename Splitter::Input>>;
  kit::launch(
      call.name(),
      nest.is_flat(0) && nest.is_flat(1) ? split_kernel<true, Splitter>
                                         : split_kernel<false, Splitter>,
      {kit::ceil_div<std::int64_t>(nest.count(), split_items * split_threads), split_threads},
      call.stream().handle, splitter, static_cast<const typename Splitter::Input*>(split.input),
      kit::bit_cast<OutputPointers>(split.outputs), nest.offset_map<std::uint32_t, 2>(),
      checks ? fault_reporter(call, bad_flat_index) : FaultReporter{});
}

}  // namespace

void split_cuda(const Call& call, const Split& split, const AnySplitter& splitter) {
  std::visit([&](const auto& chosen) { launch_split(call, split, chosen); }, splitter);
}

}  // namespace gridstride::detail
