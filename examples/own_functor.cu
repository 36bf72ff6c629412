#include <cstdio>
#include <gridstride/gridstride.hpp>
#include <gridstride/transform.hpp>

namespace gs = gridstride;

struct BiasRelu {
  GRIDSTRIDE_HOST_DEVICE float operator()(float x, float bias) const {
    return x + bias > 0 ? x + bias : 0;
  }
};

int main() {
  const gs::Device device = gs::best_device();
  const float values[] = {-3, 1, 2, -4};
  gs::Tensor x = gs::Tensor::from(gs::ConstView(values, {2, 2}), device);
  const gs::Tensor bias = gs::Tensor::from(std::vector{1.0F, 2.0F}, device);
  gs::transform<float>(x, BiasRelu{}, x, bias);
  for (const float value : x.to_vector<float>()) std::printf("%g ", value);  // 0 3 3 0
}
