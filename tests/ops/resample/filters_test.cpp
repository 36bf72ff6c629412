// What the back ends take on trust from filters.hpp. The GPU sizes its shared memory and its
// registers by the bounds, so a wrong bound is a wrong result.
#include "ops/resample/filters.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/numbers.hpp"

namespace gridstride::test {
namespace {

using detail::AxisFilter;
using detail::AxisMatrix;
using detail::Band;
using detail::Filter;

std::string describe(const AxisFilter& filter) {
  return (testing::Message() << "filter " << static_cast<int>(filter.kind)
                             << (filter.align_corners ? " align_corners" : "")
                             << (filter.antialias ? " antialias" : "") << " from "
                             << filter.input_size << " to " << filter.output_size << " at scale "
                             << filter.scale << " with " << filter.before << " before")
      .GetString();
}

/// With the scale that the operator gives it. A factor of 0 stands for none.
template <class Real>
AxisFilter scaled_by(AxisFilter filter, double factor) {
  const std::int64_t corner = filter.align_corners ? 1 : 0;
  const auto inputs = static_cast<Real>(filter.input_size - corner);
  const auto outputs = static_cast<Real>(filter.output_size - corner);
  filter.scale = outputs == 0 ? 0 : inputs / outputs;
  if (factor > 0 && !filter.align_corners) filter.scale = static_cast<Real>(1 / factor);
  return filter;
}

/// A resizing between sizes of up to about 2^most_bits.
template <class Real>
AxisFilter random_filter(int most_bits, Random& random) {
  AxisFilter filter{.kind = random.one_in(2) ? Filter::linear : Filter::cubic,
                    .align_corners = random.one_in(4),
                    .antialias = random.one_in(2)};
  if (sizeof(Real) == 4 && random.one_in(4))
    filter = {.kind = random.one_in(2) ? Filter::nearest : Filter::nearest_exact};
  if (random.one_in(8)) filter = {.kind = Filter::area, .antialias = true};
  const std::int64_t size = filter.input_size = random.any_size(most_bits);
  filter.output_size = std::max<std::int64_t>(
      random.pick(std::array{size + random.integer(-2, 2), size / random.integer(2, 8),
                             random.integer(1, size), random.any_size(most_bits)}),
      1);
  if (random.one_in(2)) std::swap(filter.input_size, filter.output_size);

  // No factor; one that rounds down to the size; one beside a whole ratio; and any that is allowed.
  const auto inputs = static_cast<double>(filter.input_size);
  const auto outputs = static_cast<double>(filter.output_size);
  const double fraction = static_cast<double>(random.integer(0, 999)) / 1000;
  const double nudge = 1 + std::ldexp(fraction - 0.5, -random.integer(8, 30));
  const std::array factors{0.0,
                           0.0,
                           (outputs + fraction) / inputs,
                           nudge / static_cast<double>(random.integer(1, 3)),
                           std::ldexp((1 + fraction) * outputs / inputs, random.integer(-3, 2)),
                           std::ldexp(1 + fraction, random.integer(-62, 61))};
  return scaled_by<Real>(filter, random.pick(factors));
}

/// Checks rows `first` to `end` of the matrix: that bands lie inside, never move back, and keep to
/// the bounds.
template <class Real>
testing::AssertionResult keeps_its_bounds(const AxisMatrix& matrix, std::int64_t first,
                                          std::int64_t end) {
  const auto failure = [&](std::int64_t row) {
    return testing::AssertionFailure() << (matrix.is_transposed ? "transposed " : "")
                                       << describe(matrix.filter) << ", row " << row << ": ";
  };
  std::vector<Band> bands;
  for (std::int64_t row = first; row < end; ++row) {
    const Band band = matrix.band<Real>(row);
    if (band.first < 0 || band.count < 0 || band.end() > matrix.columns())
      return failure(row) << band.count << " taps from " << band.first;
    if (row > first && (band.first < bands.back().first || band.end() < bands.back().end()))
      return failure(row) << "the band moves back";
    bands.push_back(band);
  }
  for (const std::int64_t rows : {1, 2, 3, 4, 7, 16, 33, 200}) {
    const std::int64_t bound = rows == 1 ? matrix.most_taps() : matrix.span(rows);
    for (std::int64_t i = 0; i + rows <= std::ssize(bands); ++i) {
      const std::int64_t span = bands[i + rows - 1].end() - bands[i].first;
      if (span > bound)
        return failure(first + i) << rows << " rows span " << span << ", over the bound " << bound;
    }
  }
  return testing::AssertionSuccess();
}

bool holds(const Band& band, std::int64_t position) {
  return position >= band.first && position < band.end();
}

template <class Real>
void check_whole_axes(std::uint64_t seed) {
  Random random(seed);
  for (int i = 0; i < 6000; ++i) {
    const AxisFilter filter = random_filter<Real>(8, random);
    ASSERT_TRUE(keeps_its_bounds<Real>({filter}, 0, filter.output_size));
    ASSERT_TRUE(keeps_its_bounds<Real>({filter, true}, 0, filter.input_size));
    std::vector<Band> readers(filter.input_size);
    for (std::int64_t output = 0; output < filter.output_size; ++output) {
      const Band band = filter.taps<Real>(output);
      for (std::int64_t input = band.first; input < band.end(); ++input) {
        if (readers[input].count++ == 0) readers[input].first = output;
      }
    }
    for (std::int64_t input = 0; input < filter.input_size; ++input) {
      const Band band = filter.readers<Real>(input);
      ASSERT_TRUE(band.count == readers[input].count &&
                  (band.count == 0 || band.first == readers[input].first))
          << "input " << input << " of " << describe(filter);
    }
  }
}

TEST(ResampleFilters, WholeAxesInFloat) { check_whole_axes<float>(1); }
TEST(ResampleFilters, WholeAxesInDouble) { check_whole_axes<double>(2); }

/// Past 2^24 a float no longer tells neighbouring positions apart.
template <class Real>
void check_long_axes(std::uint64_t seed) {
  constexpr std::int64_t run = 40;
  Random random(seed);
  for (int i = 0; i < 3000; ++i) {
    AxisFilter filter;
    while (std::max(filter.input_size, filter.output_size) < 4096)
      filter = random_filter<Real>(random.one_in(4) ? 44 : 27, random);
    for (const AxisMatrix matrix : {AxisMatrix{filter}, AxisMatrix{filter, true}}) {
      // Rounding is worst at the far end, and changes at each power of two.
      const std::int64_t rows = matrix.rows();
      const auto power = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(rows));
      for (const std::int64_t middle : {std::int64_t{0}, random.integer(0, rows), power, rows}) {
        ASSERT_TRUE(keeps_its_bounds<Real>(matrix, std::max<std::int64_t>(middle - run / 2, 0),
                                           std::min(middle + run / 2, rows)));
      }
    }
    // Bands never move back, so the outputs at the ends of a run of readers vouch for the rest.
    for (const std::int64_t input :
         {std::int64_t{0}, random.integer(0, filter.input_size - 1), filter.input_size - 1}) {
      const Band band = filter.readers<Real>(input);
      for (const std::int64_t output : {band.first - 1, band.first, band.end() - 1, band.end()}) {
        if (output < 0 || output >= filter.output_size) continue;
        ASSERT_EQ(holds(filter.taps<Real>(output), input), holds(band, output))
            << "input " << input << " and output " << output << " of " << describe(filter);
      }
    }
  }
}

TEST(ResampleFilters, SamplesOfLongAxesInFloat) { check_long_axes<float>(3); }
TEST(ResampleFilters, SamplesOfLongAxesInDouble) { check_long_axes<double>(4); }

TEST(ResampleFilters, OrdinaryRowsAreBoundedByTheWidthOfTheCurve) {
  for (const auto& [kind, width] : {std::pair{Filter::linear, 2}, {Filter::cubic, 4}}) {
    for (const auto& [small, large] : {std::pair{64, 128}, {65, 513}, {224, 1024}, {4000, 16000}}) {
      for (const bool antialias : {false, true}) {
        const AxisFilter growing = scaled_by<float>({kind, false, antialias, small, large}, 0);
        const AxisFilter shrinking = scaled_by<float>({kind, false, antialias, large, small}, 0);
        EXPECT_EQ(AxisMatrix{growing}.most_taps(), width) << describe(growing);
        EXPECT_EQ((AxisMatrix{shrinking, true}.most_taps()), width) << describe(shrinking);
        if (antialias) continue;
        EXPECT_EQ(AxisMatrix{shrinking}.most_taps(), width) << describe(shrinking);
      }
    }
  }
}

void check_pickers(const AxisFilter& filter) {
  std::vector<std::vector<std::int64_t>> wanted(filter.input_size);
  for (std::int64_t output = 0; output < filter.output_size; ++output) {
    const std::int64_t input = filter.pick(output);
    ASSERT_TRUE(input < filter.input_size && input >= (filter.kind == Filter::constant ? -1 : 0))
        << describe(filter);
    if (input >= 0) wanted[input].push_back(output);
  }
  for (std::int64_t input = 0; input < filter.input_size; ++input) {
    std::vector<std::int64_t> outputs;
    for (int run = 0; run < 3; ++run) {
      const Band band = filter.pickers(input, run);
      for (std::int64_t output = band.first; output < band.end(); ++output)
        outputs.push_back(output);
    }
    ASSERT_EQ(outputs, wanted[input]) << "input " << input << " of " << describe(filter);
  }
  if (filter.kind != Filter::replicate) return;
  ASSERT_TRUE(keeps_its_bounds<float>({filter}, 0, filter.output_size));
  ASSERT_TRUE(keeps_its_bounds<float>({filter, true}, 0, filter.input_size));
}

TEST(ResampleFilters, PickersAreTheTransposeOfPick) {
  for (std::int64_t size = 1; size <= 7; ++size) {
    for (std::int64_t before = -9; before <= 9; ++before) {
      for (std::int64_t after = -9; after <= 9 && !HasFailure(); ++after) {
        const std::int64_t outputs = size + before + after;
        const std::int64_t kept = std::min({size, size + before, size + after, outputs});
        const std::int64_t widest = std::max(before, after);
        const auto check = [&](Filter kind) {
          check_pickers(
              {.kind = kind, .input_size = size, .output_size = outputs, .before = before});
        };
        if (outputs <= 0) continue;
        check(Filter::replicate);
        if (kept >= 0) check(Filter::constant);
        if (widest < size) check(Filter::reflect);
        if (widest <= kept) check(Filter::circular);
      }
    }
  }
}

}  // namespace
}  // namespace gridstride::test
