// Seeded random poolings, in families that each exercise a different part of the back ends.
#include <algorithm>
#include <functional>

#include "ops/pool/check.hpp"
#include "ops/pool/cuda/plan.hpp"
#include "support/backend.hpp"
#include "support/code_paths.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(PoolRandom);

enum class Rule { strided, adaptive, fractional };

/// The arguments of every rule for one axis.
struct Axis {
  std::int64_t input;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t output = 1;
};

/// Draws axis number `axis` of `rank`.
using DrawAxis = std::function<Axis(Random&, int rank, int axis)>;

struct Family {
  std::vector<Rule> rules;
  int cases;
  /// A bound on the elements and taps of one case.
  std::int64_t work;
  DrawAxis draw;
};

const std::vector<Rule> all_rules{Rule::strided, Rule::strided, Rule::adaptive, Rule::fractional};

/// An axis whose other arguments are any that suit its size and kernel.
Axis any_axis(Random& random, std::int64_t input, std::int64_t kernel) {
  return {input,
          kernel,
          random.one_in(3) ? kernel : random.integer(1, kernel + 2),
          random.one_in(2) ? 0 : random.integer(0, kernel / 2),
          random.one_in(5) ? random.integer(2, 4) : 1,
          random.integer(1, std::max<std::int64_t>(input - kernel + 1, 1))};
}

std::optional<PoolCase> draw_case(const Family& family, Rule rule, int rank, Random& random) {
  PoolCase pooling{.is_mean = rule != Rule::fractional && random.one_in(2)};
  pooling.dtype = pooling.is_mean ? random.pick(float_types) : random.pick(all_types);
  if (random.one_in(3)) pooling.dtype = random.one_in(2) ? DType::float32 : DType::bfloat16;
  if (!random.one_in(6)) pooling.shape.push_back(random.integer(1, 3));
  pooling.shape.push_back(random.pick(std::array{1, 3, 4, 8, 16, 24, 33, 64}));
  StridedWindows strided{.ceil_mode = random.one_in(3), .count_include_pad = !random.one_in(3)};
  if (random.one_in(6)) strided.divisor_override = random.pick(std::array{1, 3, 8, -7});
  Dims outputs;
  std::int64_t taps = 1;
  const Random same = Random(random.engine()());
  const bool cubic = random.one_in(3);
  for (int index = 0; index < rank; ++index) {
    Random twin = same;
    const Axis axis = family.draw(cubic ? twin : random, rank, index);
    if (rule == Rule::fractional && axis.output + axis.kernel - 1 > axis.input) return {};
    pooling.shape.push_back(axis.input);
    strided.kernel_size.push_back(axis.kernel);
    strided.stride.push_back(axis.stride);
    strided.padding.push_back(axis.padding);
    strided.dilation.push_back(pooling.is_mean ? 1 : axis.dilation);
    outputs.push_back(axis.output);
    taps *= rule == Rule::adaptive ? axis.input / axis.output + 1 : axis.kernel;
  }
  pooling.windows = strided;
  if (rule == Rule::adaptive) pooling.windows = AdaptiveWindows{outputs};
  if (rule == Rule::fractional) pooling.windows = FractionalWindows{strided.kernel_size, outputs};
  const std::int64_t results = count_of(pooling.output_shape());
  if (results == 0 || count_of(pooling.shape) + results + results * taps / 8 > family.work)
    return {};
  return pooling;
}

void check_family(const Family& family, std::uint64_t seed, Device device) {
  for (int index = 0; index < scaled(family.cases, 15) && !testing::Test::HasFailure(); ++index) {
    Random random(seed * 100000 + index);
    const Rule rule = family.rules[index % family.rules.size()];
    const auto rank = static_cast<int>(random.integer(rule == Rule::fractional ? 2 : 1, 3));
    std::optional<PoolCase> pooling;
    while (!pooling) pooling = draw_case(family, rule, rank, random);
    check_pooling(*pooling, device, random);
  }
}

