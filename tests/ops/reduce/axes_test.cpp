// sum, mean, norm and vecdot along axes.
#include <algorithm>
#include <cmath>

#include "ops/reduce/run_reduction.hpp"
#include "support/allocator.hpp"
#include "support/array.hpp"
#include "support/code_paths.hpp"
#include "support/exact.hpp"
#include "support/terms.hpp"

namespace gridstride::test {
namespace {

struct Geometry {
  Layout layout;
  Dims axes;
};

/// The second factor: none, laid out as the first, laid out at random, or one for all outputs.
enum class Factor : std::uint8_t { none, alike, unlike, shared };

struct Variant {
  Statistic statistic;
  Factor factor;
  Data data;
  /// Whether only a few outputs have such data, among ordinary ones.
  bool rare = false;
};

/// The layout of a tensor of `shape` that is the same along all but `axes`.
Layout shared_by_outputs(const Dims& shape, const Dims& axes) {
  Dims stored = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) stored[axis] = 1;
  }
  Layout layout{shape, dense(stored).strides};
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (stored[axis] == 1) layout.strides[axis] = 0;
  }
  return layout;
}

/// Runs one reduction on every code path.
void expect_reduction(const Terms& terms, Statistic statistic, const Dims& axes,
                      const Layout& layout, DType result, const Values& wanted) {
  const Device device = terms.a.device();
  on_every_code_path(device, [&] {
    Array out(layout, result, device);
    CountingAllocator allocator;
    run_reduction(terms, statistic, &axes, out, {nullptr, &allocator});
    EXPECT_TRUE(same_values(out.read(), wanted, result)) << "into " << to_string(layout);
  });
}

/// The outputs draw their terms from a few lists, each in an order of its own. That keeps the
/// reference cheap.
void check(const Geometry& geometry, const Variant& variant, DType dtype, Device device,
           Random random) {
  const auto& [statistic, factor, data, rare] = variant;
  SCOPED_TRACE(to_string(dtype) + " statistic " + std::to_string(static_cast<int>(statistic)) +
               " factor " + std::to_string(static_cast<int>(factor)) + (rare ? " rarely " : " ") +
               to_string(data) + " along " + to_string(geometry.axes) + " of " +
               to_string(geometry.layout));
  const Dims& shape = geometry.layout.shape;
  const TermPlaces places(shape, geometry.axes);
  const std::int64_t length = std::ssize(places.steps);
  const std::int64_t outputs = std::ssize(places.firsts);
  const std::array results{is_float(dtype) ? dtype : DType::int64, random.pick(float_types)};

  const Values factors = make_factors(rare ? Data::ties : data, length, dtype, random);
  std::vector<Values> lists(std::min(outputs, std::clamp<std::int64_t>(4096 / length, 3, 200)));
  std::vector<std::array<Bits, 2>> answers;
  for (Values& list : lists) {
    list = make_terms(rare && !answers.empty() ? Data::ordinary : data, length, dtype, random,
                      statistic);
    Exact total(dtype);
    for (std::int64_t i = 0; i < length; ++i) {
      if (statistic == Statistic::norm) {
        total.add(list[i], list[i]);
      } else {
        factor == Factor::none ? total.add(list[i]) : total.add(list[i], factors[i]);
      }
    }
    answers.push_back({total.result(results[0], statistic), total.result(results[1], statistic)});
  }

  Values a(outputs * length);
  Values b(factor == Factor::none ? 0 : a.size());
  std::array<Values, 2> wanted;
  const std::int64_t surely_hard = random.one_in(2) ? outputs - 1 : random.integer(0, outputs - 1);
  for (std::int64_t output = 0; output < outputs; ++output) {
    const bool hard = output == surely_hard || random.one_in(rare ? 100 : std::ssize(lists));
    const std::int64_t list = hard ? 0 : random.integer(1, std::ssize(lists) - 1);
    std::int64_t term = factor == Factor::shared ? 0 : random.integer(0, length - 1);
    for (const std::int64_t step : places.steps) {
      a[places.firsts[output] + step] = lists[list][term];
      if (!b.empty()) b[places.firsts[output] + step] = factors[term];
      if (++term == length) term = 0;
    }
    for (const int i : {0, 1}) wanted[i].push_back(answers[list][i]);
  }

  const Array x(geometry.layout, dtype, device, a);
  std::optional<Array> y;
  Terms terms{x};
  if (factor != Factor::none) {
    const Layout layout = factor == Factor::alike    ? geometry.layout
                          : factor == Factor::unlike ? random_layout(shape, random)
                                                     : shared_by_outputs(shape, geometry.axes);
    terms.b = ConstView(y.emplace(layout, dtype, device, b));
    if (random.one_in(2)) std::swap(terms.a, *terms.b);
  } else if (statistic == Statistic::norm) {
    terms.b = terms.a;
  }
  expect_reduction(terms, statistic, geometry.axes, dense(places.out_shape), results[0], wanted[0]);
  if (!is_float(dtype) || few_cases()) return;
  expect_reduction(terms, statistic, geometry.axes, random_layout(places.out_shape, random),
                   results[1], wanted[1]);
}

