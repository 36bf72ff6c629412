// A max pooling and its gradient, on the GPU if there is one.
#include <cstdio>
#include <gridstride/gridstride.hpp>
#include <numeric>
#include <vector>

int main() {
  using namespace gridstride;
  std::vector<float> values(16);
  std::iota(values.begin(), values.end(), 0.0F);
  const Tensor input = Tensor::from({values.data(), {1, 1, 4, 4}}, best_device());

  const Windows windows = StridedWindows{.kernel_size = {3, 3}, .stride = {2, 2}};
  const Dims shape = pooled_shape(input.shape(), windows);
  Tensor output(shape, input.dtype(), input.device());
  Tensor indices(shape, DType::int64, input.device());
  max_pool(input, windows, output, indices.view());
  Tensor grad_input(input.shape(), input.dtype(), input.device());
  max_pool_backward(output, indices, windows, grad_input);  // of half the sum of squares

  std::printf("%g %g\n", output.item<float>(), grad_input.to_vector<float>()[10]);
}
