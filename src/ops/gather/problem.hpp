// A checked gather, and the back ends that run it.
//
// A gather only moves bits, so it knows no element type. It moves words of 2 to 16 bytes: where an
// index names a contiguous row, a word is as many elements as the row's size and alignment allow.
#pragma once

#include <cstdint>

#include "gridstride/detail/call.hpp"
#include "gridstride/detail/loop_nest.hpp"

namespace gridstride::detail {

struct Gather {
  /// The operands of the nest.
  enum Operand { out, input, index };

  /// From each word of `out` to its index, and to the word of `input` that index 0 would name. It
  /// is not empty.
  LoopNest nest;
  /// The words of `input` between those that two successive indices name.
  std::int64_t step = 0;
  /// Indices lie in [0, limit).
  std::int64_t limit = 0;
  /// For messages.
  int axis = 0;

  int word_bytes() const { return nest.element_sizes[out]; }

  /// Whether the innermost axis is a row: contiguous in both tensors, and under a single index.
  bool has_rows() const {
    const auto& strides = nest.axes[0].strides;
    return strides[out] == 1 && strides[input] == 1 && strides[index] == 0;
  }
};

template <int Bytes>
struct alignas(Bytes) GatherWord {
  std::byte bytes[Bytes];
};

/// Calls `visit(Word{}, Index{})` with the types of the gather's words and indices.
template <class Visit>
void dispatch_gather(const Gather& gather, Visit visit) {
  const auto with_word = [&](auto word) {
    if (gather.nest.element_sizes[Gather::index] == 4) return visit(word, std::int32_t{});
    visit(word, std::int64_t{});
  };
  switch (gather.word_bytes()) {
    case 2: return with_word(GatherWord<2>{});
    case 4: return with_word(GatherWord<4>{});
    case 8: return with_word(GatherWord<8>{});
    default: return with_word(GatherWord<16>{});
  }
}

/// The views have passed their checks. `index` has the shape of `out`, with at least one axis.
void run_gather(const Call& call, const ConstView& input, int axis, const ConstView& index,
                const View& out);

/// The indices have been checked.
void gather_cpu(const Gather& gather);

/// The GPU records a bad index, and writes zeros for it.
void gather_cuda(const Call& call, const Gather& gather);

}  // namespace gridstride::detail