/// Images with windows of 3 or 5 at stride 1, some of which are smaller than a window.
PoolCase any_sliding(Random& random) {
  const std::int64_t side = random.one_in(2) ? 3 : 5;
  StridedWindows windows{{side, side}, {1, 1}};
  windows.count_include_pad = random.one_in(2);
  Dims shape{random.integer(1, 2), random.pick(std::array{1, 3, 8})};
  for (int axis = 0; axis < 2; ++axis) {
    windows.padding.push_back(random.one_in(2) ? side / 2 : random.integer(0, side / 2));
    shape.push_back(side - 2 * windows.padding[axis] +
                    random.integer(0, random.one_in(3) ? 2 : 30));
  }
  return {shape, windows, random.pick(std::array{DType::float32, DType::bfloat16, DType::float16}),
          random.one_in(2)};
}

TEST_P(PoolRandom, SlidingWindows) {
  Random random(13);
  for (int index = 0; index < scaled(40) && !HasFailure(); ++index)
    check_pooling(any_sliding(random), device(), random);
}

TEST_P(PoolRandom, SmallWindows) {
  const auto draw = [](Random& random, int rank, int) {
    return any_axis(random, random.integer(1, random.one_in(2) ? 6 : 72 / rank / rank + 3),
                    random.integer(1, 3));
  };
  check_family({all_rules, 400, 6000, draw}, 1, device());
}

TEST_P(PoolRandom, WindowsThatModelsUse) {
  const auto draw = [](Random& random, int rank, int axis) {
    Axis chosen =
        random.pick(std::array<Axis, 4>{{{0, 2, 2}, {0, 3, 2, 1}, {0, 3, 1, 1}, {0, 3, 2}}});
    chosen.input = axis == rank - 1 ? 8 * random.integer(1, 5) : 2 * random.integer(2, 8);
    chosen.output = random.one_in(2) ? chosen.input / 2 : chosen.input * 7 / 10;
    return chosen;
  };
  check_family({all_rules, 80, 20000, draw}, 2, device());
}

TEST_P(PoolRandom, LargerWindows) {
  const auto draw = [](Random& random, int rank, int) {
    const std::int64_t kernel = random.integer(1, random.one_in(2) ? 7 : 20);
    return any_axis(random, random.integer(kernel / 2 + 1, kernel + 90 / rank / rank), kernel);
  };
  check_family({all_rules, 100, 20000, draw}, 3, device());
}

TEST_P(PoolRandom, WindowsOfManyLeaves) {
  const auto draw = [](Random& random, int rank, int) {
    const std::int64_t input = random.integer(1, std::array{6000, 150, 26}[rank - 1]);
    const std::int64_t output = random.one_in(2) ? 1 : random.integer(2, 7);
    const std::int64_t kernel = std::max<std::int64_t>(input / output, 1);
    return Axis{input, kernel, kernel, random.one_in(4) ? kernel / 4 : 0, 1, output};
  };
  check_family({{Rule::adaptive, Rule::strided, Rule::adaptive, Rule::fractional}, 60, 50000, draw},
               4, device());
}

TEST_P(PoolRandom, SingleLinesThatFold) {
  const auto draw = [](Random& random, int rank, int axis) {
    if (axis < rank - 1) return Axis{.input = random.integer(1, 3), .output = random.integer(1, 3)};
    const std::int64_t kernel = random.pick(std::array{63, 64, 65, 128, 200, 1024, 1025, 2500});
    return Axis{kernel + random.integer(0, 2 * kernel),
                kernel,
                random.integer(kernel / 2, kernel),
                random.integer(0, 9),
                1,
                random.integer(1, 3)};
  };
  check_family({all_rules, 32, 30000, draw}, 5, device());
}

