// The reference's bits on every back end, for random shapes and for those at which a kernel changes
// its ways.
#include <algorithm>

#include "ops/resample/check.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

/// An input's shape, and its spatial sizes after resizing.
using Geometries = std::vector<std::pair<Dims, Dims>>;

class ResampleShapes : public OnEveryBackend {
 protected:
  /// Under `few_cases()`, one case in so many runs.
  static constexpr int thinned = 25;

  /// Each geometry and its reverse, by every filter in both passes. A large one takes a sample of
  /// those.
  void check_resizings(const Geometries& geometries) {
    for (const auto& [shape, sizes] : geometries) {
      std::vector<ResampleCase> variants;
      for (const Resizing& resizing : all_resizings()) {
        const ResampleCase there = resizing_case(shape, sizes, resizing);
        variants.push_back(there);
        variants.push_back({there.output_shape, there.input_shape, resizing});
      }
      check_variants(variants);
    }
  }

  /// Each padding in both passes, by every one of the modes.
  void check_paddings(const std::vector<std::pair<Dims, std::vector<std::int64_t>>>& paddings,
                      std::span<const PadMode> modes = pad_modes) {
    for (const auto& [shape, amounts] : paddings) {
      std::vector<ResampleCase> variants;
      for (const PadMode mode : modes) variants.push_back(padding_case(shape, {amounts, mode, 3}));
      check_variants(variants);
    }
  }

  template <class Draw>
  void check_random(int cases, std::int64_t most, Draw draw) {
    for (int i = 0; i < cases; ++i) {
      if (!takes_next(thinned)) continue;
      Random random(case_random().engine()() + most);
      check_resampling(with_any_pass(draw(most, random), random), device(), random);
    }
  }

 private:
  void check_variants(std::vector<ResampleCase> variants) {
    // The elements that one geometry's cases may have together, and the fewest cases that it gets.
    constexpr std::int64_t budget = 500000;
    constexpr std::int64_t fewest = 4;
    const std::int64_t elements =
        count_of(variants[0].input_shape) + count_of(variants[0].output_shape);
    const std::int64_t rounds = std::clamp(budget / (2 * elements), fewest / 2,
                                           std::max<std::int64_t>(std::ssize(variants), 4));
    std::ranges::shuffle(variants, order_.engine());
    for (std::int64_t i = 0; i < 2 * rounds; ++i) {
      if (!takes_next(thinned)) continue;
      Random random = case_random();
      ResampleCase resampling = variants[i / 2 % std::ssize(variants)];
      resampling.is_backward = i % 2 == 1;
      resampling.dtype = random.one_in(3) ? DType::float32 : random.pick(float_types);
      check_resampling(resampling, device(), random);
    }
  }

  Random order_{1};
};
INSTANTIATE_ON_EVERY_BACKEND(ResampleShapes);

TEST_P(ResampleShapes, SmallRandomResizings) { check_random(500, 1500, random_resizing); }
TEST_P(ResampleShapes, RandomResizings) { check_random(250, 40000, random_resizing); }
TEST_P(ResampleShapes, SmallRandomPaddings) { check_random(200, 1500, random_padding); }
TEST_P(ResampleShapes, RandomPaddings) { check_random(100, 40000, random_padding); }

TEST_P(ResampleShapes, EveryFilterRankPassAndType) {
  const Geometries geometries{{{2, 8, 16}, {40}},
                              {{2, 8, 5, 8}, {9, 16}},
                              {{1, 3, 11, 13}, {4, 6}},
                              {{1, 4, 3, 4, 8}, {5, 7, 16}},
                              {{1, 2, 7, 6, 9}, {3, 4, 5}}};
  for (const auto& [shape, sizes] : geometries) {
    std::vector<ResampleCase> cases;
    for (const Resizing& resizing : all_resizings())
      cases.push_back(resizing_case(shape, sizes, resizing));
    for (const PadMode mode : pad_modes)
      cases.push_back(padding_case(shape, {std::vector<std::int64_t>(2 * sizes.size(), 2), mode}));
    for (ResampleCase& resampling : cases) {
      for (const bool is_backward : {false, true}) {
        for (const DType dtype : all_types) {
          if (!is_float(dtype) && (is_backward || !resampling.picks())) continue;
          if (!takes_next(thinned)) continue;
          Random random = case_random();
          resampling.is_backward = is_backward;
          resampling.dtype = dtype;
          check_resampling(resampling, device(), random);
        }
      }
    }
  }
}

