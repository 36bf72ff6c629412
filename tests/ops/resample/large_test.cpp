// Tensors too large for the reference. A small case whose source repeats along one axis is
// stretched by more repeats, so that its result is the small result with the middle repeated.
#include <algorithm>
#include <cmath>

#include "ops/resample/cases.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

using enum Interpolation;

/// With this many in the larger tensor, one that is 2.2 times smaller is past 2^32 too, and each of
/// three channels is past 2^31.
constexpr std::int64_t most_elements = std::int64_t{9} << 30;

/// The axis to stretch, and the positions along it after which the input and the output repeat.
/// Nothing lies outside that axis in memory. A period with a factor of 3 shows an offset that
/// wraps.
struct Repeat {
  int axis = 0;
  std::int64_t input_period = 3;
  std::int64_t output_period = 3;
};

/// A small dense tensor, and a large one which has `extra` more copies of its middle period.
class Stretched {
 public:
  Stretched(const Layout& layout, DType dtype, const Values& values, int axis, std::int64_t period,
            std::int64_t extra, Layout (*arrange)(const Dims&, int), const View& memory)
      : small_(layout, dtype, memory.device(), values),
        large_(memory),
        slab_(period * layout.strides[axis]),
        head_((layout.shape[axis] - period) / 2 * layout.strides[axis]),
        tail_(count_of(layout.shape) - head_ - slab_),
        extra_(extra) {
    Dims shape = layout.shape;
    shape[axis] += extra * period;
    large_ = View(memory.data(), dtype, shape, arrange(shape, 0).strides, memory.device());
  }

  const View& large() const { return large_; }

  /// Calls `visit(name, small, large)` for the head, the repeated middle and the tail.
  template <class Visit>
  void for_each_part(Visit visit) {
    const auto part = [](const View& whole, std::int64_t first, const Dims& shape) {
      return View(static_cast<std::byte*>(whole.data()) + first * size_of(whole.dtype()),
                  whole.dtype(), shape, contiguous_strides(shape), whole.device());
    };
    visit("head", part(small_, 0, {head_}), part(large_, 0, {head_}));
    visit("middle", part(small_, head_, {slab_}), part(large_, head_, {extra_ + 1, slab_}));
    visit("tail", part(small_, head_ + slab_, {tail_}),
          part(large_, head_ + (extra_ + 1) * slab_, {tail_}));
  }

 private:
  Array small_;
  View large_;
  std::int64_t slab_;
  std::int64_t head_;
  std::int64_t tail_;
  std::int64_t extra_;
};

class LargeResampling : public OnGpu {
 protected:
  /// Makes room for two tensors of so many bytes, which all of a test's cases fill.
  void reserve(std::int64_t bytes) {
    bytes_ = bytes;
    source_ = Tensor({bytes / 8}, DType::int64, device());
    destination_ = Tensor({bytes / 8}, DType::int64, device());
  }

  /// Both passes, channels-first or channels-last.
  void check(ResampleCase resampling, DType dtype, bool is_last, const Repeat& repeat = {}) {
    resampling.dtype = dtype;
    for (const bool is_backward : {false, true}) {
      resampling.is_backward = is_backward;
      check_pass(resampling, is_last ? channels_last : dense, repeat);
    }
  }

 private:
  void check_pass(const ResampleCase& resampling, Layout (*arrange)(const Dims&, int),
                  const Repeat& repeat) {
    const int axis = repeat.axis;
    const DType dtype = resampling.dtype;
    const Dims& from = resampling.source_shape();
    const Dims& to = resampling.destination_shape();
    std::int64_t from_period = repeat.input_period;
    std::int64_t to_period = repeat.output_period;
    if (resampling.is_backward) std::swap(from_period, to_period);
    const auto room = [&](const Dims& shape, std::int64_t period) {
      return (bytes_ / size_of(dtype) - count_of(shape)) / (count_of(shape) / shape[axis] * period);
    };
    const std::int64_t extra = std::min(room(from, from_period), room(to, to_period));

    Values values = plain_floats(count_of(from), dtype, random_);
    const std::int64_t step = contiguous_strides(from)[axis];
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      if (i / step % from[axis] >= from_period) values[i] = values[i - from_period * step];
    }
    Stretched source(arrange(from, 0), dtype, values, axis, from_period, extra, arrange, source_);
    Stretched destination(arrange(to, 0), dtype, defined_result(resampling, values), axis,
                          to_period, extra, arrange, destination_);
    SCOPED_TRACE(to_string(resampling) + ", stretched to a source of " +
                 to_string(source.large().shape()) + " by " + to_string(source.large().strides()));

