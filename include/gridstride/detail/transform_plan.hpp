// The launch plan for a transform on the GPU. Plain C++, so it can be tested without one.
#pragma once

#include <array>
#include <cstdint>

#include "gridstride/detail/loop_nest.hpp"
#include "gridstride/kit/pack_plan.hpp"

namespace gridstride::detail {

/// Kernels index with 32 bits; a larger nest is cut into parts below this size.
inline constexpr std::int64_t transform_part_limit = std::int64_t{1} << 31;

enum class Traversal : std::uint8_t {
  flat,    ///< every operand is contiguous, at any alignment
  mapped,  ///< operands are found through their strides
  tiled,   ///< some input runs along axis 1, and is transposed in shared memory
};

/// How a thread accesses one pack of one operand.
enum class Access : std::uint8_t {
  whole,      ///< one aligned load or store
  splat,      ///< one element, repeated
  gather,     ///< element by element, from at most two rows
  transpose,  ///< along axis 1, through shared memory
};

struct TransformPlan {
  LoopNest nest;
  Traversal traversal = Traversal::flat;
  /// Its width is 1 where 16-byte packs do not fit the layout.
  kit::PackPlan packs;
  std::array<Access, max_operands> access{};
};

/// The nest must not be empty.
TransformPlan plan_transform(const LoopNest& nest);

}  // namespace gridstride::detail
