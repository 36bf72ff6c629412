// Runs one pass of a resizing or a padding on a device, and compares it with the reference.
#pragma once

#include "ops/resample/cases.hpp"

namespace gridstride::test {

/// Channels-first, channels-last and in one awkward pair of layouts, with a random thread count. A
/// GPU also runs it as planned for a small one.
void check_resampling(const ResampleCase& resampling, const Values& source, Device device,
                      Random& random);

/// The same with random data, which may hold NaNs, infinities, zeros or subnormals, and may repeat
/// along axes of stride 0.
void check_resampling(const ResampleCase& resampling, Device device, Random& random);

}  // namespace gridstride::test
