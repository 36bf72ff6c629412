// A user's own functor, as both a C++ compiler and nvcc see it.
#pragma once

#include "gridstride/transform.hpp"
#include "support/array.hpp"
#include "support/backend.hpp"

namespace gridstride::test {

struct Choose {
  float threshold;
  GRIDSTRIDE_HOST_DEVICE float operator()(float key, float above, float below) const {
    return key > threshold ? above : below;
  }
};

static void check_own_functor(Device device) {
  Random random(1);
  constexpr DType dtype = DType::bfloat16;
  for (int round = 0; round < scaled(60, 4); ++round) {
    const Dims shape{random.pick(std::array{1, 24, 70}), random.pick(std::array{5, 64, 99})};
    const auto draw = [&] { return random.ordinary(count_of(shape), dtype); };
    const Values keys = draw();
    const Values above = draw();
    Values wanted = draw();
    const Array first(random_layout(shape, random), dtype, device, keys);
    const Array second(random_layout(shape, random), dtype, device, above);
    Array out(random_layout(shape, random), dtype, device, wanted);
    transform<BFloat16>(out, Choose{0.25F}, first, second, out);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (decode(keys[i], dtype) > 0.25) wanted[i] = above[i];
    }
    ASSERT_TRUE(same_values(out.read(), wanted, dtype));
  }
}

}  // namespace gridstride::test
