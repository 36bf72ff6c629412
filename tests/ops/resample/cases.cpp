#include "ops/resample/cases.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gridstride::test {
namespace {

/// N and C. Vectors of channels are whole, broken or absent.
Dims random_planes(Random& random) {
  return {random.integer(1, 3), random.pick(std::array{1, 1, 2, 3, 3, 4, 8, 16, 21, 64, 150, 256})};
}

/// About so long an axis that `rank` of them fill `room`.
std::int64_t random_length(std::int64_t room, int rank, bool is_aligned, Random& random) {
  const double even_share = std::pow(static_cast<double>(room), 1.0 / rank);
  const std::int64_t length = random.integer(1, static_cast<std::int64_t>(1.5 * even_share) + 1);
  return is_aligned ? (length + 7) / 8 * 8 : length;
}

/// A size up to `large`, in one of `ways` relations to it.
constexpr int ways = 8;
std::int64_t smaller_size(std::int64_t large, std::int64_t way, Random& random) {
  const std::array<std::int64_t, ways> sizes{large,
                                             large - random.integer(1, 2),
                                             large * 8 / 9 + random.integer(-1, 1),
                                             large / 2,
                                             large / 2,
                                             large / random.integer(3, 8),
                                             random.integer(1, large),
                                             random.integer(1, 3)};
  return std::clamp<std::int64_t>(sizes[way], 1, large);
}

bool fits(const ResampleCase& resampling, std::int64_t most) {
  return std::max(count_of(resampling.input_shape), count_of(resampling.output_shape)) <= most;
}

}  // namespace

const std::vector<Resizing>& all_resizings() {
  using enum Interpolation;
  static const std::vector<Resizing> all{{nearest},
                                         {nearest_exact},
                                         {area},
                                         {.mode = linear},
                                         {.mode = linear, .align_corners = true},
                                         {.mode = linear, .antialias = true},
                                         {.mode = cubic},
                                         {.mode = cubic, .align_corners = true},
                                         {.mode = cubic, .antialias = true}};
  return all;
}

ResampleCase resizing_case(const Dims& input_shape, const Dims& sizes, const Resizing& resizing) {
  Dims output_shape = input_shape;
  std::ranges::copy(sizes, output_shape.begin() + 2);
  return {input_shape, output_shape, resizing};
}

ResampleCase padding_case(const Dims& input_shape, const Padding& padding) {
  Dims output_shape = input_shape;
  for (int k = 0; k < std::ssize(padding.amounts); ++k)
    output_shape[input_shape.size() - 1 - k / 2] += padding.amounts[k];
  return {input_shape, output_shape, padding};
}

ResampleCase random_resizing(std::int64_t most, Random& random) {
  const int rank = random.pick(std::array{1, 2, 2, 3});
  Resizing resizing = random.pick(all_resizings());
  if (resizing.antialias) resizing.align_corners = random.one_in(5);
  for (;;) {
    const Dims planes = random_planes(random);
    const bool is_aligned = random.one_in(3);
    const bool is_mixed = random.one_in(3);
    bool grows = random.one_in(2);
    std::int64_t way = random.integer(1, ways - 1);
    ResampleCase resampling{planes, planes, resizing};
    for (int axis = 0; axis < rank; ++axis) {
      if (is_mixed) grows = random.one_in(2);
      if (is_mixed) way = random.integer(0, ways - 1);
      const bool has_packs = is_aligned && axis == rank - 1;
      const std::int64_t large = random_length(most / count_of(planes), rank, has_packs, random);
      std::int64_t small = smaller_size(large, way, random);
      if (has_packs) small = (small + 7) / 8 * 8;
      resampling.input_shape.push_back(grows ? small : large);
      resampling.output_shape.push_back(grows ? large : small);
    }
    if (!fits(resampling, most)) continue;
    if (!random.one_in(4)) return resampling;

    // Scale factors that round down to these sizes, or now and then that have nothing to do with
    // them.
    const bool is_wild = random.one_in(4);
    for (int axis = 2; axis < rank + 2; ++axis) {
      const double factor =
          static_cast<double>(100 * resampling.output_shape[axis] + random.integer(0, 99)) /
          static_cast<double>(100 * resampling.input_shape[axis]);
      std::get<Resizing>(resampling.method)
          .scale_factors.push_back(is_wild ? std::ldexp(factor, random.integer(-6, 6)) : factor);
    }
    return resampling;
  }
}

ResampleCase random_padding(std::int64_t most, Random& random) {
  const int rank = random.pick(std::array{1, 2, 2, 3});
  const PadMode mode = random.pick(pad_modes);
  for (;;) {
    Dims shape = random_planes(random);
    const std::int64_t room = most / count_of(shape);
    const bool is_aligned = random.one_in(3);
    for (int axis = 0; axis < rank; ++axis)
      shape.push_back(random_length(room, rank, is_aligned && axis == rank - 1, random));
    // The channels, and for a constant the batch, can be padded too.
    const int most_padded = mode == PadMode::constant ? rank + 2 : 3;
    const std::int64_t padded = random.one_in(6) ? random.integer(1, most_padded) : rank;
    Padding padding{.mode = mode, .value = random.integer(-2, 2)};
    for (int k = 0; k < padded; ++k) {
      const std::int64_t size = shape[shape.size() - 1 - k];
      const std::int64_t crop = random.one_in(5) ? random.integer(0, size - 1) : 0;
      const std::int64_t widest = mode == PadMode::reflect    ? size - 1
                                  : mode == PadMode::circular ? size - crop
                                                              : 40;
      const auto amount = [&] {
        const std::int64_t usual = is_aligned ? 4 * random.integer(0, 2) : random.integer(0, 3);
        return random.one_in(5) ? random.integer(0, widest) : std::min(usual, widest);
      };
      std::array<std::int64_t, 2> amounts{amount(), crop > 0 ? -crop : amount()};
      if (random.one_in(2)) std::swap(amounts[0], amounts[1]);
      padding.amounts.insert(padding.amounts.end(), amounts.begin(), amounts.end());
    }
    if (ResampleCase resampling = padding_case(shape, padding); fits(resampling, most))
      return resampling;
  }
}

ResampleCase with_any_pass(ResampleCase resampling, Random& random) {
  resampling.is_backward = random.one_in(2);
  // Rounding to 16 bits hides most changes in the order of a sum, so float32 comes more often.
  resampling.dtype = resampling.picks() && !resampling.is_backward ? random.pick(all_types)
                     : random.one_in(4)                            ? DType::float32
                                                                   : random.pick(float_types);
  return resampling;
}

Values plain_floats(std::int64_t count, DType dtype, Random& random) {
  const Bits least = encode(0.25, dtype);
  const Bits choices = encode(4.0, dtype) - least;  // a power of two
  const Bits sign = encode(-0.0, dtype);
  Values values(count);
  for (Bits& value : values) {
    const Bits dice = random.engine()();
    value = (least + (dice & (choices - 1))) | (dice & sign);
  }
  return values;
}

Layout channels_last(const Dims& shape, int shift) {
  Dims order = shape;
  std::iota(order.begin(), order.end(), 0);
  if (shape.size() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  Layout layout = ordered(shape, order);
  layout.shift = shift;
  return layout;
}

}  // namespace gridstride::test
