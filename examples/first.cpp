#include <cstdio>
#include <gridstride/gridstride.hpp>

namespace gs = gridstride;

int main() {
  const gs::Device device = gs::best_device();
  gs::Tensor x = gs::Tensor::from(std::vector{1e8F, 1.0F, -1e8F}, device);
  gs::Tensor total({}, gs::DType::float32, device);
  gs::multiply(x, 2, x);
  gs::sum(x, total);
  std::printf("%g\n", total.item<float>());  // 2, where a plain loop gives 0
}
