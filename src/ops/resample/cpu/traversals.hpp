// The two traversals of a resampling on the CPU. Both take axes in the order of memory, outermost
// first, of which no two neighbours could be merged.
#pragma once

#include <cstdint>
#include <span>

#include "ops/resample/problem.hpp"

namespace gridstride::detail::cpu {

/// For a problem that `only_moves`.
void move_lines(const Resampling& problem);

/// Filters the axes of `order` in turn. No row of a long axis may have more than `chunk_taps` taps,
/// unless there are `first_chunks`.
///
/// Those are for a single long axis, and number the chunks of all its rows: row r has those from
/// `first_chunks[r]` to before `first_chunks[r + 1]`. The results are then the chunks' sums.
template <class Real>
void filter_tiles(const Resampling& problem, const Dims& order,
                  std::span<const std::int64_t> first_chunks = {});

}  // namespace gridstride::detail::cpu