TEST_P(ResampleShapes, ChannelCounts) {
  Geometries geometries;
  for (const std::int64_t channels : {1, 3, 4, 8, 21, 64, 150, 256})
    geometries.push_back({{2, channels, 3, 4}, {6, 8 + channels % 2}});
  check_resizings(geometries);
}

TEST_P(ResampleShapes, RowsOfWholePacks) {
  check_resizings({{{1, 2, 32, 32}, {64, 64}},
                   {{1, 1, 24, 32}, {96, 128}},
                   {{1, 8, 16, 24}, {24, 40}},
                   {{2, 3, 400}, {1600}},
                   {{1, 2, 6, 8, 16}, {12, 16, 32}}});
}

TEST_P(ResampleShapes, OddSizesAndMixedDirections) {
  check_resizings({{{1, 3, 9, 9}, {65, 65}},
                   {{1, 2, 71, 13}, {17, 59}},
                   {{1, 3, 6, 6}, {64, 64}},
                   {{1, 2, 5, 23, 7}, {13, 6, 19}},
                   {{1, 2, 19, 5, 21}, {7, 11, 9}}});
}

TEST_P(ResampleShapes, RatiosNearOne) {
  // The order of a gradient's axes changes at a ratio of 9 to 8.
  check_resizings({{{1, 2, 45, 64}, {44, 65}},
                   {{1, 2, 36, 72}, {32, 64}},
                   {{1, 2, 36, 71}, {32, 64}},
                   {{1, 3, 1001}, {1000}}});
}

TEST_P(ResampleShapes, UnchangedAxesAndSizesOfOne) {
  check_resizings({{{2, 3, 9, 16}, {9, 16}},
                   {{2, 3, 9, 16}, {9, 40}},
                   {{2, 3, 9, 16}, {20, 16}},
                   {{1, 3, 4, 6, 8}, {9, 6, 13}},
                   {{1, 3, 4, 6, 8}, {9, 6, 8}},
                   {{2, 5, 1, 1}, {7, 8}},
                   {{2, 5, 1, 9}, {1, 20}},
                   {{2, 5, 9, 1}, {1, 12}},
                   {{1, 1, 1, 1, 1}, {1, 1, 2}}});
}

TEST_P(ResampleShapes, ManyTinyPlanes) {
  check_resizings({{{33, 37, 2, 2}, {4, 4}},
                   {{7, 64, 3, 3}, {7, 5}},
                   {{1500, 2, 3}, {5}},
                   {{129, 3, 1, 2, 2}, {2, 3, 4}}});
}

TEST_P(ResampleShapes, WideRows) {
  check_resizings({{{1, 1, 2, 4104}, {3, 8208}},
                   {{1, 2, 3, 4099}, {2, 5003}},
                   {{1, 2, 5000}, {20011}},
                   {{1, 1, 2, 2, 2100}, {3, 3, 4200}}});
}

TEST_P(ResampleShapes, PlanesOfSeveralTiles) {
  check_resizings({{{1, 1, 2100, 3}, {4500, 5}},
                   {{1, 1, 130, 136}, {260, 272}},
                   {{1, 3, 37, 33}, {170, 151}},
                   {{1, 1, 300, 3, 4}, {700, 5, 8}},
                   {{1, 1, 20, 22, 24}, {40, 44, 48}}});
}

