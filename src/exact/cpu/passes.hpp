// The CPU's passes over the terms of a tile of sums. Each pass is slower and more precise than the
// one before, and takes only the sums that are still undecided:
//
// 1. Add in float64 with a cheap error bound (`Method::plain` or `Method::compensated`).
// 2. Add in two float64 values, and track their actual errors (`Method::tracked`).
// 3. Add exactly, in a `WidestSum`.
#pragma once

#include <span>

#include "exact/accumulators.hpp"
#include "exact/cpu/tile.hpp"

namespace gridstride::detail::cpu {

/// Up to `tile_size` sums. Term j of sum i lies at the offset of `outputs` i plus that of `terms`
/// j.
struct Sums {
  const Summation& summation;
  Sequence outputs;
  Sequence terms;
  /// Whether to split the terms among threads. If not, the caller must have set the default float
  /// environment.
  bool threaded;

  /// Runs as many passes as are needed, and writes the results.
  void run() const;

  /// Runs only the first pass, into a tile that must be zero.
  void estimate(Tile& tile) const;

  /// Runs only the exact pass, and adds each output's scaled terms to its total. Initial values are
  /// left out.
  void add_exactly(std::span<WidestSum> totals) const;
};

/// The exact pass over one line of up to `distilled_length` contiguous terms, in the default float
/// environment. `b` is null in a sum without products. It leaves the carries to the caller.
void add_line_exactly(const Summation& summation, const void* a, const void* b, int count,
                      WidestSum& total);

/// Whether vectors should run along the terms of each sum, rather than across the sums.
bool runs_along(const Summation& summation, const Sequence& outputs, const Sequence& terms);

}  // namespace gridstride::detail::cpu
