#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/scatter/cpu/exact_cells.cpp"
#include "ops/scatter/cpu/exact_cells.hpp"

#include <algorithm>
#include <limits>

#include <hwy/foreach_target.h>
#include "exact/cpu/adding.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {
namespace {

using Words = hn::RebindToUnsigned<Doubles>;
using Floats = hn::Rebind<float, Doubles>;
using Halves = hn::Rebind<std::uint16_t, Doubles>;

/// Whether one instruction stores chosen lanes of 16 bits.
constexpr bool has_masked_halves = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

/// Rounds `high + low` to odd: it cuts off the bits that do not fit, and sets the last one if any
/// of those was set. Rounding that to at least two bits fewer is the same as rounding only once.
/// `low` is at most half a last place of `high`.
HWY_INLINE Vector round_to_odd(Vector high, Vector low) {
  const auto is_exact = hn::RebindMask(Words(), hn::Eq(low, hn::Zero(Doubles())));
  const auto bits = hn::BitCast(Words(), high);
  const auto signs_differ = hn::ShiftRight<63>(hn::Xor(bits, hn::BitCast(Words(), low)));
  const auto odd = hn::Or(hn::Sub(bits, signs_differ), hn::Set(Words(), 1));
  return hn::BitCast(Doubles(), hn::IfThenElse(is_exact, bits, odd));
}

/// The same, from the precision of float64 to that of float32.
HWY_INLINE Vector round_to_odd_float(Vector value) {
  constexpr int lost = std::numeric_limits<double>::digits - std::numeric_limits<float>::digits;
  const auto low_bits = hn::Set(Words(), (std::uint64_t{1} << lost) - 1);
  const auto bits = hn::BitCast(Words(), value);
  const auto carried = hn::Add(hn::And(bits, low_bits), low_bits);
  return hn::BitCast(Doubles(), hn::AndNot(low_bits, hn::Or(bits, carried)));
}

/// The bits of finite floats that are rounded to 16 bits.
template <class T>
HWY_INLINE hn::Vec<Halves> narrow_lanes(hn::Vec<Floats> values) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const hn::RebindToUnsigned<Floats> tag;
    const auto bits = hn::BitCast(tag, values);
    const auto last_kept = hn::And(hn::ShiftRight<16>(bits), hn::Set(tag, 1));
    const auto kept = hn::ShiftRight<16>(hn::Add(bits, hn::Add(last_kept, hn::Set(tag, 0x7fff))));
    return hn::DemoteTo(Halves(), hn::BitCast(hn::RebindToSigned<Floats>(), kept));
  } else if constexpr (has_float16_instructions) {
    return hn::BitCast(Halves(), hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), values));
  } else {
    float wide[max_double_lanes];
    T narrow[max_double_lanes];
    hn::StoreU(values, Floats(), wide);
    narrow_all(wide, narrow, lanes());
    return hn::LoadU(Halves(), &narrow->bits);
  }
}

/// Rounds the totals and stores the chosen lanes. The others may belong to another thread.
template <class T>
HWY_INLINE void store_rounded(Vector totals, hn::Mask<Doubles> chosen, T* out) {
  if constexpr (std::is_same_v<T, double>) {
    hn::BlendedStore(totals, chosen, Doubles(), out);
  } else if constexpr (std::is_same_v<T, float>) {
    // NaNs carry the mask to the narrower lanes.
    const Vector nan = hn::Set(Doubles(), std::numeric_limits<double>::quiet_NaN());
    const auto results = hn::DemoteTo(Floats(), hn::IfThenElse(chosen, totals, nan));
    hn::BlendedStore(results, hn::Eq(results, results), Floats(), out);
  } else {
    // A sum of 16-bit floats has no bits below the least float32, so this conversion is exact.
    const Vector odd = round_to_odd_float(totals);
    const auto results = narrow_lanes<T>(hn::DemoteTo(Floats(), odd));
    std::uint8_t mask[8] = {};
    hn::StoreMaskBits(Doubles(), chosen, mask);
    if constexpr (has_masked_halves) {
      hn::BlendedStore(results, hn::LoadMaskBits(Halves(), mask), Halves(), &out->bits);
    } else {
      T lane_values[max_double_lanes];
      hn::StoreU(results, Halves(), &lane_values->bits);
      // Highway would branch for each lane, and often miss.
      for (int lane = 0; lane < lanes(); ++lane)
        ((mask[0] >> lane & 1) != 0 ? out : lane_values)[lane] = lane_values[lane];
    }
  }
}

HWY_INLINE hn::Mask<Doubles> are_touched(Vector heads) {
  const auto untouched = hn::BitCast(Words(), hn::Set(Doubles(), untouched_head));
  return hn::RebindMask(Doubles(), hn::Ne(hn::BitCast(Words(), heads), untouched));
}

/// The sums of a vector of cells.
struct Parts {
  Vector head;
  Vector tail;