class Axes : public OnEveryBackend {
 protected:
  void check_all(std::initializer_list<Geometry> geometries) {
    using enum Statistic;
    Random random(1);
    const auto any = [&](Data data, bool rare) {
      const Factor factor = random.pick(std::array{Factor::alike, Factor::unlike, Factor::shared});
      const Statistic statistic = random.pick(std::array{sum, sum, mean, norm});
      return Variant{statistic, statistic == sum && random.one_in(2) ? factor : Factor::none, data,
                     rare};
    };
    for (const Geometry& geometry : geometries) {
      for (const DType dtype : all_types) {
        std::vector<Variant> variants{{sum, Factor::none, Data::cancelling},
                                      {sum, Factor::alike, Data::cancelling}};
        if (is_float(dtype)) {
          variants.insert(variants.end(), {{sum, Factor::none, Data::ordinary},
                                           {sum, Factor::alike, Data::ordinary},
                                           {norm, Factor::none, random.pick(all_data)},
                                           {mean, Factor::none, random.pick(all_data)},
                                           {sum, Factor::shared, random.pick(all_data)},
                                           any(Data::cancelling, true),
                                           any(Data::ties, random.one_in(3)),
                                           any(Data::special, false)});
        }
        for (const Variant& variant : variants) {
          if (!takes_next(20)) continue;
          Random own = case_random();
          set_num_threads(static_cast<int>(own.integer(1, 3)));
          check(geometry, variant, dtype, device(), own);
        }
      }
    }
  }
};
INSTANTIATE_ON_EVERY_BACKEND(Axes);

TEST_P(Axes, ShortRows) {
  check_all({{dense({700, 1}), {1}},
             {dense({1030, 2}), {1}},
             {dense({777, 3}), {1}},
             {dense({1024, 4}), {1}},
             {dense({515, 5}), {1}},
             {dense({300, 8}), {1}},
             {dense({601, 16}), {1}},
             {dense({259, 49}), {1}},
             {dense({70, 128}), {1}},
             {dense({67, 200}, 1), {1}}});
}

TEST_P(Axes, LongRows) {
  check_all({{dense({37, 1024}), {1}},
             {dense({9, 1031}), {1}},
             {{{5, 4099}, {4104, 1}}, {1}},
             {dense({2, 70001}), {1}},
             {dense({3, 40960}), {1}}});
}

TEST_P(Axes, Columns) {
  check_all({{dense({2, 2048}), {0}},
             {dense({5, 1027}), {0}},
             {dense({49, 256}), {0}},
             {dense({301, 72}), {0}},
             {dense({130, 130}, 1), {0}},
             {dense({1100, 64}), {0}},
             {dense({3, 70, 40}), {1}}});
}

TEST_P(Axes, NarrowColumns) {
  check_all({{dense({30001, 2}), {0}},
             {dense({9000, 3}), {0}},
             {dense({10000, 8}), {0}},
             {dense({2049, 17}), {0}},
             {dense({50, 100, 4}), {1}}});
}

