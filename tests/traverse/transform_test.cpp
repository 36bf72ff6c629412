#include "traverse/transform_cases.hpp"

namespace gridstride::test {
namespace {

TEST(Transform, OwnFunctorOnTheCpu) { check_own_functor(Device::cpu()); }

TEST(Transform, ChecksItsType) {
  std::vector<double> x(3);
  EXPECT_THROW(transform<float>(
                   x, [](float value) { return value; }, x),
               TypeError);
}

TEST(Transform, AFunctorsExceptionReachesTheCaller) {
  std::vector<float> x(1 << 20);
  EXPECT_THROW(transform<float>(x, []() -> float { throw std::out_of_range("mine"); }),
               std::out_of_range);
}

using TransformWithoutNvcc = OnGpu;

TEST_F(TransformWithoutNvcc, RefusesTheGpu) {
  Tensor x({3}, DType::float32, device());
  EXPECT_EQ(message_of<DeviceError>([&] { transform<float>(x, [] { return 1.0F; }); }),
            "transform: out is on cuda:0, so the call must be compiled by nvcc");
}

}  // namespace
}  // namespace gridstride::test