  static HWY_INLINE Parts load(const Cells& cells, CellForm form) {
    Parts parts{hn::Zero(Doubles()), hn::Zero(Doubles())};
    if (form == CellForm::pairs) {
      hn::LoadInterleaved2(Doubles(), cells.pairs, parts.head, parts.tail);
    } else {
      parts.head = hn::LoadU(Doubles(), cells.head);
      if (form == CellForm::tracked) parts.tail = hn::LoadU(Doubles(), cells.tail);
    }
    return parts;
  }

  /// Makes the chosen cells untouched, and gives the others these parts.
  HWY_INLINE void store_except(hn::Mask<Doubles> chosen, const Cells& cells, CellForm form) const {
    const Vector untouched = hn::Set(Doubles(), untouched_head);
    const Vector kept = hn::IfThenElse(chosen, untouched, head);
    if (form != CellForm::pairs) return hn::StoreU(kept, Doubles(), cells.head);
    hn::StoreInterleaved2(kept, hn::IfThenElse(chosen, untouched, tail), Doubles(), cells.pairs);
  }
};

/// A short loop for the usual gradient, whose cells have their `plain_form`. It writes whole
/// vectors for as long as the old values are zero and no total overflows, and returns how far it
/// got.
template <class T>
HWY_INLINE int write_over_zeros(const Cells cells, T* out, int count) {
  constexpr bool is_paired = plain_form<T> == CellForm::pairs;
  const Doubles tag;
  const Vector untouched = hn::Set(tag, untouched_head);
  const Vector largest = hn::Set(tag, std::numeric_limits<kit::Wide<T>>::max());
  std::int64_t at = 0;
  for (; at + lanes() <= count; at += lanes()) {
    prefetch(out + at, prefetch_distance, 1);
    const Cells own = cells + at;
    const auto [head, tail] = Parts::load(own, plain_form<T>);
    const Vector total = is_paired ? hn::Add(head, tail) : head;
    const Vector old = FloatLoops<T, false, Method::tracked>::load(out + at, 0);
    if (!hn::AllTrue(tag, hn::And(hn::Eq(old, hn::Zero(tag)), hn::Lt(hn::Abs(total), largest))))
      break;
    store_rounded(total, are_touched(head), out + at);
    hn::StoreU(untouched, tag, is_paired ? own.pairs : own.head);
    if (is_paired) hn::StoreU(untouched, tag, own.pairs + lanes());
  }
  return static_cast<int>(at);
}

template <class T>
bool write_cells(Cells cells, CellForm form, void* out, int count) {
  const Doubles tag;
  const Vector zero = hn::Zero(tag);
  const Vector largest = hn::Set(tag, std::numeric_limits<kit::Wide<T>>::max());
  const bool has_tails = form != CellForm::heads;
  auto any_left = hn::FirstN(tag, 0);
  int done = form == plain_form<T> ? write_over_zeros(cells, static_cast<T*>(out), count) : 0;
  // The last vector overlaps the one before it, whose written cells are untouched by then.
  for (; done < count; done += lanes()) {
    const int at = std::min(done, count - lanes());
    prefetch(out, at * std::int64_t{sizeof(T)} + prefetch_distance, 1);
    const Parts parts = Parts::load(cells + at, form);
    const auto is_touched = are_touched(parts.head);

    // 1. Add the tail and the old value. The sum is then total + rest, unless something is lost on
    // the way.
    const Vector old = FloatLoops<T, false, Method::tracked>::load(out, at);
    Vector total = parts.head;
    auto chosen = is_touched;
    if (form == CellForm::tracked)
      chosen = hn::And(chosen, hn::Eq(hn::LoadU(tag, cells.error + at), zero));
    const bool has_old = !hn::AllTrue(tag, hn::Eq(old, zero));
    if (has_tails || has_old) {
      Vector rest = has_tails ? parts.tail : old;
      if (has_tails && has_old) {
        const Vector lost = two_sum(rest, two_sum(total, old));
        chosen = hn::And(chosen, hn::Eq(lost, zero));
      }
      rest = two_sum(total, rest);
      chosen = hn::And(chosen, hn::Eq(rest, rest));
      if constexpr (!std::is_same_v<T, double>) total = round_to_odd(total, rest);
    }
    chosen = hn::And(chosen, hn::Lt(hn::Abs(total), largest));

    // 2. Write the totals, and take their cells out of the table.
    store_rounded(total, chosen, static_cast<T*>(out) + at);
    parts.store_except(chosen, cells + at, form);
    any_left = hn::Or(any_left, hn::AndNot(chosen, is_touched));
  }
  return hn::AllFalse(tag, any_left);
}

}  // namespace

WriteExactCells choose_write_exact_cells(DType dtype) {
  return dispatch(dtype, []<class T>(T) -> WriteExactCells {
    if constexpr (kit::is_float<T>) {
      return write_cells<T>;
    } else {
      return nullptr;
    }
  });
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gridstride::detail {

HWY_EXPORT(choose_write_exact_cells);

cpu::WriteExactCells cpu::find_write_exact_cells(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(choose_write_exact_cells)(dtype);
}

}  // namespace gridstride::detail
#endif
