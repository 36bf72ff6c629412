#include "traverse/transform_cases.hpp"

namespace gridstride::test {
namespace {

using TransformWithNvcc = OnGpu;

TEST_F(TransformWithNvcc, OwnFunctorOnTheGpu) { check_own_functor(device()); }

}  // namespace
}  // namespace gridstride::test
