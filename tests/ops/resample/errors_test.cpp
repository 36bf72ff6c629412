// What the errors of bad arguments say. The fuzzer checks that every bad call raises one.
#include <cmath>

#include "ops/resample/cases.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

using enum Interpolation;

/// Whether the call raises an `Exception` that names the operator and holds `words`, and writes
/// nothing.
template <class Exception = ValueError>
testing::AssertionResult refuses(const ResampleCase& resampling, const std::string& words) {
  const Array source(dense(resampling.source_shape()), resampling.dtype, Device::cpu());
  Array destination(dense(resampling.destination_shape()), resampling.dtype, Device::cpu());
  const std::string message = message_of<Exception>([&] { resampling.run(source, destination); });
  const std::string name = std::string(resampling.padding() ? "pad" : "interpolate") +
                           (resampling.is_backward ? "_backward: " : ": ");
  if (message.starts_with(name) && message.find(words) != message.npos && destination.untouched())
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << to_string(resampling) << " raised \"" << message << '"';
}

TEST(ResampleErrors, OfResizing) {
  for (const bool is_backward : {false, true}) {
    const auto by = [&](const Resizing& resizing, const Dims& input = {2, 3, 4, 5},
                        const Dims& output = {2, 3, 6, 7}) {
      return ResampleCase{input, output, resizing, DType::float32, is_backward};
    };
    EXPECT_TRUE(refuses(by({static_cast<Interpolation>(5)}),
                        "one of nearest, nearest-exact, linear, cubic, area, got 5"));
    EXPECT_TRUE(refuses(by({.mode = nearest, .align_corners = true}),
                        "align_corners only with a linear or cubic mode, got nearest"));
    EXPECT_TRUE(refuses(by({.mode = area, .antialias = true}),
                        "antialias only with a linear or cubic mode, got area"));
    EXPECT_TRUE(refuses(by({.scale_factors = {2}}), "for each of the 2 spatial axes, or none"));
    for (const double factor : std::vector<double>{NAN, INFINITY, 1e30, 1e-30})
      EXPECT_TRUE(refuses(by({.scale_factors = {2, factor}}), "from 2^-62 to 2^62, got "));
    EXPECT_TRUE(refuses(by({}, {2, 3}, {2, 3}), "1 to 3 spatial axes, got shape (2, 3)"));
    EXPECT_TRUE(refuses(by({}, {1, 1, 1, 1, 1, 2}, {1, 1, 1, 1, 1, 3}), "1 to 3 spatial axes"));
    EXPECT_TRUE(refuses(by({}, {2, 3, 4}), "a size for each of the"));
    EXPECT_TRUE(refuses(by({}, {2, 3, 0, 5}), "spatial sizes of at least 1"));
    EXPECT_TRUE(refuses(by({}, {2, 4, 4, 5}), "(2, 4, "));
  }
}

TEST(ResampleErrors, OfPadding) {
  for (const bool is_backward : {false, true}) {
    const auto by = [&](const Padding& padding, const Dims& input = {2, 3, 4, 5}) {
      ResampleCase resampling = padding_case(input, padding);
      resampling.is_backward = is_backward;
      return resampling;
    };
    EXPECT_TRUE(refuses(by({{1, 1}, static_cast<PadMode>(4)}),
                        "one of constant, reflect, replicate, circular, got 4"));
    EXPECT_TRUE(refuses(by({{1, 1, 1}}), "two amounts of padding for each of at most 4 axes"));
    EXPECT_TRUE(refuses(by({{1, 1, 1, 1, 1, 1, 1, 1}, PadMode::reflect}), "at most 3 axes, got 8"));
    EXPECT_TRUE(refuses(by({{0, 0, 1, 4}, PadMode::reflect}),
                        "less than the axis's size, got padding (1, 4) for axis 2 of size 4"));
    EXPECT_TRUE(refuses(by({{-1, 5}, PadMode::circular}), "to wrap around at most once"));
    EXPECT_TRUE(refuses(by({{1, 1}, PadMode::replicate}, {2, 0}), "an edge to replicate"));
    EXPECT_TRUE(refuses(by({{-6, 3}}), "to crop no more than there is"));
    EXPECT_TRUE(refuses(by({{-(1L << 62), 1L << 62}, PadMode::replicate}), "within 2^60"));
    EXPECT_TRUE(refuses({{5}, {8}, Padding{{1, 1}}, DType::float32, is_backward}, "shape"));
  }
  EXPECT_THROW(padded_shape({5}, {{-3, -3}}), ValueError);
  EXPECT_THROW(padded_shape({-1}, {{1, 1}}), ValueError);
  EXPECT_THROW(padded_shape({1L << 30, 1}, {{1L << 30, 0}}), ValueError);
  EXPECT_THROW(padded_shape({5}, {{1, 1}, static_cast<PadMode>(9)}), ValueError);
}

TEST(ResampleErrors, IntegersAreOnlyMoved) {
  const Dims input{1, 1, 4};
  const Dims output{1, 1, 6};
  constexpr DType whole = DType::int32;
  EXPECT_TRUE(refuses<TypeError>({input, output, Resizing{linear}, whole}, "int32"));
  EXPECT_TRUE(refuses<TypeError>({input, output, Resizing{area}, whole}, "int32"));
  EXPECT_TRUE(refuses<TypeError>({input, output, Resizing{nearest}, whole, true}, "int32"));
  EXPECT_TRUE(refuses<TypeError>({input, output, Padding{{1, 1}}, whole, true}, "int32"));
  EXPECT_TRUE(refuses<TypeError>({input, output, Padding{.amounts = {1, 1}, .value = 0.5}, whole},
                                 "value to be an integer for int32 tensors"));
  EXPECT_TRUE(refuses({input, output, Padding{.amounts = {1, 1}, .value = 1L << 31}, whole},
                      "value to fit in int32"));
}

}  // namespace
}  // namespace gridstride::test
