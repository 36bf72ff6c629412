// What pooling asks of each back end.
#pragma once

#include "gridstride/detail/call.hpp"
#include "pool/problem.hpp"

namespace gridstride::detail {

inline constexpr const char* bad_sample_message = "expected random_samples to lie in [0, 1]";
inline constexpr const char* bad_winner_message =
    "expected each of indices to lie in its output's window";
inline constexpr const char* bad_position_message =
    "expected each of indices to lie in the unpooled plane";

/// Throws `ValueError` for a bad sample, before it writes, and `IndexError` for a bad index.
void pool_cpu(const Call& call, const Pooling& pooling);

/// Records the same faults, for a later call to raise.
void pool_cuda(const Call& call, const Pooling& pooling);

}  // namespace gridstride::detail