TEST_P(Axes, SeveralSummedAxes) {
  check_all({{dense({6, 5, 16, 24}), {0, 2, 3}},
             {dense({33, 6, 7, 7}), {0, 2, 3}},
             {ordered({6, 16, 9, 11}, {0, 2, 3, 1}), {0, 2, 3}},
             {dense({9, 4, 30, 16}), {0, 2}},
             {dense({2, 3, 2, 3, 2, 3, 2, 3}), {1, 3, 5, 7}},
             {dense({40, 9}), {}},
             {dense({70, 90}), {0, 1}}});
}

TEST_P(Axes, SteppedAndReversed) {
  check_all({{{{40, 96}, {-96, -1}}, {1}},
             {{{96, 40}, {-40, -1}}, {0}},
             {{{30, 257}, {520, 2}}, {1}},
             {{{257, 30}, {-100, 3}}, {0}}});
}

TEST_P(Axes, AnyLayoutWithRepeatedElements) {
  for (int round = 0; round < 400; ++round) {
    if (!takes_next(20)) continue;
    Random random = case_random();
    Dims shape;
    Dims axes;
    for (auto rank = random.integer(1, 8); rank > 0; --rank) {
      if (random.one_in(2)) axes.push_back(random.one_in(2) ? shape.size() : -rank);
      shape.push_back(count_of(shape) < 300 ? random.integer(1, random.one_in(5) ? 70 : 9) : 1);
    }
    const DType dtype = random.pick(all_types);
    const auto draw = [&] {
      Layout layout = random_layout(shape, random);
      for (std::int64_t& stride : layout.strides) stride = random.one_in(4) ? 0 : stride;
      return Array(layout, dtype, device(),
                   make_terms(random.pick(all_data), count_of(shape), dtype, random));
    };
    const Array x = draw();
    const Array y = draw();
    const Values a = x.read();
    const Values b = y.read();
    const DType result = is_float(dtype) ? random.pick(float_types) : DType::int64;
    const Layout out = random_layout(TermPlaces(shape, axes).out_shape, random);
    const Statistic statistic = is_float(dtype) ? Statistic::mean : Statistic::sum;
    SCOPED_TRACE("round " + std::to_string(round));
    expect_reduction({x}, statistic, axes, out, result,
                     exact_along(a, nullptr, shape, axes, dtype, statistic, result));
    expect_reduction({x, ConstView(y)}, Statistic::sum, axes, out, result,
                     exact_along(a, &b, shape, axes, dtype, Statistic::sum, result));
  }
}

TEST_P(Axes, EqualTermsDoNotOverflowADigit) {
  // The smallest GPU has 1024 threads, so each gets more than 2^15 terms.
  const std::int64_t count = device().is_cuda() ? scaled(9 << 22, 1 << 10) : 1 << 18;
  for (const DType dtype : {DType::float32, DType::float64}) {
    const double value = 2 - std::ldexp(1, 1 - range_of(dtype).precision);  // all ones
    Tensor memory({count}, dtype, device());
    fill(memory, value);
    for (const Dims& shape : {Dims{2, count / 2}, Dims{count / 1024, 1024}, Dims{count / 4, 4}}) {
      const View x(memory.view().data(), dtype, shape, contiguous_strides(shape), device());
      const Dims axes{shape[0] == 2 ? 1 : 0};
      const std::int64_t length = shape[static_cast<int>(axes[0])];
      expect_reduction({x}, Statistic::sum, axes, dense({count / length}), dtype,
                       Values(count / length, encode(value * static_cast<double>(length), dtype)));
    }
  }
}

