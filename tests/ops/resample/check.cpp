#include "ops/resample/check.hpp"

#include <cmath>

#include "ops/resample/cuda/plan.hpp"
#include "support/allocator.hpp"
#include "support/code_paths.hpp"

namespace gridstride::test {
namespace {

Values random_values(const ResampleCase& resampling, std::int64_t count, Random& random) {
  const DType dtype = resampling.dtype;
  if (resampling.picks() && !resampling.is_backward) return random.bits(count, dtype);
  Values values = plain_floats(count, dtype, random);
  const std::int64_t kind = random.integer(0, 13);
  if (kind < 3) {  // so few that most results stay finite; the ends are where kernels overrun
    for (int i = 0; i < 4; ++i) {
      const std::int64_t at = random.pick(std::array<std::int64_t, 4>{
          0, count - 1, random.integer(0, count - 1), random.integer(0, count - 1)});
      values[at] = encode(random.pick(std::array{NAN, INFINITY, -INFINITY}), dtype);
    }
  } else if (kind == 3) {  // mostly zeros, of both signs
    const Bits sign = encode(-0.0, dtype);
    for (Bits& value : values) value &= value % 16 == 0 ? ~Bits{0} : sign;
  } else if (kind == 4) {  // subnormals
    const Bits kept = encode(-0.0, dtype) | ((Bits{1} << (range_of(dtype).precision - 1)) - 1);
    for (Bits& value : values) value &= kept;
  } else if (kind == 5) {  // so small that products round to -0
    const Bits kept = encode(-0.0, dtype) | 1;
    for (Bits& value : values) value &= kept;
  }
  return values;
}

using Layouts = std::pair<Layout, Layout>;

/// The layout of a slice of a tensor that is longer along one axis.
Layout sliced(const Dims& shape, bool is_last, Random& random) {
  Dims whole = shape;
  whole[static_cast<int>(random.integer(0, shape.size() - 1))] += random.pick(std::array{1, 8});
  return {shape, (is_last ? channels_last(whole) : dense(whole)).strides};
}

Layouts awkward_layouts(const Dims& from, const Dims& to, Random& random) {
  const auto shift = [&] { return random.pick(std::array{0, 0, 1, 2, 3, 4, 7}); };
  const bool is_last = random.one_in(2);
  switch (random.integer(0, 5)) {
    case 0: return {dense(from), channels_last(to)};
    case 1: return {channels_last(from), dense(to)};
    case 2: return {dense(from, shift()), dense(to, shift())};
    case 3: return {channels_last(from, shift()), channels_last(to, shift())};
    case 4: return {sliced(from, is_last, random), sliced(to, is_last, random)};
    default: return {random_layout(from, random), random_layout(to, random)};
  }
}

/// How many results are wrong, and the box that holds them, which points at a tile or an edge.
std::string where_wrong(const ResampleCase& resampling, const Values& got, const Values& wanted) {
  const Dims& shape = resampling.destination_shape();
  Dims lowest = shape;
  Dims highest = shape;
  std::ranges::fill(highest, 0);
  std::int64_t wrong = 0;
  for (std::int64_t i = 0; i < std::ssize(got); ++i) {
    if (got[i] == wanted[i] || same_values({got[i]}, {wanted[i]}, resampling.dtype)) continue;
    ++wrong;
    std::int64_t rest = i;
    for (int axis = shape.size() - 1; axis >= 0; rest /= shape[axis--]) {
      lowest[axis] = std::min(lowest[axis], rest % shape[axis]);
      highest[axis] = std::max(highest[axis], rest % shape[axis]);
    }
  }
  return std::to_string(wrong) + " are wrong, from " + to_string(lowest) + " to " +
         to_string(highest);
}

/// Most cases are small enough for the direct kernel, so the other paths avoid it.
enum class GpuPath : std::uint8_t { usual, not_direct, small_gpu };

/// `distinct` is the source's shape, with 1 along the axes on which `values` repeat.
void check_layouts(const ResampleCase& resampling, const Values& values, const Dims& distinct,
                   Device device, Random& random) {
  const Dims& from = resampling.source_shape();
  const Dims& to = resampling.destination_shape();
  std::vector<Layouts> all{{dense(from), dense(to)}, awkward_layouts(from, to, random)};
  if (from.size() > 2 && from[1] > 1) all.emplace_back(channels_last(from), channels_last(to));
  if (distinct != from) {
    Layouts expanded = random.one_in(2) ? Layouts{dense(distinct), dense(to)}
                                        : Layouts{channels_last(distinct), channels_last(to)};
    expanded.first.shape = from;
    for (int axis = 0; axis < from.size(); ++axis) {
      if (distinct[axis] != from[axis]) expanded.first.strides[axis] = 0;
    }
    all.push_back(expanded);
  }

  const Values wanted = defined_result(resampling, values);
  set_num_threads(random.pick(std::array{1, 2, 5}));
  for (const auto& [source_layout, destination_layout] : all) {
    const Array source(source_layout, resampling.dtype, device, values);
    for (const GpuPath path : {GpuPath::usual, GpuPath::not_direct, GpuPath::small_gpu}) {
      const bool is_small = path == GpuPath::small_gpu;
      if (path != GpuPath::usual && (device.is_cpu() || (is_small && random.one_in(2)))) continue;
      SCOPED_TRACE(to_string(resampling) + "\nfrom " + to_string(source_layout) + " to " +
                   to_string(destination_layout) + ", on path " +
                   std::to_string(static_cast<int>(path)));
      const detail::AvoidDirectResizing avoided(path != GpuPath::usual);
      const PretendedGpu pretended(is_small ? std::optional(kit::DeviceLimits{2}) : std::nullopt);
      Array destination(destination_layout, resampling.dtype, device);
      CountingAllocator allocator;
      ASSERT_NO_THROW(resampling.run(source, destination, {nullptr, &allocator});
                      synchronize(device));
      const Values got = destination.read();
      EXPECT_TRUE(same_result(resampling, got, wanted)) << where_wrong(resampling, got, wanted);
    }
  }
}

}  // namespace

void check_resampling(const ResampleCase& resampling, const Values& source, Device device,
                      Random& random) {
  check_layouts(resampling, source, resampling.source_shape(), device, random);
}

void check_resampling(const ResampleCase& resampling, Device device, Random& random) {
  const Dims& shape = resampling.source_shape();
  Dims distinct = shape;
  if (random.one_in(8)) {
    for (std::int64_t& size : distinct) size = random.one_in(2) ? 1 : size;
  }
  const Values values = random_values(resampling, count_of(distinct), random);
  check_layouts(resampling, broadcast(values, distinct, shape), distinct, device, random);
}

}  // namespace gridstride::test
