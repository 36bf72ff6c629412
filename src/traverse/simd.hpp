// Vector loads and stores that convert the 16-bit floats. Highway compiles this once for each
// instruction set, so it has Highway's kind of include guard.
#if defined(GRIDSTRIDE_SIMD_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef GRIDSTRIDE_SIMD_HPP
#undef GRIDSTRIDE_SIMD_HPP
#else
#define GRIDSTRIDE_SIMD_HPP
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "gridstride/kit/float16.hpp"

HWY_BEFORE_NAMESPACE();
namespace gridstride::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Highway's emulation of float16 mishandles infinities and ties, so only the instruction is used.
inline constexpr bool has_float16_instructions = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

/// Loads a vector of `kit::Wide<T>`.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> load_wide(Tag tag, const T* source) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Tag>(), &source->bits);
    return hn::BitCast(tag, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>(), bits)));
  } else if constexpr (std::is_same_v<T, Float16> && has_float16_instructions) {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Tag>(), &source->bits);
    return hn::PromoteTo(tag, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits));
  } else if constexpr (std::is_same_v<T, Float16>) {
    float wide[hn::MaxLanes(Tag())];
    for (std::size_t i = 0; i < hn::Lanes(tag); ++i) wide[i] = kit::widen(source[i]);
    return hn::LoadU(tag, wide);
  } else {
    return hn::LoadU(tag, source);
  }
}

template <class T>
HWY_INLINE void widen_all(const T* source, kit::Wide<T>* destination, std::int64_t count) {
  std::int64_t i = 0;
  if constexpr (std::is_same_v<T, Float16> && has_float16_instructions) {
    const hn::ScalableTag<kit::Wide<T>> tag;
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(tag));
    for (; i + lanes <= count; i += lanes)
      hn::StoreU(load_wide(tag, source + i), tag, destination + i);
  }
  for (; i < count; ++i) destination[i] = kit::widen(source[i]);
}

template <class T>
HWY_INLINE void narrow_all(const kit::Wide<T>* source, T* destination, std::int64_t count) {
  std::int64_t i = 0;
  if constexpr (std::is_same_v<T, Float16> && has_float16_instructions) {
    using Tag = hn::ScalableTag<kit::Wide<T>>;
    const hn::Rebind<std::uint16_t, Tag> bits;
    const auto lanes = static_cast<std::int64_t>(hn::Lanes(Tag()));
    for (; i + lanes <= count; i += lanes) {
      const auto half =
          hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag>(), hn::LoadU(Tag(), source + i));
      hn::StoreU(hn::BitCast(bits, half), bits, &destination[i].bits);
    }
  }
  for (; i < count; ++i) destination[i] = kit::narrow<T>(source[i]);
}

}  // namespace gridstride::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