TEST_P(PoolRandom, ManyOverlaps) {
  // The numbers of overlapping windows lie on both sides of 32, of 64 and of 256.
  const std::array<std::vector<int>, 3> kernels{
      {{5, 31, 33, 64, 65, 100, 256, 257}, {4, 5, 6, 7, 8, 9, 13, 16, 17, 20}, {2, 3, 4, 4, 5}}};
  const auto draw = [&](Random& random, int rank, int) {
    const std::int64_t kernel = random.pick(kernels[rank - 1]);
    const std::int64_t input = 2 * kernel + random.integer(0, 30 / rank / rank);
    return Axis{input,
                kernel,
                1,
                random.one_in(2) ? kernel / 2 : 0,
                random.one_in(8) ? 2 : 1,
                input - kernel + 1 - random.integer(0, 1)};
  };
  check_family({{Rule::strided, Rule::strided, Rule::fractional}, 60, 30000, draw}, 6, device());
}

TEST_P(PoolRandom, MovingAveragesWithEitherKindOfDivisor) {
  Random random(15);
  for (const std::int64_t taps : {25, 101}) {
    for (const bool counts_padding : {false, true}) {
      StridedWindows windows{{taps}, {1}, {taps / 2}};
      windows.count_include_pad = counts_padding;
      check_pooling({{2, 8, 150}, windows, random.pick(float_types), true}, device(), random);
    }
  }
}

TEST_P(PoolRandom, MoreOverlapsThanAreAddedInSequence) {
  Random random(14);
  for (const PoolCase& pooling : std::vector<PoolCase>{
           {{1, 2, 9, 10, 12}, StridedWindows{{7, 7, 7}, {1, 1, 1}, {3, 3, 3}}},
           {{1, 5, 700}, StridedWindows{{301}, {1}, {150}}, DType::bfloat16},
           {{2, 1, 23, 41}, StridedWindows{{17, 19}, {1, 1}, {8, 2}}, DType::float64},
           {{1, 1, 40, 44}, StridedWindows{{9, 9}, {1, 1}, {4, 4}, {2, 3}}, DType::int32},
           {{1, 2, 150, 3}, StridedWindows{{131, 2}, {1, 1}, {60, 1}}, DType::float16},
           {{1, 1, 5, 190}, StridedWindows{{3, 90}, {1, 1}, {0, 45}}},
           {{1, 2, 39, 40}, FractionalWindows{{17, 17}, {22, 21}}},
           {{1, 3, 2, 3}, AdaptiveWindows{{45, 50}}},
           {{1, 2, 1, 2},
            AdaptiveWindows{{150, 260}}}}) {  // many more leaves than a team has lanes
    check_pooling(pooling, device(), random);
    if (few_cases()) break;
  }
}

TEST_P(PoolRandom, AdaptiveUpsampling) {
  const auto draw = [](Random& random, int rank, int) {
    const std::int64_t input = random.integer(1, 9);
    return Axis{.input = input,
                .output = random.integer(1, input * std::array{150, 12, 5}[rank - 1])};
  };
  check_family({{Rule::adaptive}, 60, 10000, draw}, 7, device());
}

TEST_P(PoolRandom, PlanesOfSeveralTiles) {
  const auto draw = [](Random& random, int rank, int) {
    const std::int64_t side = std::array{24000, 150, 28}[rank - 1];
    Axis axis = any_axis(random, random.integer(side, side * 3 / 2), random.integer(2, 3));
    axis.stride = std::min(axis.stride, axis.kernel);
    axis.output = random.integer(axis.input / 3, axis.input * 3 / 4);
    return axis;
  };
  check_family({all_rules, 16, 160000, draw}, 8, device());
}

