// The CPU's table of sums, where each destination gets only a few terms, as in a gather's gradient.
#include <algorithm>
#include <cmath>

#include "support/array.hpp"
#include "support/backend.hpp"
#include "support/exact.hpp"
#include "support/terms.hpp"

namespace gridstride::test {
namespace {

std::vector<Backend> instruction_sets() {
  std::vector<Backend> backends = all_backends();
  std::erase_if(backends, [](const Backend& backend) { return backend.device.is_cuda(); });
  return backends;
}

using ScatterTable = OnEveryBackend;
INSTANTIATE_TEST_SUITE_P(, ScatterTable, testing::ValuesIn(instruction_sets()),
                         testing::PrintToStringParamName());

/// The index has the shape of `out`, but for an axis that is `thinning` times shorter. One
/// destination in `rarity` gets terms of the kind `data`.
void check(const Layout& layout, int axis, DType dtype, Data data, int rarity, bool into_zeros,
           Random& random, int thinning = 1) {
  const Dims& shape = layout.shape;
  Dims used = shape;
  used[axis] /= thinning;
  SCOPED_TRACE(to_string(dtype) + " " + to_string(data) + ", axis " + std::to_string(axis) +
               " of " + to_string(layout) + (into_zeros ? " into zeros" : ""));
  Values indices(count_of(used));
  for (Bits& index : indices) index = random.integer(0, shape[axis] - 1);
  const auto destinations = destinations_of(indices, used, axis, shape);
  Values input = random.bits(count_of(shape), dtype);
  if (into_zeros) {
    for (Bits& old : input) old = encode(random.one_in(4) ? -0.0 : 0.0, dtype);
  }
  Values terms(indices.size());
  std::vector<std::vector<Bits*>> slots(input.size());
  for (std::size_t i = 0; i < terms.size(); ++i) slots[destinations[i]].push_back(&terms[i]);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].empty()) continue;
    if (!into_zeros) slots[i].push_back(&input[i]);
    const Data own = random.one_in(rarity) ? data : Data::ordinary;
    Values values = make_terms(own, std::ssize(slots[i]), dtype, random);
    std::ranges::shuffle(values, random.engine());
    if (random.one_in(50)) values[0] = encode(-0.0, dtype);
    for (std::size_t term = 0; term < values.size(); ++term) *slots[i][term] = values[term];
  }

  const Device cpu = Device::cpu();
  Array out(layout, dtype, cpu, input);
  scatter_add(out, axis, Array(dense(used), DType::int64, cpu, indices),
              Array(dense(used), dtype, cpu, terms), out);
  const Values got = out.read();
  ASSERT_TRUE(same_values(got, exact_scatter(input, destinations, terms, 1, dtype), dtype));
  for (std::size_t i = 0; i < got.size(); ++i)
    ASSERT_TRUE(!slots[i].empty() || got[i] == input[i]) << "element " << i << " gets no term";
}

// A table serves one slab after another, and some slabs round while others do not.
TEST_P(ScatterTable, EverySlabIsRightWhateverTheLastOneLeft) {
  const std::pair<Layout, int> cases[] = {
      {dense({5, 1027}), 1},           // a fiber in several parts
      {dense({70, 61}), 1},            // fibers that are one run, and a narrow last slab
      {dense({700, 3}), 1},            // fibers that are shorter than a vector, but one run
      {{{40, 67}, {70, 1}}, 1},        // a run for each fiber
      {dense({3, 9, 150}), 1},         // interleaved fibers, whose runs end inside a slab
      {dense({300, 11}), 0},           // interleaved fibers that are one run
      {ordered({40, 67}, {1, 0}), 1},  // the output in another order than the terms
      {{{200, 13}, {20, 1}}, 0},       // runs of more than one vector, but less than two
      {{{300, 5}, {6, 1}}, 1}};        // runs that are too short for a vector
  for (const auto& [layout, axis] : cases) {
    for (const DType dtype : float_types) {
      for (const Data data : all_data) {
        if (!takes_next()) continue;
        Random random = case_random();
        set_num_threads(static_cast<int>(random.integer(1, 3)));
        for (const bool into_zeros : {true, false})
          check(layout, axis, dtype, data, random.pick(std::array{1, 1000}), into_zeros, random);
      }
    }
  }
}

