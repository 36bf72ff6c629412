#include "gridstride/kit/error.hpp"
#include "pool/backends.hpp"

namespace gridstride::detail {

void pool_cuda(const Call& call, const Pooling&) { fail<Error>(call.name(), "no CUDA back end"); }

}  // namespace gridstride::detail
