// A bilinear resizing, its gradient and a padding, on the GPU if there is one.
#include <cstdio>
#include <gridstride/gridstride.hpp>
#include <vector>

int main() {
  using namespace gridstride;
  const std::vector<float> values{0, 4, 8, 12};
  const Tensor input = Tensor::from({values.data(), {1, 1, 2, 2}}, best_device());

  const Resizing bilinear{.mode = Interpolation::linear};
  Tensor output({1, 1, 4, 4}, input.dtype(), input.device());  // its shape gives the new sizes
  interpolate(input, bilinear, output);
  Tensor grad_input(input.shape(), input.dtype(), input.device());
  interpolate_backward(output, bilinear, grad_input);  // of half the sum of squares

  const Padding mirror{.amounts = {1, 1, 1, 1}, .mode = PadMode::reflect};
  Tensor padded(padded_shape(input.shape(), mirror), input.dtype(), input.device());
  pad(input, mirror, padded);

  std::printf("%g %g %g\n", output.to_vector<float>()[1], grad_input.to_vector<float>()[0],
              padded.to_vector<float>()[0]);
}