TEST_P(Axes, VecdotBroadcastsAndCountsItsAxisInEachOperand) {
  Random random(2);
  const DType dtype = DType::float32;
  const Values a = random.ordinary(3 * 1 * 16, dtype);
  const Values b = random.ordinary(5 * 16, dtype);
  const Values wide_b = broadcast(b, {5, 16}, {3, 5, 16});
  const Values wanted = exact_along(broadcast(a, {3, 1, 16}, {3, 5, 16}), &wide_b, {3, 5, 16}, {2},
                                    dtype, Statistic::sum, dtype);
  Array x(dense({3, 1, 16}), dtype, device(), a);
  Array y(dense({5, 16}), dtype, device(), b);
  Array last(dense({3, 5}), dtype, device());
  vecdot(x, y, -1, last);
  EXPECT_TRUE(same_values(last.read(), wanted, dtype));
  Array first(dense({3, 5}), dtype, device());
  vecdot(x.view().permute({2, 0, 1}), y.view().permute({1, 0}), 0, first);
  EXPECT_TRUE(same_values(first.read(), wanted, dtype));
}

TEST_P(Axes, KnownMeansAndNorms) {
  const auto of = [&](auto reduce, const std::vector<double>& values, DType dtype) {
    const Dims shape{2, std::ssize(values)};
    const Array x({shape, {0, 1}}, dtype, device(),
                  broadcast(encode(values, dtype), {shape[1]}, shape));
    Array rows(dense({2, 1}), dtype, device());
    reduce(x, Dims{1}, rows);
    Array whole(dense({}), dtype, device());
    reduce(ConstView(x).slice(0, 0, 1), whole);
    EXPECT_TRUE(same_values(rows.read(), Values(2, whole.read()[0]), dtype));
    return decode(whole.read()[0], dtype);
  };
  const auto sums = [](auto&&... arguments) { sum(arguments...); };
  const auto means = [](auto&&... arguments) { mean(arguments...); };
  const auto norms = [](auto&&... arguments) { norm(arguments...); };
  EXPECT_EQ(of(norms, {3 * 0x1p-1070, 4 * 0x1p-1070}, DType::float64), 5 * 0x1p-1070);
  EXPECT_EQ(of(norms, {3 * 0x1p1020, -4 * 0x1p1020}, DType::float64), 5 * 0x1p1020);
  EXPECT_EQ(of(norms, {1, -INFINITY}, DType::float32), INFINITY);
  EXPECT_EQ(of(means, {3e38, 3e38}, DType::float32), 3e38F);
  EXPECT_EQ(of(means, {0x1p-149, 0x1p-148}, DType::float32), 0x1p-148);
  EXPECT_TRUE(std::signbit(of(means, {-0x1p-149, 0, 0}, DType::float32)));
  EXPECT_EQ(of(means, std::vector(96 * 96, 1.0), DType::float16), 1);
  // Just past a tie, by a bit that is near the last which the division sees.
  for (int exponent = -129; exponent <= -123 && !few_cases(); ++exponent) {
    const double nudge = std::ldexp(1, exponent);
    EXPECT_EQ(of(means, {3, 3 * 0x1p-24, nudge}, DType::float32), 1 + 0x1p-23);
    EXPECT_EQ(of(means, {3, 3 * 0x1p-53, nudge}, DType::float64), 1 + 0x1p-52);
  }
  EXPECT_EQ(of(sums, {3e38, 3e38, -3e38}, DType::float32), 3e38F);
  EXPECT_EQ(of(sums, {1, 0x1p-24, 0x1p-100}, DType::float32), 1 + 0x1p-23);
  for (const DType dtype : float_types) {
    EXPECT_TRUE(std::isnan(of(means, {}, dtype)));
    for (const auto& zero : {std::vector<double>{}, {-0.0}, {-0.0, -0.0}}) {
      EXPECT_EQ(encode(of(sums, zero, dtype), dtype), 0U);
      EXPECT_EQ(encode(of(norms, zero, dtype), dtype), 0U);
    }
    EXPECT_EQ(encode(of(means, {1.5, -1.5}, dtype), dtype), 0U);
  }
}

