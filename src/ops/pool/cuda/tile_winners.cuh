// Two ways to turn a stored winner into a cell of a tile. The top of tiles.cu describes the
// algorithm.
//
// Either decoder keeps a table entry for each row and each column of outputs, and makes one for the
// current layer. An output's three entries say which winners are taps, and where those lie.
#pragma once

#include "ops/pool/cuda/tile_ring.cuh"

namespace gridstride::detail {

/// The hull of output `o`, counted from `origin`.
__device__ inline TileHull hull_of(const AxisRule& rule, int o, int origin) {
  const Run<int> hull = rule.hull(o);
  const int length = kit::max((hull.count - 1) * static_cast<int>(rule.dilation) + 1, 0);
  return {hull.first - origin, static_cast<std::uint32_t>(length)};
}

/// The part of a tile that the ring holds, by axis: its first position, its size, and the bytes
/// between its cells.
struct HeldBox {
  int origins[3];
  unsigned extents[3];
  int steps[3];
};

struct DecodedWinner {
  /// In bytes from the start of the ring's first layer, if it `is_inside`.
  unsigned cell;
  bool is_inside;
  /// Not 0 if the winner is invalid.
  unsigned fault;
};

/// Splits a winner into its digits, and tests each. `Stored` is either type of winner.
template <class Stored>
class DigitDecoder {
  static constexpr bool has_offsets = sizeof(Stored) == 1;

 public:
  using Code = Stored;
  using Loaded = std::conditional_t<has_offsets, std::uint32_t, Stored>;
  using Entry = TileHull;
  /// Whether an idle lane is known by the code that it holds.
  static constexpr bool marks_idle_lanes = false;

  __device__ DigitDecoder(const Pooling&, const TilePlan& plan, const HeldBox&, void*)
      : plan_(plan) {}

  __device__ Entry describe(int, TileHull hull, const HeldBox&) const { return hull; }

  __device__ DecodedWinner decode(Loaded code, const Entry (&hulls)[3], const HeldBox& box,
                                  bool is_active, bool is_dilated) const {
    const auto [rest, w] = split(static_cast<std::uint32_t>(code), plan_.digit_w);
    const auto [d, h] = split(rest, plan_.digit_h);
    const std::uint32_t digits[] = {d, h, w};
    bool is_tap = std::uint64_t{code} >> 32 == 0;
    bool has_taps = is_active;
    bool is_inside = is_active;
    unsigned cell = 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      // An offset counts from the start of the hull, and an index from that of the plane.
      const unsigned in_tile =
          digits[axis] + (has_offsets ? hulls[axis].start : -box.origins[axis]);
      const unsigned in_hull = has_offsets ? digits[axis] : in_tile - hulls[axis].start;
      is_tap &= in_hull < hulls[axis].length;
      if (is_dilated) {
        is_tap &= plan_.dilations[axis].divmod(in_hull).remainder == 0;
        has_taps &= hulls[axis].length > 0;
      }
      is_inside &= in_tile < box.extents[axis];
      cell += in_tile * box.steps[axis];
    }
    return {cell, is_inside && is_tap, has_taps && !is_tap};
  }

  __device__ static bool is_fault(unsigned faults) { return faults != 0; }

 private:
  __device__ static kit::DivMod<std::uint32_t> split(std::uint32_t code, const WinnerDigit& digit) {
    if constexpr (!has_offsets) return digit.radix.divmod(code);
    const std::uint32_t quotient = code * digit.byte_multiplier >> 16;
    return {quotient, code - quotient * digit.radix.value()};
  }

  const TilePlan& plan_;
};

/// For the offsets of small windows, in less than half the instructions. A mask has one bit for
/// each digit along each axis. A table gives each offset the bits of its three digits, and an
/// output's entries have the bits of the digits that they rule out. So one AND tests them all. The
/// low half of a mask rules out what is not in the tile, and the high half what is not a tap.
class MaskDecoder {
 public:
  using Code = std::uint8_t;
  using Loaded = int;
  using Entry = MaskedCell;
  static constexpr bool marks_idle_lanes = true;
  static constexpr Loaded idle = -1;

  /// Every lane must call it. It fills `table`, which has `plan.masked_offsets` + 2 entries.
  __device__ MaskDecoder(const Pooling& pooling, const TilePlan& plan, const HeldBox& box,
                         void* table)
      : plan_(plan),
        first_bits_{
            0, static_cast<int>(pooling.geometry.axes[0].span),
            static_cast<int>(pooling.geometry.axes[0].span + pooling.geometry.axes[1].span)},
        spans_{first_bits_[1], first_bits_[2] - first_bits_[1],
               static_cast<int>(pooling.geometry.axes[2].span)},
        offsets_(opaque_shared(static_cast<Entry*>(table) + 1)) {
#pragma unroll 1
    for (int code = lane_of_warp() + idle; code <= plan.masked_offsets; code += kit::warp_size) {
      const auto [rest, w] = plan.digit_w.radix.divmod(kit::max(code, 0));
      const auto [d, h] = plan.digit_h.radix.divmod(rest);
      const unsigned bits = code == plan.masked_offsets
                                ? never
                                : 1U << d | 1U << (first_bits_[1] + h) | 1U << (first_bits_[2] + w);
      offsets_[code] = {code == idle ? never : bits | bits << 16,
                        d * box.steps[0] + h * box.steps[1] + w * box.steps[2]};
    }
  }

  __device__ Entry describe(int axis, TileHull hull, const HeldBox& box) const {
    const auto below = [&](int digit) {
      return (1U << kit::min(kit::max(digit, 0), spans_[axis])) - 1;
    };
    const unsigned not_taps = below(spans_[axis]) & ~below(static_cast<int>(hull.length));
    const unsigned outside =
        below(-hull.start) |
        (below(spans_[axis]) & ~below(static_cast<int>(box.extents[axis]) - hull.start));
    return {static_cast<unsigned>(opaque(
                (not_taps | outside | not_taps << 16) << first_bits_[axis] | never | never << 16)),
            static_cast<unsigned>(hull.start * box.steps[axis])};
  }

  __device__ DecodedWinner decode(Loaded code, const Entry (&entries)[3], const HeldBox&, bool,
                                  bool) const {
    const Entry own = offsets_[kit::min(code, plan_.masked_offsets)];
    const unsigned ruled_out = (entries[0].mask | entries[1].mask | entries[2].mask) & own.mask;
    return {entries[0].cell + entries[1].cell + entries[2].cell + own.cell, ruled_out == 0,
            ruled_out};
  }

  __device__ static bool is_fault(unsigned faults) { return faults >> 16 != 0; }

 private:
  /// The bit that every output rules out.
  static constexpr unsigned never = 1U << most_masked_digits;

  const TilePlan& plan_;
  int first_bits_[3];
  int spans_[3];
  Entry* offsets_;
};

}  // namespace gridstride::detail
