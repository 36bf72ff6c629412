// The passes over a tile's terms. Each is more precise than the one before, and takes only the sums
// which that left open.
#pragma once

#include <span>

#include "exact/cpu/tile.hpp"
#include "exact/fixed_sum.hpp"

namespace gridstride::detail::cpu {

/// The sums of up to `tile_size` outputs, each of which has the same terms from its own offset.
struct Sums {
  const Summation& summation;
  Sequence outputs;
  Sequence terms;
  /// Whether threads share the terms. If not, the caller has set the default float environment.
  bool threaded;

  /// Writes the results.
  void run() const;

  /// The first pass alone, into a tile of zeros.
  void estimate(Tile& tile) const;

  /// The last pass alone, into one zero for each output. Initial values are left out.
  void add_exactly(std::span<ExactSum> totals) const;
};

/// Whether vectors should run along the terms of each sum, rather than across the sums.
bool runs_along(const Summation& summation, const Sequence& outputs, const Sequence& terms);

}  // namespace gridstride::detail::cpu