TEST_P(PoolRandom, ManyChannelsOfSeveralTiles) {
  Random random(9);
  const StridedWindows halving{{3, 3}, {2, 2}, {1, 1}};
  for (const PoolCase& pooling : std::vector<PoolCase>{
           {{1, 64, 45, 51}, halving, DType::bfloat16},
           {{1, 40, 9, 14, 23}, FractionalWindows{{2, 2, 2}, {6, 9, 16}}},
           {{1, 72, 37, 40}, FractionalWindows{{3, 2}, {20, 28}}, DType::float16},
           {{1, 32, 50, 56}, StridedWindows{{3, 3}, {1, 1}, {1, 1}}, DType::float32, true},
           {{1, 136, 30, 31}, AdaptiveWindows{{4, 3}}, DType::bfloat16, true},
           {{1, 35, 7, 300}, StridedWindows{{5, 7}, {1, 2}, {2, 3}}, DType::bfloat16},
           {{1, 2, 6, 1500}, StridedWindows{{2, 9}, {1, 1}, {1, 4}}, DType::float32, true},
           {{1, 3, 7, 9, 70},
            StridedWindows{{5, 5, 5}, {1, 1, 1}, {2, 2, 2}},
            DType::float16,
            true},
           {{1, 1, 37, 36}, StridedWindows{{17, 16}, {1, 1}, {8, 8}}},
           {{2, 700, 8, 8}, FractionalWindows{{2, 2}, {5, 5}}},
           {{2, 700, 7, 7}, AdaptiveWindows{{1, 1}}, DType::float16, true}}) {
    check_pooling(pooling, device(), random);
    if (few_cases()) break;
  }
}

/// Tuning gives each GPU strategy only some of the poolings that it can run. These tests give it
/// the others too.
class PoolForced : public OnGpu, public testing::WithParamInterface<detail::PoolStrategy> {
  const detail::ForcePoolStrategy forced_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, PoolForced, testing::ValuesIn(detail::pool_strategies),
                         [](const auto& info) { return name_of(info.param); });

TEST_P(PoolForced, RandomWindowsGiveTheDefinedBits) {
  const auto draw = [](Random& random, int rank, int) {
    const std::int64_t kernel = random.integer(1, random.pick(std::array{2, 3, 8, 20}));
    return any_axis(random, random.integer(kernel / 2 + 1, kernel + 90 / rank / rank), kernel);
  };
  check_family({all_rules, 90, 8000, draw}, 10, device());
}

/// A small GPU gives small tensors the large tiles, long pieces and long strips of large ones.
TEST_P(PoolForced, PlansForASmallGpuGiveTheDefinedBits) {
  const auto draw = [](Random& random, int rank, int) {
    const std::int64_t kernel = random.pick(std::array{2, 3, 3, 5, 9});
    return any_axis(random, random.integer(kernel, kernel + 240 / rank / rank), kernel);
  };
  const PretendedGpu small(kit::DeviceLimits{1});
  check_family({all_rules, 30, 40000, draw}, 12, device());
  Random random(12);
  for (int index = 0; index < scaled(10) && !HasFailure(); ++index)
    check_pooling(any_sliding(random), device(), random);
}

TEST_P(PoolForced, WindowsThatTuningGivesToOthersGiveTheDefinedBits) {
  const std::vector<std::pair<Dims, Windows>> cases{
      {{2, 8, 9, 40}, StridedWindows{{1, 1}, {2, 3}}},              // gaps between single taps
      {{1, 8, 3, 1500}, StridedWindows{{2, 2}}},                    // several strips in a row
      {{2, 16, 16, 48}, StridedWindows{{8, 8}}},                    // few and far apart
      {{1, 8, 14, 30}, StridedWindows{{7, 7}, {1, 1}, {3, 3}}},     // much overlap
      {{1, 3, 13, 14, 7}, StridedWindows{{12, 13, 2}, {1, 1, 1}}},  // ten leaves in a column
      {{2, 8, 197}, AdaptiveWindows{{1}}},                          // a line that folds
      {{1, 4, 5, 100}, AdaptiveWindows{{2, 2}}},                    // wide, with few lines
      {{1, 5, 10, 700}, AdaptiveWindows{{3, 310}}},
      {{2, 8, 49}, AdaptiveWindows{{1}}},          // a single line
      {{1, 8, 3, 5}, AdaptiveWindows{{48, 40}}}};  // each input repeats 16 by 8 times
  Random random(11);
  for (const auto& [shape, windows] : cases) {
    for (const bool is_mean : {false, true}) {
      const DType dtype = random.one_in(2) ? DType::float32 : DType::bfloat16;
      check_pooling({shape, windows, dtype, is_mean}, device(), random);
    }
    if (few_cases()) break;
  }
}

}  // namespace
}  // namespace gridstride::test
