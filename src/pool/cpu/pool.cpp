#include "gridstride/kit/error.hpp"
#include "pool/backends.hpp"

namespace gridstride::detail {

void pool_cpu(const Call& call, const Pooling&) { fail<Error>(call.name(), "no CPU back end"); }

}  // namespace gridstride::detail
