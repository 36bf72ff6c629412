// Results with so many terms that a thread, a warp or several warps add them, on data that troubles
// a fast pass: terms of every exponent that cancel, ties, NaNs and infinities.
#include <bit>
#include <cmath>
#include <numeric>

#include "ops/sample/check.hpp"
#include "support/terms.hpp"

namespace gridstride::test {
namespace {

/// Sums of several lengths, each with its own terms in each channel.
struct Piles {
  std::vector<std::int64_t> lengths;
  std::int64_t channels;
  DType dtype;
  /// Without one, neighbouring sums are of different kinds.
  std::optional<Data> data;

  std::int64_t count() const { return std::ssize(lengths); }
  std::int64_t terms() const { return std::reduce(lengths.begin(), lengths.end()); }

  Data data_of(std::int64_t pile, std::int64_t channel) const {
    return data.value_or(all_data[(pile + channel) % all_data.size()]);
  }

  /// Each pile's own numbers, out of all from 0 up to the number of terms, at random.
  std::vector<std::vector<std::int64_t>> deal(Random& random) const {
    std::vector<std::int64_t> numbers(terms());
    std::iota(numbers.begin(), numbers.end(), 0);
    std::ranges::shuffle(numbers, random.engine());
    std::vector<std::vector<std::int64_t>> dealt;
    auto next = numbers.begin();
    for (const std::int64_t length : lengths) {
      dealt.emplace_back(next, next + length);
      next += length;
    }
    return dealt;
  }