    source.for_each_part(
        [](const char*, const View& small, const View& large) { copy(small, large); });
    fill(destination.large(), NAN);
    ASSERT_NO_THROW(resampling.run(source.large(), destination.large()); synchronize(device()));
    Tensor distance({}, DType::float64, device());
    destination.for_each_part([&](const char* name, const View& wanted, const View& got) {
      subtract(got, wanted, got);
      norm(got, distance);
      EXPECT_EQ(distance.item<double>(), 0) << "in the " << name << "; NaN means unwritten";
    });
  }

  Random random_{1};
  std::int64_t bytes_ = 0;
  Tensor source_{{0}, DType::int64};
  Tensor destination_{{0}, DType::int64};
};

TEST_F(LargeResampling, BatchesThatFillTheGpuManyTimes) {
  reserve(128 << 20);
  const std::vector<ResampleCase> cases{
      resizing_case({3, 8, 32, 32}, {64, 64}, {nearest}),
      resizing_case({3, 8, 32, 32}, {64, 64}, {linear}),
      resizing_case({3, 21, 9, 9}, {65, 65}, {.mode = linear, .align_corners = true}),
      resizing_case({3, 150, 6, 8}, {24, 32}, {linear}),
      resizing_case({3, 64, 2, 2}, {4, 4}, {cubic}),
      resizing_case({3, 4, 48, 64}, {96, 128}, {cubic}),
      resizing_case({3, 3, 128, 160}, {28, 35}, {.mode = cubic, .antialias = true}),
      resizing_case({3, 3, 101, 90}, {47, 33}, {linear}),
      resizing_case({3, 8, 6, 8, 16}, {12, 16, 32}, {linear}),
      resizing_case({3, 8, 1000}, {4000}, {linear}),
      resizing_case({3, 8, 1, 2}, {64, 72}, {linear}),
      padding_case({3, 8, 64, 64}, {{1, 1, 1, 1}, PadMode::reflect}),
      padding_case({3, 8, 16, 16, 16}, {{1, 1, 1, 1, 1, 1}, PadMode::replicate}),
      padding_case({3, 5, 7, 9}, {{40, 1, 0, 2}, PadMode::replicate}),
      padding_case({3, 4, 8192}, {{3, 3}, PadMode::circular})};
  for (const ResampleCase& resampling : cases) {
    for (const bool is_last : {false, true}) {
      for (const DType dtype : {DType::float32, DType::bfloat16}) check(resampling, dtype, is_last);
    }
  }
}

TEST_F(LargeResampling, BatchesPast32Bits) {
  reserve(2 * most_elements);
  const std::vector<ResampleCase> cases{
      resizing_case({3, 8, 44, 48}, {64, 72}, {linear}),
      resizing_case({3, 8, 44, 48}, {64, 72}, {nearest}),
      resizing_case({3, 5, 67, 71}, {45, 49}, {.mode = cubic, .antialias = true}),
      resizing_case({3, 8, 8, 2}, {8, 200}, {linear}),
      padding_case({3, 8, 64, 64}, {{1, 1, 1, 1}, PadMode::reflect})};
  for (const ResampleCase& resampling : cases) {
    for (const bool is_last : {false, true}) check(resampling, DType::bfloat16, is_last);
  }
}

TEST_F(LargeResampling, OnePlanePast31Bits) {
  reserve(2 * most_elements);
  for (const std::int64_t channels : {1, 3}) {
    // Doubling has exact coordinates, so its weights repeat.
    check(resizing_case({1, channels, 9, 8000}, {18, 8600}, {linear}), DType::float16, channels > 1,
          {2, 3, 6});
    check(padding_case({1, channels, 9, 8000}, {{2, 1, 1, 2}, PadMode::replicate}), DType::float16,
          channels > 1, {2, 3, 3});
  }
}

TEST_F(LargeResampling, OnePaddedRowPast32Bits) {
  reserve(most_elements);
  check(padding_case({1, 1, 9009}, {{5, 3}, PadMode::reflect}), DType::float16, false,
        {2, 3003, 3003});
}

}  // namespace
}  // namespace gridstride::test
