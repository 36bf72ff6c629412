#include "gridstride/detail/transform_cuda.cuh"
#include "gridstride/kit/detail/bits.hpp"
#include "ops/sample/cuda/transpose.hpp"
#include "traverse/float_types.hpp"

namespace gridstride::detail::sample {
namespace {

struct Unchanged {
  template <class Bits>
  __device__ Bits operator()(Bits bits) const {
    return bits;
  }
};

}  // namespace

void transpose(const Call& call, const ConstView& source, const ConstView& copy) {
  const LoopNest nest = make_loop_nest(std::array{&copy, &source});
  dispatch_float(source.dtype(),
                 [&]<class T>(T) { transform_cuda<BitsOf<T>, 1>(call, nest, Unchanged{}); });
}

}  // namespace gridstride::detail::sample
