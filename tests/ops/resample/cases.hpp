// Cases, data and layouts for the tests of resizing and padding.
#pragma once

#include "ops/resample/reference.hpp"

namespace gridstride::test {

/// Every mode and flag that gives another filter.
const std::vector<Resizing>& all_resizings();

inline constexpr std::array pad_modes{PadMode::constant, PadMode::reflect, PadMode::replicate,
                                      PadMode::circular};

/// The forward pass in float32.
ResampleCase resizing_case(const Dims& input_shape, const Dims& sizes, const Resizing& resizing);
ResampleCase padding_case(const Dims& input_shape, const Padding& padding);

/// Of any rank. Each spatial axis grows, shrinks, stays or nearly stays, in its own way or like the
/// others. The larger tensor has at most `most` elements.
ResampleCase random_resizing(std::int64_t most, Random& random);
ResampleCase random_padding(std::int64_t most, Random& random);

/// Gives the case a random pass, and a type that the pass takes.
ResampleCase with_any_pass(ResampleCase resampling, Random& random);

/// Of either sign, from 1/4 to 4, with random significands.
Values plain_floats(std::int64_t count, DType dtype, Random& random);

/// Dense, with axis 1 innermost.
Layout channels_last(const Dims& shape, int shift = 0);

}  // namespace gridstride::test
