// index_add and scatter_add.
#include <algorithm>
#include <cmath>

#include "ops/scatter/strategies.hpp"
#include "support/allocator.hpp"
#include "support/array.hpp"
#include "support/exact.hpp"
#include "support/terms.hpp"

namespace gridstride::test {
namespace {

/// How indices are drawn: evenly; a few very often and many seldom; or all the same.
enum class Skew : std::uint8_t { even, mixed, one };

struct Geometry {
  Dims input;
  int axis;
  /// Of the terms.
  Dims shape;
  /// Of the index in memory: `shape`, with 1 where it is expanded. Empty for `index_add`.
  Dims stored = {};
  Skew skew = Skew::even;
};

Values draw_indices(std::int64_t count, std::int64_t limit, Skew skew, Random& random) {
  const std::int64_t favourite = random.integer(0, limit - 1);
  Values indices(count);
  for (Bits& index : indices) {
    const std::int64_t reach = skew == Skew::one     ? 0
                               : skew == Skew::mixed ? (limit - 1) >> random.integer(0, 14)
                                                     : limit - 1;
    index = (favourite + random.integer(0, reach)) % limit;
  }
  if (random.one_in(5)) std::ranges::sort(indices);
  return indices;
}

/// Gives each destination its own terms, and the first of them as its old value. An element that
/// gets none has any bits.
void draw_values(const std::vector<std::int64_t>& destinations, Data data, bool rare, DType dtype,
                 Random& random, Values& input, Values& terms) {
  std::vector<std::vector<Bits*>> slots(input.size());
  for (std::size_t i = 0; i < terms.size(); ++i) slots[destinations[i]].push_back(&terms[i]);
  for (std::size_t i = 0; i < input.size(); ++i) {
    if (slots[i].empty()) {
      if (random.one_in(4)) input[i] = is_float(dtype) ? encode(-0.0, dtype) : 0;
      // A signalling NaN.
      if (random.one_in(4) && is_float(dtype)) input[i] = encode(-INFINITY, dtype) + 5;
      continue;
    }
    slots[i].push_back(&input[i]);
    const Data own = rare && !random.one_in(30) ? Data::ordinary : data;
    Values values = make_terms(own, std::ssize(slots[i]), dtype, random);
    std::rotate(values.begin(), values.begin() + random.integer(0, std::ssize(values) - 1),
                values.end());
    for (std::size_t term = 0; term < values.size(); ++term) *slots[i][term] = values[term];
  }
}

double draw_alpha(DType dtype, Random& random) {
  if (!is_float(dtype)) return random.pick(std::array{0.0, -1.0, 3.0, -2147483647.0});
  if (random.one_in(4)) return random.pick(std::array<double, 4>{0, INFINITY, -INFINITY, NAN});
  return random.pick(std::array{-1.0, 0.5, 0.1, -1.0 / 3, 1e-42, 3e37});
}

void check(const Geometry& geometry, Data data, DType dtype, Device device, Random random) {
  const Dims& input_shape = geometry.input;
  const Dims& shape = geometry.shape;
  const int axis = geometry.axis;
  const bool by_rows = geometry.stored.empty();
  Dims stored = by_rows ? shape : geometry.stored;
  for (int i = 0; by_rows && i < shape.size(); ++i) stored[i] = i == axis ? shape[i] : 1;
  const Values indices = draw_indices(count_of(stored), input_shape[axis], geometry.skew, random);
  const auto destinations =
      destinations_of(broadcast(indices, stored, shape), shape, axis, input_shape);
  const bool rare = data != Data::ordinary && random.one_in(3);
  Values input = random.bits(count_of(input_shape), dtype);
  Values terms(destinations.size());
  draw_values(destinations, data, rare, dtype, random, input, terms);
  const double alpha = by_rows && random.one_in(3) ? draw_alpha(dtype, random) : 1;
  const Scalar scalar = is_float(dtype) ? Scalar(alpha) : Scalar(static_cast<std::int64_t>(alpha));
  const Values wanted = exact_scatter(input, destinations, terms, scalar, dtype);
  std::vector<bool> reached(input.size());
  for (const std::int64_t destination : destinations) reached[destination] = true;

  const bool plain = !random.one_in(3);  // dense and aligned, for the kernels that take packs
  const auto lay_out = [&](const Dims& of) {
    return plain ? dense(of) : random_layout(of, random);
  };
  const Layout index_layout = lay_out(by_rows ? Dims{shape[axis]} : stored);
  const Layout source_layout = lay_out(shape);
  const DType index_type = random.one_in(2) ? DType::int32 : DType::int64;
  const Array index_array(index_layout, index_type, device, indices);
  const Array source_array(source_layout, dtype, device, terms);
  const Array input_array(lay_out(input_shape), dtype, device, input);
  ConstView index = index_array;
  ConstView source = source_array;
  if (!by_rows) {
    Dims strides = index.strides();
    Dims larger = shape;  // what lies past the index's shape must not be read
    for (int i = 0; i < shape.size(); ++i) {
      if (stored[i] != shape[i]) strides[i] = 0;
      if (std::abs(source.strides()[i]) < 16 && random.one_in(2)) ++larger[i];
    }
    index = ConstView(index.data(), index_type, shape, strides, device);
    source = ConstView(source.data(), dtype, larger, source.strides(), device);
  }

  on_every_scatter_path(device, [&] {
    const bool in_place = random.one_in(2);
    const Layout out_layout = lay_out(input_shape);
    SCOPED_TRACE(to_string(dtype) + (rare ? " rarely " : " ") + to_string(data) + ", alpha " +
                 std::to_string(alpha) + ", axis " + std::to_string(axis) + ", " +
                 to_string(index_type) + " index " + to_string(index_layout) + ", source " +
                 to_string(source_layout) + ", out " + to_string(out_layout) +
                 (in_place ? " in place" : ""));
    Array out(out_layout, dtype, device, in_place ? input : Values{});
    CountingAllocator allocator;
    const ConstView start = in_place ? out : input_array;
    const int dim = random.one_in(2) ? axis : axis - shape.size();
    if (by_rows) {
      index_add(start, dim, index, source, scalar, out, {nullptr, &allocator});
    } else {
      scatter_add(start, dim, index, source, out, {nullptr, &allocator});
    }
    const Values got = out.read();
    ASSERT_TRUE(same_values(got, wanted, dtype));
    for (std::size_t i = 0; i < got.size(); ++i) {
      ASSERT_TRUE(reached[i] || got[i] == input[i]) << "element " << i << " gets no term";
    }
    EXPECT_LT(allocator.peak_bytes, 32 * (indices.size() + input.size()) + (4 << 20));
  });
  synchronize(device);
}

class Scatter : public OnEveryBackend {
 protected:
  void check_all(std::initializer_list<Geometry> geometries) {
    for (const Geometry& geometry : geometries) {
      for (const DType dtype : all_types) {
        for (const Data data : std::span(all_data).first(is_float(dtype) ? all_data.size() : 1)) {
          if (!takes_next(20)) continue;
          Random random = case_random();
          set_num_threads(static_cast<int>(random.integer(1, 3)));
          check(geometry, data, dtype, device(), random);
        }
      }
    }
  }
};
INSTANTIATE_ON_EVERY_BACKEND(Scatter);

TEST_P(Scatter, ShortSegments) {
  check_all({{{1}, 0, {1}},
             {{3000}, 0, {5001}},
             {{70001}, 0, {300}},
             {{300, 3}, 0, {700, 3}},
             {{200, 8}, 0, {513, 8}},
             {{20, 128}, 0, {50, 128}},
             {{20, 130}, 0, {33, 130}},
             {{3, 1032}, 0, {5, 1032}}});
}

TEST_P(Scatter, LongSegments) {
  check_all({{{7}, 0, {100001}, {}, Skew::one},
             {{64}, 0, {20000}},
             {{3, 3}, 0, {5000, 3}},
             {{2, 8}, 0, {4100, 8}, {}, Skew::one},
             {{2, 128}, 0, {600, 128}, {}, Skew::one},
             {{2, 130}, 0, {300, 130}},
             {{3, 5}, 0, {13001, 5}}});
}

TEST_P(Scatter, MixedSegments) {
  check_all({{{9000}, 0, {30000}, {}, Skew::mixed},
             {{500, 3}, 0, {4000, 3}, {}, Skew::mixed},
             {{300, 8}, 0, {3000, 8}, {}, Skew::mixed},
             {{40, 128}, 0, {450, 128}, {}, Skew::mixed}});
}

TEST_P(Scatter, AnyAxis) {
  check_all({{{33, 20}, 1, {33, 100}},
             {{3, 11, 16}, 1, {3, 90, 16}, {}, Skew::mixed},
             {{2, 3, 4, 5}, 3, {2, 3, 4, 400}, {}, Skew::mixed},
             {{2, 1, 2, 3, 2, 1, 2, 3}, 3, {2, 1, 2, 9, 2, 1, 2, 3}}});
}

TEST_P(Scatter, AnIndexForEachTerm) {
  check_all({{{100}, 0, {3000}, {3000}, Skew::mixed},
             {{3, 3}, 0, {3, 3}, {3, 3}},
             {{12, 40}, 1, {9, 700}, {9, 700}, Skew::mixed},
             {{30, 24}, 0, {100, 17}, {100, 17}},
             {{4, 9, 6}, 1, {3, 300, 5}, {3, 300, 5}, Skew::one}});
}

TEST_P(Scatter, ManyFibers) {
  check_all({{{700, 30}, 1, {700, 1}, {700, 1}},
             {{5, 19, 37}, 1, {5, 21, 37}, {5, 21, 37}},
             {{301, 5, 3}, 1, {301, 4, 3}, {301, 4, 3}},
             {{3, 4, 3, 7, 4}, 3, {2, 3, 2, 9, 3}, {2, 3, 2, 9, 3}},
             {{2, 9000}, 1, {2, 2500}, {2, 2500}, Skew::mixed},
             {{600, 11}, 0, {700, 11}, {700, 11}, Skew::mixed},
             {{7, 30, 3}, 1, {7, 200, 3}, {7, 200, 1}, Skew::mixed}});
}

TEST_P(Scatter, ExpandedIndices) {
  check_all({{{30, 64}, 0, {100, 64}, {100, 1}, Skew::mixed},
             {{30, 16}, 0, {300, 13}, {300, 1}},
             {{4, 20, 8}, 1, {3, 200, 8}, {3, 200, 1}, Skew::mixed},
             {{9, 50}, 0, {7, 50}, {1, 50}},
             {{6, 5}, 1, {6, 1500}, {6, 1}},
             {{4, 8}, 0, {1100, 8}, {1, 1}},
             {{5}, 0, {40000}, {1}}});
}

TEST_P(Scatter, ManyEqualIndices) {
  const auto total = [&](std::int64_t count, std::int64_t width, double value, DType dtype) {
    Tensor index({count}, DType::int32, device());
    fill(index, 1);
    const Array one(dense({1}), dtype, device(), {encode(value, dtype)});
    const ConstView source(ConstView(one).data(), dtype, {count, width}, {0, 0}, device());
    Array out(dense({2, width}), dtype, device(), Values(2 * width));
    CountingAllocator allocator;
    index_add(out, 0, index, source, 1, out, {nullptr, &allocator});
    EXPECT_LT(allocator.peak_bytes, static_cast<std::size_t>(32 * (count + 2 * width) + (4 << 20)));
    return out.read().back();
  };
  if (takes_next()) {
    EXPECT_EQ(total(scaled(10'000'000, 1000), 1, 3, DType::int32), 3U * scaled(10'000'000, 1000));
  }
  on_every_scatter_path(device(), [&] {
    const std::int64_t many = device().is_cuda() ? scaled(10'000'000, 1000) : 100'000;
    for (const DType dtype : {DType::float32, DType::float64}) {
      const double value = 2 - std::ldexp(1, 1 - range_of(dtype).precision);  // all ones
      EXPECT_EQ(total(many, 1, value, dtype), encode(value * many, dtype));
      if (!device().is_cuda()) continue;
      const std::int64_t rows = many / 10;
      EXPECT_EQ(total(rows, 64, value, dtype), encode(value * rows, dtype));
    }
    if (few_cases()) return;
    EXPECT_EQ(total(70000, 1, 1, DType::bfloat16), encode(70144, DType::bfloat16));
  });
}

TEST_P(Scatter, OnlyANegativeZeroThatGetsNoTermKeepsItsSign) {
  for (const DType dtype : float_types) {
    const Array input(dense({5}), dtype, device(), encode({-0.0, -0.0, -0.0, 1, -0.0}, dtype));
    const Array index(dense({5}), DType::int32, device(), {1, 2, 2, 3, 4});
    const Array source(dense({5}), dtype, device(), encode({-0.0, 3, -3, -1, 0}, dtype));
    on_every_scatter_path(device(), [&] {
      Array out(dense({5}), dtype, device());
      scatter_add(input, 0, index, source, out);
      EXPECT_EQ(out.read(), encode({-0.0, 0, 0, 0, 0}, dtype));
    });
  }
}

TEST_P(Scatter, AFullFiberOfTheLargestDigitsDoesNotOverflow) {
  // A few huge terms that cancel move the digits' boundaries, so that for one shift the other terms
  // lie at the very top of a digit.
  const DType dtype = DType::float32;
  const std::int64_t count = 1024;
  const Array index(dense({count}), DType::int32, device(), Values(count));
  for (int shift = 0; shift < 64; ++shift) {
    if (!takes_next()) continue;
    const double value = 1 - 0x1p-24;
    Values terms(count, encode(value, dtype));
    terms[0] = encode(std::ldexp(1, shift), dtype);
    terms[1] = encode(-std::ldexp(1, shift), dtype);
    const Array source(dense({count}), dtype, device(), terms);
    with_every_strategy(device(), [&] {
      Array out(dense({1}), dtype, device(), {0});
      index_add(out, 0, index, source, 1, out);
      EXPECT_EQ(out.read()[0], encode(value * (count - 2), dtype)) << "shift " << shift;
    });
  }
}

TEST_P(Scatter, ATableLargerThanTheCache) {
  if (device().is_cpu() || few_cases()) return;
  // Sums of small integers are exact in float32. Runs of one index take a single sweep.
  const std::int64_t bins = 4'500'001;
  Random random(1);
  for (const int run : {1, 8}) {
    std::vector<std::int32_t> indices(2 * bins);
    std::vector<float> terms(indices.size());
    std::vector<float> wanted(bins);
    for (std::size_t i = 0; i < indices.size(); ++i) {
      indices[i] = i % run == 0 ? static_cast<int>(random.integer(0, bins - 1)) : indices[i - 1];
      wanted[indices[i]] += terms[i] = static_cast<float>(i % 1000);
    }
    const Tensor index = Tensor::from(indices, device());
    const Tensor source = Tensor::from(terms, device());
    with_every_strategy(device(), [&] {
      Tensor out({bins}, DType::float32, device());
      fill(out, 0);
      index_add(out, 0, index, source, 1, out);
      EXPECT_TRUE(out.to_vector<float>() == wanted) << "runs of " << run;
    });
  }
}

TEST_P(Scatter, ManyFairlyFrequentIndices) {
  if (device().is_cpu() || few_cases()) return;
  // Most are too rare to be hot, and a few of them overfill a bucket. The sums are exact.
  const std::int64_t bins = 1 << 20;
  Random random(1);
  const Values frequent = draw_indices(600, bins, Skew::even, random);
  std::vector<std::int32_t> indices(bins);
  std::vector<double> terms(bins);
  std::vector<double> wanted(bins);
  for (std::int64_t i = 0; i < bins; ++i) {
    indices[i] = static_cast<int>(i % 8 == 0 ? i : frequent[random.integer(0, 599)]);
    wanted[indices[i]] += terms[i] = static_cast<double>(i);
  }
  const Tensor index = Tensor::from(indices, device());
  const Tensor source = Tensor::from(terms, device());
  on_every_scatter_path(device(), [&] {
    Tensor out({bins}, DType::float64, device());
    fill(out, 0);
    index_add(out, 0, index, source, 1, out);
    EXPECT_TRUE(out.to_vector<double>() == wanted);
  });
}

TEST_P(Scatter, ZerosAndEmptyTensors) {
  const DType dtype = DType::float32;
  const Array input(dense({3}), dtype, device(), encode({-0.0, -0.0, 1}, dtype));
  const Array index(dense({2}), DType::int64, device(), {1, 2});
  const Array source(dense({2}), dtype, device(), encode({-0.0, -1}, dtype));
  Array out(dense({3}), dtype, device());
  scatter_add(input, 0, index, source, out);
  EXPECT_EQ(out.read(), encode({-0.0, 0, 0}, dtype));
  index_add(input, 0, ConstView(index).slice(0, 0, 0), ConstView(source).slice(0, 0, 0), 2, out);
  EXPECT_EQ(out.read(), input.read());
  Array single(dense({}), dtype, device(), {encode(2, dtype)});
  index_add(single, -1, Array(dense({}), DType::int32, device(), {0}),
            Array(dense({}), dtype, device(), {encode(3, dtype)}), 4, single);
  EXPECT_EQ(single.read()[0], encode(14, dtype));
}

TEST_P(Scatter, BadIndicesAreReportedOnceAndDamageNothing) {
  Random random(1);
  for (const std::int64_t width : {1, 8, 130}) {
    for (const std::int64_t count : {5, scaled(3000)}) {
      for (const std::int64_t bad : {-7L, 9L, 1L << 32, INT64_MIN}) {
        const bool narrow = std::in_range<std::int32_t>(bad);
        const DType dtype = random.pick(all_types);
        Values indices = draw_indices(count, 9, Skew::mixed, random);
        indices[random.integer(0, count - 1)] = bad;
        const Array index(dense({count}), narrow ? DType::int32 : DType::int64, device(), indices);
        const Values row(width, encode(1, dtype));
        const Array one_row(dense({width}), dtype, device(), row);
        const ConstView source(ConstView(one_row).data(), dtype, {count, width}, {0, 1}, device());
        // A GPU adds all other terms.
        Values wanted(9 * width);
        for (std::int64_t i = 0; device().is_cuda() && i < 9 * width; ++i)
          wanted[i] = encode(static_cast<double>(std::ranges::count(indices, i / width)), dtype);
        with_every_strategy(device(), [&] {
          Array out(dense({9, width}), dtype, device(), Values(9 * width));
          EXPECT_TRUE(message_of<IndexError>([&] {
                        index_add(out, 0, index, source, 1, out);
                        synchronize(device());
                      }).starts_with("index_add: expected each of index to be at least 0"));
          EXPECT_NO_THROW(synchronize(device()));
          EXPECT_EQ(out.read(), wanted);
        });
      }
    }
  }
}

TEST_P(Scatter, BadArgumentsLeaveOutUntouched) {
  const DType dtype = DType::int32;
  Array input(dense({4, 3}), dtype, device(), Values(12));
  Array rows(dense({2}), dtype, device(), Values(2));
  Array index(dense({2, 3}), dtype, device(), Values(6));
  Array source(dense({2, 3}), dtype, device(), Values(6));
  Array floats(dense({2, 3}), DType::float32, device());
  Array out(dense({4, 3}), dtype, device());
  const View top = out.view().slice(0, 0, 2);
  EXPECT_EQ(message_of<ValueError>([&] { index_add(input, 1, rows, source, 1, out); }),
            "index_add: expected source to have shape (4, 2), got (2, 3)");
  EXPECT_THROW(index_add(input, 2, rows, source, 1, out), IndexError);
  EXPECT_THROW(index_add(input, 0, index, source, 1, out), ValueError);
  EXPECT_THROW(index_add(input, 0, rows, floats, 1, out), TypeError);
  EXPECT_THROW(index_add(input, 0, rows, source, 0.5, out), Error);
  EXPECT_THROW(index_add(input, 0, rows, source, 1L << 40, out), Error);
  EXPECT_THROW(index_add(input, 0, rows, top, 1, out), ValueError);
  EXPECT_THROW(scatter_add(input, 0, floats, source, out), TypeError);
  EXPECT_THROW(scatter_add(input, 0, rows, source, out), ValueError);
  EXPECT_THROW(scatter_add(input, 0, index, source.view().slice(1, 0, 2), out), ValueError);
  EXPECT_THROW(scatter_add(input, 0, index, source, top), ValueError);
  EXPECT_THROW(scatter_add(input, 0, top, source, out), ValueError);
  EXPECT_THROW(scatter_add(out.view().slice(0, 3, 4, -1), 0, index, source, out), ValueError);
  EXPECT_THROW(
      scatter_add(input.view().slice(1, 0, 2), 0, index, source, out.view().slice(1, 0, 2)),
      ValueError);
  EXPECT_THROW(
      scatter_add(input.view().slice(0, 0, 0), 0, index, source, out.view().slice(0, 0, 0)),
      IndexError);
  EXPECT_TRUE(out.untouched());
}

}  // namespace
}  // namespace gridstride::test
