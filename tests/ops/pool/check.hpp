// Runs every pass of one pooling on a device, and compares it with the references.
#pragma once

#include "ops/pool/reference.hpp"

namespace gridstride::test {

/// With random data, in each arrangement, and with a random thread count and split of the planes.
/// Fractional windows get random samples, unless the case has some.
void check_pooling(PoolCase pooling, Device device, Random& random);

}  // namespace gridstride::test