TEST_P(Axes, ALongMeanDoesNotDrift) {
  const std::int64_t side = scaled(4096, 32);
  Tensor x({side, side}, DType::float32, device());
  fill(x, 0.1);
  Tensor whole({}, DType::float32, device());
  mean(x, whole);
  EXPECT_EQ(whole.item<float>(), 0.1F);
  Tensor columns({side}, DType::float32, device());
  mean(x, {0}, columns);
  EXPECT_EQ(columns.to_vector<float>(), std::vector(side, 0.1F));
}

/// Past 2^53 a float64 no longer holds the sum, and dividing it would round twice.
TEST_P(Axes, AMeanOfLargeIntegersIsRoundedOnce) {
  Random random(1);
  const Dims shape{600, 3};
  Values values;
  for (std::int64_t i = 0; i < 3 * shape[0]; ++i) {
    const std::int64_t limit = std::int64_t{1} << (48 + i / 3 % 15);
    values.push_back(random.integer(-limit, limit));
  }
  const Array x(dense(shape), DType::int64, device(), values);
  Tensor out({shape[0]}, DType::float64, device());
  mean(x, {1}, out);
  EXPECT_EQ(
      encode(out.to_vector<double>(), DType::float64),
      exact_along(values, nullptr, shape, {1}, DType::int64, Statistic::mean, DType::float64));
}

TEST_P(Axes, EqualProductsDoNotOverflowALimb) {
  // All ones, and a product that lies as high in its limbs as any can. Only a GPU's block adds the
  // limbs of many threads, and one multiprocessor gives each of them over 2^14 terms.
  const std::int64_t count = device().is_cuda() ? scaled(16'000'000, 1000) : 40'000;
  const auto repeated = [&](double value) {
    return Array({{2, count}, {0, 0}}, DType::float64, device(),
                 encode(std::vector{value}, DType::float64));
  };
  const Array a = repeated(0x1.fffffffffffffp+3);
  const Array b = repeated(0x1.fffffffffffffp+0);
  Tensor out({2}, DType::float64, device());
  const PretendedGpu pretended(kit::DeviceLimits{1});
  const detail::ForceExactPass forced;
  vecdot(a, b, 1, out);
  // The product is 32 - 2^-47 + 2^-101, and that last part is far too small to matter.
  const double wanted = (32 - 0x1p-47) * static_cast<double>(count);
  EXPECT_EQ(out.to_vector<double>(), std::vector(2, wanted));
}

TEST_P(Axes, BadArgumentsLeaveOutUntouched) {
  Array x(dense({3, 4}), DType::float32, device());
  const Array integers(dense({3, 4}), DType::int32, device());
  Array out(dense({3}), DType::float32, device());
  EXPECT_EQ(message_of<IndexError>([&] { sum(x, {2}, out); }),
            "sum: expected axis within 2 axes, got 2");
  EXPECT_EQ(message_of<ValueError>([&] {
              mean(x, {1, -1}, out);
            }),
            "mean: expected axis to name each axis once, got -1 again");
  EXPECT_EQ(message_of<ValueError>([&] { norm(x, {0}, out); }),
            "norm: expected out to have shape (4,), got (3,)");
  EXPECT_THROW(mean(x, out), ValueError);
  EXPECT_THROW(norm(integers, {1}, out), TypeError);
  EXPECT_THROW(sum(integers, {1}, out), TypeError);
  EXPECT_THROW(vecdot(x, integers, 1, out), TypeError);
  EXPECT_THROW(vecdot(x, x.view().slice(1, 0, 1), 1, out), ValueError);
  EXPECT_THROW(vecdot(x, x.view().slice(0, 0, 2), 1, out), ValueError);
  EXPECT_THROW(vecdot(x, x, -3, out), IndexError);
  EXPECT_THROW(sum(x, {1}, x.view().slice(1, 0, 1)), ValueError);
  EXPECT_THROW(sum(x, {1}, View(out.view().data(), DType::float32, {3}, {0}, device())),
               ValueError);
  EXPECT_TRUE(out.untouched());
  EXPECT_TRUE(x.untouched());
}

}  // namespace
}  // namespace gridstride::test