TEST_P(ScatterTable, EveryWindowGetsItsOwnTerms) {
  struct Case {
    Layout layout;
    int axis;
    int thinning;
    int threads;
  };
  const Case cases[] = {
      {dense({20011}), 0, 1, 3},     // a window for each thread, and a shorter last one
      {dense({2, 9001}), 1, 1, 4},   // several slabs, each with windows
      {dense({700, 19}), 0, 1, 3},   // interleaved fibers, and a narrow last slab
      {{{10007}, {-2}}, 0, 1, 2},    // destinations that run backwards, with gaps
      {dense({140001}), 0, 15, 1},   // windows that one thread takes in turn
      {dense({200001}), 0, 24, 2}};  // few enough terms for a hash table, but for the idle thread
  for (const auto& [layout, axis, thinning, threads] : cases) {
    for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
      for (const Data data : {Data::ordinary, Data::cancelling}) {
        if (!takes_next()) continue;
        Random random = case_random();
        set_num_threads(threads);
        check(layout, axis, dtype, data, 100, random.one_in(2), random, thinning);
      }
    }
  }
}

// A float64 term is added as two halves, and either may be zero or cancel alone.
TEST_P(ScatterTable, BothHalvesOfAFloat64TermCount) {
  constexpr DType dtype = DType::float64;
  const std::array<std::array<double, 3>, 6> sums{{{-0x1p-1074, -0.0, -0.0},
                                                   {-0.0, -0.0, -0.0},
                                                   {1 + 0x1p-52, -1, 0},
                                                   {1 + 0x1p-52, 1, 0x1p-24},
                                                   {2 - 0x1p-52, 2 - 0x1p-52, 2 - 0x1p-51},
                                                   {INFINITY, 1, 1}}};
  constexpr int count = 19;
  const Device cpu = Device::cpu();
  for (const auto& own : sums) {
    Values indices;
    Values terms;
    for (int i = 0; i < 3 * count; ++i) {
      indices.push_back(i % count);
      terms.push_back(encode(own[i / count], dtype));
    }
    const Values input(count, encode(-0.0, dtype));
    const Layout flat = dense({std::ssize(terms)});
    Array out(dense({count}), dtype, cpu, input);
    scatter_add(out, 0, Array(flat, DType::int64, cpu, indices), Array(flat, dtype, cpu, terms),
                out);
    const std::vector<std::int64_t> destinations(indices.begin(), indices.end());
    EXPECT_EQ(out.read(), exact_scatter(input, destinations, terms, 1, dtype)) << own[0];
  }
}

// Rounding first to float64 or to float32 would put these sums on a tie, which then goes to even.
TEST_P(ScatterTable, ASumBesideATieIsRoundedOnce) {
  constexpr int count = 19;
  const Device cpu = Device::cpu();
  Values indices(std::size_t{2} * count);
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = i / 2;
  const Array index(dense({std::ssize(indices)}), DType::int32, cpu, indices);
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32}) {
    const Range range = range_of(dtype);
    const double large = 0x1p14;
    const double half_step = std::ldexp(large, -range.precision);
    for (const double tiny : {std::ldexp(1, range.lowest), 0x1p-20}) {
      for (const double sign : {1.0, -1.0}) {
        // Just above the tie after an even number, and just below the tie after an odd one.
        for (const bool is_below : {false, true}) {
          const double start = sign * (is_below ? large + 2 * half_step : large);
          Values terms(indices.size(), encode(sign * half_step, dtype));
          for (std::size_t i = 0; i < terms.size(); i += 2) terms[i] = encode(start, dtype);
          const Bits nudge = encode(is_below ? -sign * tiny : sign * tiny, dtype);
          Array out(dense({count}), dtype, cpu, Values(count, nudge));
          scatter_add(out, 0, index, Array(dense({std::ssize(terms)}), dtype, cpu, terms), out);
          EXPECT_EQ(out.read(), Values(count, encode(sign * (large + 2 * half_step), dtype)))
              << to_string(dtype) << ", " << start << " and " << tiny;
        }
      }
    }
  }
}

}  // namespace
}  // namespace gridstride::test
