// What the gather's two kernels share.
#pragma once

#include "core/indexing.hpp"
#include "gridstride/kit/launch.cuh"
#include "ops/gather/problem.hpp"

namespace gridstride::detail {

/// Larger blocks need fewer of them to be scheduled; smaller ones spread a small call more widely.
inline constexpr int gather_threads = 256;

/// The register type that one load or store of a word moves.
template <class Word>
using RegisterOf = std::conditional_t<
    sizeof(Word) == 16, uint4,
    std::conditional_t<sizeof(Word) == 8, std::uint64_t,
                       std::conditional_t<sizeof(Word) == 4, std::uint32_t, std::uint16_t>>>;

/// Marks the line to be evicted first, which leaves more of the cache to rows that are read again.
template <class Word>
__device__ void store_streaming(Word* address, Word word) {
#ifdef __NVCC__
  __stcs(address, word);
#else  // clang, which the linter is built on, lacks that intrinsic
  *address = word;
#endif
}

/// The tensors of a gather, as a kernel's argument.
template <class Word, class Index>
struct GatherTensors {
  GatherTensors(const Call& call, const Gather& gather)
      : out(reinterpret_cast<Word*>(gather.nest.data[Gather::out])),
        input(reinterpret_cast<const Word*>(gather.nest.data[Gather::input])),
        index(reinterpret_cast<const Index*>(gather.nest.data[Gather::index])),
        step(gather.step),
        limit(gather.limit),
        axis(gather.axis),
        fault(fault_reporter(call, bad_index)) {}

  __device__ bool is_valid(Index value) const {
    return static_cast<std::uint64_t>(value) < static_cast<std::uint64_t>(limit);
  }

  /// Reports `value` if it is bad.
  __device__ void check(Index value) const {
    if (!is_valid(value)) fault.report({value, 0, limit, axis});
  }

  Word* out;
  const Word* input;
  const Index* index;
  std::int64_t step;
  std::int64_t limit;
  int axis;
  FaultReporter fault;
};

// Each takes a gather whose count and offsets are below 2^31.

void launch_gather_words(const Call& call, const Gather& gather);

/// For rows of 16 bytes or more in words of less, and a dense `out`.
void launch_gather_rows(const Call& call, const Gather& gather);

}  // namespace gridstride::detail
