// Several elements moved by one load or store of up to 16 bytes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gridstride/kit/float16.hpp"
#include "gridstride/kit/pack_plan.hpp"

namespace gridstride::kit {

/// `Width` elements of T. They are held as whole registers, so nothing waits for a load until an
/// element is used. Index a pack with constants only (unrolled loops), or it moves to local memory.
template <class T, int Width = pack_bytes / sizeof(T)>
struct Pack {
  static constexpr int width = Width;
  static constexpr int bytes = Width * sizeof(T);
  static_assert(sizeof(T) <= 8, "a Pack's elements have 1, 2, 4 or 8 bytes");
  static_assert(bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8 || bytes == 16,
                "a Pack has 1, 2, 4, 8 or 16 bytes");

  std::uint32_t words[(bytes + 3) / 4];

  /// `source` must be aligned to the pack's size.
  __device__ static Pack load(const T* source) {
    const Native value = *reinterpret_cast<const Native*>(source);
    if constexpr (bytes < 4) {
      return {{value}};
    } else {
      return kit::bit_cast<Pack>(value);
    }
  }

  /// `destination` must be aligned to the pack's size.
  __device__ void store(T* destination) const {
    if constexpr (bytes < 4) {
      *reinterpret_cast<Native*>(destination) = static_cast<Native>(words[0]);
    } else {
      *reinterpret_cast<Native*>(destination) = kit::bit_cast<Native>(*this);
    }
  }

  /// The pack of `element(0)`, `element(1)`, ..., each a T.
  template <class Element>
  __device__ static Pack of(Element element) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      const T value = element(i);
      if constexpr (sizeof(T) == 2) {
        const std::uint32_t half = kit::bit_cast<std::uint16_t>(value);
        pack.words[i / 2] = i % 2 == 0 ? half : __byte_perm(pack.words[i / 2], half, 0x5410);
      } else if constexpr (sizeof(T) == 1) {
        const std::uint32_t byte = kit::bit_cast<std::uint8_t>(value);
        pack.words[i / 4] = i % 4 == 0 ? byte : pack.words[i / 4] | byte << 8 * (i % 4);
      } else {
        memcpy(&pack.words[i * sizeof(T) / 4], &value, sizeof(T));
      }
    }
    return pack;
  }

  /// Like `of`, for elements that are `Wide<T>`: it rounds them, two at a time where it can.
  template <class Element>
  __device__ static Pack narrowed(Element element) {
#if __CUDA_ARCH__ >= 800
    if constexpr (is_float16<T> && Width > 1) {
      Pack pack;
#pragma unroll
      for (int i = 0; i < Width / 2; ++i) {
        const float low = element(2 * i);
        const float high = element(2 * i + 1);
        if constexpr (!is_bfloat16<T>) {
          asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pack.words[i]) : "f"(high), "f"(low));
        } else {
          asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pack.words[i]) : "f"(high), "f"(low));
        }
      }
      return pack;
    } else
#endif
    {
      return of([&](int i) { return kit::narrow<T>(element(i)); });
    }
  }

  __device__ T operator[](int i) const {
    if constexpr (sizeof(T) == 2) {
      return kit::bit_cast<T>(static_cast<std::uint16_t>(words[i / 2] >> 16 * (i % 2)));
    } else if constexpr (sizeof(T) == 1) {
      return kit::bit_cast<T>(static_cast<std::uint8_t>(words[i / 4] >> 8 * (i % 4)));
    } else {
      T value;
      memcpy(&value, &words[i * sizeof(T) / 4], sizeof(T));
      return value;
    }
  }

  /// `widen((*this)[i])`, in one instruction.
  __device__ Wide<T> wide(int i) const {
    if constexpr (is_bfloat16<T>) {
      return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000U);
    } else {
      return kit::widen((*this)[i]);
    }
  }

 private:
  using Native = std::conditional_t<
      bytes == 16, uint4,
      std::conditional_t<
          bytes == 8, uint2,
          std::conditional_t<bytes == 4, std::uint32_t,
                             std::conditional_t<bytes == 2, std::uint16_t, std::uint8_t>>>>;
};

/// Reads consecutive packs from any element-aligned address. Where that is not 16-byte aligned it
/// reads the two aligned packs around each one, so up to 15 bytes beyond either end: `plan_packs`
/// leaves that room. Reading takes two steps, so that many loads can be issued before any wait.
template <class T>
class PackReader {
 public:
  struct Fetched {
    Pack<T> low;
    Pack<T> high;
  };

  __device__ explicit PackReader(const T* first)
      : shift_(reinterpret_cast<std::uintptr_t>(first) % pack_bytes),
        aligned_(first - shift_ / sizeof(T)) {}

  __device__ Fetched fetch(std::int64_t pack) const {
    const T* source = aligned_ + pack * Pack<T>::width;
    Fetched fetched;
    fetched.low = Pack<T>::load(source);
    if (shift_ != 0) fetched.high = Pack<T>::load(source + Pack<T>::width);
    return fetched;
  }

  __device__ Pack<T> finish(const Fetched& fetched) const {
    if (shift_ == 0) return fetched.low;
    // A barrel shifter, since indexing by shift_ would move the words to local memory.
    std::uint32_t words[8];
    memcpy(words, &fetched, sizeof(words));
#pragma unroll
    for (int step = 2; step > 0; step /= 2) {
#pragma unroll
      for (int i = 0; i + step < 8; ++i) words[i] = shift_ & 4 * step ? words[i + step] : words[i];
    }
    Pack<T> pack;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      pack.words[i] =
          sizeof(T) > 2 ? words[i] : __funnelshift_r(words[i], words[i + 1], 8 * shift_);
    }
    return pack;
  }

 private:
  unsigned shift_;  // in bytes
  const T* aligned_;
};

}  // namespace gridstride::kit