  /// A tensor with each pile's terms in its `rows`, and NaN in any other row.
  Values fill(const Dims& shape, const std::vector<std::vector<std::int64_t>>& rows,
              Random& random) const {
    const ChannelRows places(shape);
    Values values(count_of(shape), encode(NAN, dtype));
    for (std::int64_t pile = 0; pile < count(); ++pile) {
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        const Values own =
            make_terms(data_of(pile, channel), std::ssize(rows[pile]), dtype, random);
        for (std::size_t i = 0; i < own.size(); ++i)
          values[places.element(rows[pile][i], channel)] = own[i];
      }
    }
    return values;
  }
};

/// The piles lie this many pixels apart, in rows of `piles_across`, so that no two share a tap.
constexpr std::int64_t spacing = 4;
constexpr std::int64_t piles_across = 4;
constexpr std::int64_t side = spacing * piles_across;

/// Halfway between pixels, linear weights are powers of two, and a tie stays one.
double pile_position(std::int64_t pile, int axis, double fraction) {
  const std::int64_t place = axis == 0 ? pile % piles_across : axis == 1 ? pile / piles_across : 0;
  return static_cast<double>(spacing * place + 1) + fraction;
}

SamplePass piled_points(const Piles& piles, Random& random) {
  GridCase grid{{1, piles.channels, side, side}, {1, piles.terms()}, {}, piles.dtype};
  const bool is_large = piles.terms() * piles.channels > 100000;
  if (random.one_in(is_large ? 2 : 4)) {
    grid.sampling.mode = is_large || random.one_in(2) ? SampleMode::nearest : SampleMode::cubic;
  } else if (!is_large && random.one_in(4)) {
    grid.input_shape = {1, piles.channels, 4, side, side};
    grid.sizes.push_back(1);
  }
  const auto points = piles.deal(random);
  grid.grid.resize(grid.points() * grid.rank());
  for (std::int64_t pile = 0; pile < piles.count(); ++pile) {
    const bool is_halfway = piles.data == Data::ties || random.one_in(2);
    for (int axis = 0; axis < grid.rank(); ++axis) {
      const double position = pile_position(pile, axis, is_halfway ? 0.5 : uniform(0, 1, random));
      for (const std::int64_t point : points[pile])
        grid.grid[point * grid.rank() + axis] =
            encode(coordinate_of(grid, axis, position), grid.dtype);
    }
  }
  return backward_pass(grid, piles.fill(grid.output_shape(), points, random));
}

/// Each pile is many copies of one box, which has one bin with one sample.
SamplePass piled_boxes(const Piles& piles, Random& random) {
  BoxCase boxes{{1, piles.channels, side, side}, {1, 1}, {1, 1, true}, piles.dtype};
  const auto numbers = piles.deal(random);
  boxes.boxes.resize(5 * piles.terms());
  for (std::int64_t pile = 0; pile < piles.count(); ++pile) {
    const double x = pile_position(pile, 0, random.pick(std::array{0.0, 0.5, 0.3}));
    const double y = pile_position(pile, 1, piles.terms() > 50000 ? 0 : 0.5);
    const Values fields = encode({0, x, y, x + 1, y + 1}, boxes.box_type);
    for (const std::int64_t box : numbers[pile])
      std::ranges::copy(fields, boxes.boxes.begin() + 5 * box);
  }
  return backward_pass(boxes, piles.fill(boxes.output_shape(), numbers, random));
}

/// Each pile is a rectangle of about that many pixels, which one bin averages. They stand side by
/// side.
SamplePass wide_bins(const Piles& piles, Random& random) {
  std::vector<double> fields;
  std::vector<std::array<std::int64_t, 3>> rectangles;
  Dims input{1, piles.channels, 1, 0};
  for (const std::int64_t length : piles.lengths) {
    const auto height = std::int64_t{1} << std::bit_width<std::uint64_t>(length) / 2;
    const std::int64_t width = kit::ceil_div(length, height);
    rectangles.push_back({input[3], width, height});
    fields.insert(fields.end(),
                  {0, static_cast<double>(input[3]), 0, static_cast<double>(input[3] + width),
                   static_cast<double>(height)});
    input[2] = std::max(input[2], height);
    input[3] += width;
  }
  std::vector<std::vector<std::int64_t>> pixels;
  for (const auto& [left, width, height] : rectangles) {
    pixels.push_back(offsets_of({height, width}, {input[3], 1}));
    for (std::int64_t& pixel : pixels.back()) pixel += left;
    std::ranges::shuffle(pixels.back(), random.engine());
  }
  // Small bins of other boxes bring the scratch memory in which long sums are divided.
  for (std::int64_t extra = random.one_in(2) ? 0 : 30000 / piles.channels; extra > 0; --extra)
    fields.insert(fields.end(), {0, 0, 0, 1, 1});
  const BoxCase boxes{input,       {1, 1},         {1, -1, true},
                      piles.dtype, DType::float32, encode(fields, DType::float32)};
  return forward_pass(boxes, piles.fill(input, pixels, random));
}

/// Each pile is a row of the matrix, among empty ones. Each term has a column of its own.
SamplePass long_rows(const Piles& piles, Random& random) {
  SparseCase matrix{20 * piles.count(), {piles.terms(), piles.channels}, piles.dtype};
  const auto columns = piles.deal(random);
  std::vector<std::array<Bits, 3>> terms;
  for (std::int64_t pile = 0; pile < piles.count(); ++pile) {
    const Values factors =
        make_factors(piles.data_of(pile, 0), piles.lengths[pile], piles.dtype, random);
    for (std::size_t i = 0; i < factors.size(); ++i)
      terms.push_back(
          {static_cast<Bits>(20 * pile), static_cast<Bits>(columns[pile][i]), factors[i]});
  }
  if (random.one_in(2)) std::ranges::shuffle(terms, random.engine());
  Values values;
  for (const auto& [row, column, value] : terms) {
    matrix.rows.push_back(row);
    matrix.columns.push_back(column);
    values.push_back(value);
  }
  if (!random.one_in(4)) matrix.values = values;
  const Values dense = piles.fill(matrix.dense_shape, columns, random);
  const bool compresses = matrix.values && std::ranges::is_sorted(matrix.rows) && random.one_in(2);
  return compresses ? compressed_pass(matrix, dense) : forward_pass(matrix, dense);
}

class SampleLongSums : public OnSampleCases {
 protected:
  void check_lengths(SamplePass (*make_pass)(const Piles&, Random&)) {
    const std::vector<std::vector<std::int64_t>> all_lengths{
        {1, 2, 3, 7, 15, 16, 17, 31, 32, 33, 47, 48, 49, 64, 65, 90},
        {4, 100, 127, 128, 129, 5, 256, 511, 512, 513},
        {1023, 1024, 1025, 9, 2048, 2049, 60, 5000},
        {100000, 3, 1500}};
    for (const auto& lengths : all_lengths) {
      const std::int64_t terms = std::reduce(lengths.begin(), lengths.end());
      const bool is_longest = &lengths == &all_lengths.back();
      for (const DType dtype : float_types) {
        for (int round = 0; round < (is_longest ? 1 : 3); ++round) {
          if ((is_longest && few_cases()) || !takes_case(is_longest ? 4 : 3)) continue;
          Random random = case_random();
          Piles piles{lengths, 0, dtype};
          do {
            piles.channels = random.pick(channel_counts);
          } while (piles.channels * terms > (is_longest ? 450000 : 110000));
          if (round == 1) piles.data = Data::ordinary;
          if (round == 2) piles.data = random.pick(std::array{Data::cancelling, Data::ties});
          SCOPED_TRACE("sums of " + testing::PrintToString(lengths) + " terms, " +
                       (piles.data ? to_string(*piles.data) : "of all kinds"));
          check_pass(make_pass(piles, random), device(), random);
        }
      }
    }
  }
};
INSTANTIATE_ON_EVERY_BACKEND(SampleLongSums);

TEST_P(SampleLongSums, PointsOnOnePlace) { check_lengths(piled_points); }
TEST_P(SampleLongSums, BoxesOnOnePlace) { check_lengths(piled_boxes); }
TEST_P(SampleLongSums, PixelsOfOneBin) { check_lengths(wide_bins); }
TEST_P(SampleLongSums, TermsOfOneRow) { check_lengths(long_rows); }

TEST_P(SampleLongSums, ChannelsOfOneValuesGradient) {
  constexpr std::int64_t count = 2 * all_data.size();
  for (const std::int64_t channels : {3, 8, 33, 40, 256, 599, 4104}) {
    for (const DType dtype : float_types) {
      if (!takes_case()) continue;
      Random random = case_random();
      SparseCase matrix{count, {count, channels}, dtype};
      Values gradient;
      Values dense;
      for (std::int64_t i = 0; i < count; ++i) {
        matrix.rows.push_back(i);
        matrix.columns.push_back(i);
        const Data data = all_data[i % all_data.size()];
        std::ranges::copy(make_terms(data, channels, dtype, random), std::back_inserter(gradient));
        std::ranges::copy(make_factors(data, channels, dtype, random), std::back_inserter(dense));
      }
      check_pass(values_backward_pass(matrix, gradient, dense), device(), random);
    }
  }
}

}  // namespace
}  // namespace gridstride::test
