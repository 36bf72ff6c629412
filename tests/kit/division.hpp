// What a division must give, for the host's and the device's tests.
#pragma once

#include <limits>
#include <vector>

#include "gridstride/kit/divisor.hpp"
#include "support/numbers.hpp"

namespace gridstride::test {

/// Whether all three forms agree with the built-in operators.
template <class T>
GRIDSTRIDE_HOST_DEVICE bool divides_right(const kit::Divisor<T>& divisor, T n) {
  using Signed = std::make_signed_t<T>;
  const T d = divisor.value();
  const bool negates = std::is_signed_v<T> && d == static_cast<T>(-1);  // where `/` can overflow
  const T quotient = negates ? static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(n)) : n / d;
  const T remainder = negates ? 0 : n % d;
  const bool steps_down = std::is_signed_v<T> && remainder != 0 &&
                          (static_cast<Signed>(n) < 0) != (static_cast<Signed>(d) < 0);
  const auto is = [](kit::DivMod<T> got, T q, T r) {
    return got.quotient == q && got.remainder == r;
  };
  return is(divisor.divmod(n), quotient, remainder) &&
         is(divisor.floor_divmod(n), quotient - (steps_down ? 1 : 0),
            remainder + (steps_down ? d : 0)) &&
         (static_cast<Signed>(n | d) < 0 || is(divisor.divmod_small(n), quotient, remainder));
}

/// Pairs of divisor and dividend: around every power of two and multiple of the divisor, and
/// random.
template <class T>
std::vector<std::pair<T, T>> hard_divisions() {
  using Unsigned = std::make_unsigned_t<T>;
  Random random(1);
  const auto draw = [&] {
    return static_cast<Unsigned>(random.engine()()) >> random.integer(0, 8 * sizeof(T) - 1);
  };
  std::vector<Unsigned> sizes{7, 41, 641, 1000, 6700417};
  for (Unsigned power = 1; power != 0; power *= 2)
    sizes.insert(sizes.end(), {power - 1, power, power + 1});
  for (int i = 0; i < 3000; ++i) sizes.push_back(draw());
  std::vector<std::pair<T, T>> pairs;
  constexpr Unsigned most = std::numeric_limits<T>::max();
  for (const Unsigned size : sizes) {
    if (size == 0) continue;
    for (const Unsigned near :
         {Unsigned{0}, size, most / size * size, most / 2 / size * size, most, draw(), draw()}) {
      for (const Unsigned n : {near - 1, near, near + 1}) {
        for (const Unsigned d : {size, 0 - size}) {
          pairs.insert(pairs.end(), {{static_cast<T>(d), static_cast<T>(n)},
                                     {static_cast<T>(d), static_cast<T>(0 - n)}});
        }
      }
    }
  }
  return pairs;
}

}  // namespace gridstride::test
