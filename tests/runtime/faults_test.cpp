// Bad data: what the message says, and that a bad term reaches no element.
#include <algorithm>

#include "ops/scatter/strategies.hpp"
#include "support/array.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(BadData);

/// The message, without the note that a GPU's has.
template <class Exception, class Call>
std::string fault_of(Device device, Call call) {
  const std::string message = message_of<Exception>([&] {
    call();
    synchronize(device);
  });
  EXPECT_NO_THROW(synchronize()) << "it was raised twice";
  return message.substr(0, message.find(" (found on the GPU"));
}

TEST_P(BadData, MessagesGiveTheOperatorTheValueAndItsBound) {
  const auto integers = [&](const Dims& shape, const Values& values) {
    return Array(dense(shape), DType::int64, device(), values);
  };
  const auto floats = [&](const Dims& shape) {
    return Array(dense(shape), DType::float32, device());
  };
  Array matrix = floats({2, 4});
  EXPECT_EQ(fault_of<IndexError>(
                device(),
                [&] {
                  index_add(matrix, -1, integers({2}, {1, 99}), floats({2, 2}), 1, matrix);
                }),
            "index_add: expected each of index to be at least 0 and less than 4, the size of axis "
            "1, got 99");
  EXPECT_EQ(fault_of<IndexError>(device(),
                                 [&] {
                                   scatter_add(matrix, 0,
                                               integers({1, 2}, {1, static_cast<Bits>(-3)}),
                                               floats({1, 2}), matrix);
                                 }),
            "scatter_add: expected each of index to be at least 0 and less than 2, the size of "
            "axis 0, got -3");

  Array rows = integers({2}, {0, 0});
  Array columns = integers({2}, {0, 0});
  EXPECT_EQ(
      fault_of<ValueError>(
          device(),
          [&] {
            unravel_index(integers({2}, {41, 42}), {7, 6}, std::array{rows.view(), columns.view()});
          }),
      "unravel_index: expected each of indices to lie in the shape, which has 42 elements, got 42");

  Array image = floats({1, 4, 6});
  Array pooled = floats({1, 2, 3});
  EXPECT_EQ(
      fault_of<IndexError>(device(),
                           [&] {
                             max_unpool(pooled, integers({1, 2, 3}, {0, 1, 2, 24, 4, 5}), 2, image);
                           }),
      "max_unpool2d: expected each of indices to lie in the unpooled plane, which has 24 elements, "
      "got 24");
  EXPECT_EQ(fault_of<IndexError>(device(),
                                 [&] {
                                   max_pool_backward(pooled,
                                                     integers({1, 2, 3}, {0, 2, 4, 12, 16, 16}),
                                                     StridedWindows{{2, 2}}, image);
                                 }),
            "max_pool2d_backward: expected each of indices to lie in its output's window, got 16 "
            "for a window with taps from 14 to 21");
  const Array samples(dense({1, 1, 2}), DType::float32, device(),
                      {encode(0.5, DType::float32), encode(-1.25, DType::float32)});
  EXPECT_EQ(fault_of<ValueError>(
                device(),
                [&] {
                  max_pool(image, FractionalWindows{{2, 2}, {2, 3}, ConstView(samples)}, pooled);
                }),
            "fractional_max_pool2d: expected random_samples to lie in [0, 1], got -1.25");

  // The lower bound of one partial sum, with the upper bound of another.
  PartialSum low;
  PartialSum high;
  partial_sum({std::vector{1.5F}}, low);
  partial_sum({std::vector{2.0F}}, high);
  std::copy_n(low.begin(), (partial_sum_words - 2) / 2, high.begin());
  Array one = floats({});
  EXPECT_EQ(fault_of<ValueError>(
                device(), [&] { round_sum(Tensor::from(high, device()), Statistic::sum, one); }),
            "round_sum: expected partial to be exact, or its bounds to decide the result, got "
            "bounds from 1.5 to 2");
}

TEST_P(BadData, TheOneBadWinnerAmongManyIsNamed) {
  Random random(1);
  for (const bool channels_last : {false, true}) {
    for (const Dims& shape : {Dims{3, 20, 6, 6}, Dims{2, 5, 90, 70}}) {
      const Dims small{shape[0], shape[1], shape[2] / 2, shape[3] / 2};
      Values indices;
      for (std::int64_t i = 0; i < count_of(small); ++i)
        indices.push_back(i / small[3] % small[2] * 2 * shape[3] + i % small[3] * 2);
      const Bits first_tap = std::exchange(indices[random.integer(0, count_of(small) - 1)], 77777);
      const Dims order = channels_last ? Dims{0, 2, 3, 1} : Dims{0, 1, 2, 3};
      const Array winners(ordered(small, order), DType::int64, device(), indices);
      const Array gradient(ordered(small, order), DType::float32, device());
      Array result(ordered(shape, order), DType::float32, device());
      const std::string message = fault_of<IndexError>(device(), [&] {
        max_pool_backward(gradient, winners, StridedWindows{{2, 2}}, result);
      });
      EXPECT_TRUE(message.ends_with("got 77777 for a window with taps from " +
                                    std::to_string(first_tap) + " to " +
                                    std::to_string(first_tap + shape[3] + 1)))
          << message;
    }
  }
}

using BadDataOnGpu = OnGpu;

// 256 and 65536 bins fill the sort's digits, and leave no key for a dropped term.
TEST_F(BadDataOnGpu, ABadTermIsDroppedAndTheOthersAreAdded) {
  Random random(2);
  for (const std::int64_t bins : {1, 4, 255, 256, 65536}) {
    for (const std::int64_t width : {1, 3}) {
      const std::int64_t count = random.one_in(3) && bins < 255 ? 5 : 70000;
      const DType dtype = width == 1 && bins == 256 ? DType::float64 : DType::float32;
      Values indices;
      Values terms;
      std::vector<double> sums(bins * width, -0.0);  // which any term at all would make +0
      for (std::int64_t i = 0; i < count; ++i) {
        const bool is_bad = i == 1 || random.one_in(3);
        const std::int64_t bad = random.pick(std::array{bins, 2 * bins - 1, -1L, INT64_MIN});
        const std::int64_t good = random.one_in(4) ? bins - 1 : random.integer(bins / 2, bins - 1);
        indices.push_back(is_bad ? bad : good);
        for (std::int64_t column = 0; column < width; ++column) {
          const auto term = static_cast<double>(random.integer(1, 9));
          terms.push_back(encode(term, dtype));
          if (!is_bad) sums[good * width + column] += term;
        }
      }
      const Array index(dense({count}), DType::int64, device(), indices);
      const Array source(dense({count, width}), dtype, device(), terms);
      Values wanted;
      for (const double sum : sums) wanted.push_back(encode(sum, dtype));
      with_every_strategy(device(), [&] {
        Array out(dense({bins, width}), dtype, device(), Values(bins * width, encode(-0.0, dtype)));
        fault_of<IndexError>(device(), [&] { index_add(out, 0, index, source, 1, out); });
        EXPECT_TRUE(same_values(out.read(), wanted, dtype)) << bins << " bins of " << width;
      });
    }
  }
}

}  // namespace
}  // namespace gridstride::test