TEST_P(ResampleShapes, RatiosAroundThatOfALongAxis) {
  check_resizings({{{1, 3, 5}, {160}},
                   {{1, 3, 5}, {161}},
                   {{1, 2, 3, 4}, {96, 128}},
                   {{1, 2, 3, 4}, {97, 9}},
                   {{1, 2, 3, 4}, {7, 129}},
                   {{1, 2, 2, 2}, {65, 72}},
                   {{1, 2, 40, 2}, {9, 67}},
                   {{1, 2, 2, 1, 3}, {3, 33, 5}},
                   {{1, 1, 1, 1, 1}, {33, 34, 35}},
                   {{1, 1, 2, 2, 2}, {48, 40, 64}}});
}

TEST_P(ResampleShapes, SumsOfSeveralChunks) {
  check_resizings({{{1, 2, 1}, {512}},
                   {{1, 2, 1}, {513}},
                   {{1, 3, 1}, {7 * 512 - 9}},
                   {{1, 2, 3}, {5003}},
                   {{1, 4, 2, 2}, {1300, 3}},
                   {{1, 4, 2, 2}, {3, 1300}},
                   {{1, 1, 1}, {70001}}});
}

TEST_P(ResampleShapes, Paddings) {
  check_paddings({{{2, 8, 16, 16}, {1, 1, 1, 1}},
                  {{2, 3, 16, 24}, {8, 8, 4, 4}},
                  {{1, 21, 9, 11}, {10, 10, 8, 8}},
                  {{1, 150, 5, 4}, {0, 3, 2, 0}},
                  {{1, 256, 4, 4}, {0, 0, 1, 2}},
                  {{2, 3, 9, 16}, {0, 0, 0, 0}},
                  {{2, 3, 9, 16}, {-3, 3, 2, -2}},
                  {{2, 3, 9, 16}, {-8, 0, -1, -1}},
                  {{700, 3, 2, 2}, {1, 1, 1, 1}},
                  {{1, 3, 8200}, {3, 3}},
                  {{1, 1, 3, 4101}, {2000, 5, 1, 2}},
                  {{1, 1, 3000, 3}, {1, 2, 700, 1}},
                  {{1, 4, 12, 13, 16}, {1, 1, 1, 1, 1, 1}},
                  {{50}, {7, 49}},
                  {{2, 1, 2, 2, 1, 3, 4, 5}, {1, 2, 3, 0, 2, 2}}});
  check_paddings({{{2, 3, 2, 2, 1, 3, 2, 5}, {1, 0, 0, 1, -1, 1, 2, 0, 0, 0, 1, -1, 0, 1, 1, 1}},
                  {{2, 8, 6, 8}, {0, 0, 0, 0, 8, 4}},
                  {{2, 3, 1}, {5000, 3}}},
                 std::array{PadMode::constant});
}

TEST_P(ResampleShapes, NarrowAndWideReplication) {
  check_paddings({{{2, 3, 5}, {32, 32}},
                  {{2, 3, 5}, {33, 0}},
                  {{2, 3, 1}, {32, 32}},
                  {{2, 3, 1}, {511, 600}},
                  {{1, 8, 4, 6}, {2, 33, 32, 1}},
                  {{1, 8, 4, 6}, {2, 3, 40, 1}},
                  {{1, 3, 4, 6}, {70, -3, -2, 50}},
                  {{1, 3, 4, 6}, {-9, 40, 1, 1}},
                  {{1, 2, 300}, {2600, 1}},
                  {{1, 4, 2, 3, 4}, {7, 8, 2, 7, 8, 11}},
                  {{1, 2, 2, 3, 2}, {1, 1, 35, 0, 2, 1}},
                  {{1, 1, 2, 1, 2}, {33, 1, 0, 34, 2, 35}}},
                 std::array{PadMode::replicate});
}

}  // namespace
}  // namespace gridstride::test
