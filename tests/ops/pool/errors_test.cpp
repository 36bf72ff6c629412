// Bad arguments, which raise before any write, and bad data, which the GPU raises later.
#include <limits>

#include "ops/pool/layouts.hpp"
#include "ops/pool/reference.hpp"
#include "ops/pool/run_pass.hpp"
#include "ops/pool/windows.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

using detail::PoolPass;

ON_EVERY_BACKEND(PoolErrors);

/// The CPU raises in the call, and the GPU by the end of the wait. Neither raises twice.
template <class Exception, class Call>
void expect_fault(Device device, const std::string& name, Call call) {
  const std::string message = message_of<Exception>([&] {
    call();
    EXPECT_TRUE(device.is_cuda()) << name << " did not raise at once";
    synchronize(device);
  });
  EXPECT_TRUE(message.starts_with(name + ":")) << "from " << name << ": " << message;
  EXPECT_NO_THROW(synchronize(device)) << name << " raised twice";
}

TEST_P(PoolErrors, AbsurdArguments) {
  constexpr std::int64_t huge = std::numeric_limits<std::int64_t>::max() - 4;
  Array x(dense({1, 1, 4, 4, 4}), DType::float32, device());
  Array y(dense({1, 1, 2, 2, 2}), DType::float32, device());
  Array indices(dense({1, 1, 2, 2, 2}), DType::int64, device());
  Array too_few(dense({1, 1, 2, 2, 1}), DType::int64, device());
  const Array no_samples(dense({0, 1, 3}), DType::float32, device());
  const Dims twos{2, 2, 2};
  std::vector<Windows> absurd{FractionalWindows{twos, twos, ConstView(no_samples)},
                              FractionalWindows{{2, 2, 4}, twos},
                              StridedWindows{twos, twos, {0, 0, 2}},
                              StridedWindows{twos, {2, 2}},
                              AdaptiveWindows{{2, 2, -1}},
                              AdaptiveWindows{{2, 2, 3}}};
  for (const std::int64_t size : {std::int64_t{0}, std::int64_t{-1}, huge}) {
    absurd.emplace_back(StridedWindows{{2, size, 2}});
    absurd.emplace_back(StridedWindows{twos, {2, size, 2}});
    absurd.emplace_back(StridedWindows{twos, twos, {}, {1, size, 1}});
    absurd.emplace_back(FractionalWindows{{2, size, 2}, twos});
  }
  for (const Windows& windows : absurd) {
    EXPECT_THROW(max_pool(x, windows, y, indices.view()), ValueError);
    EXPECT_THROW(avg_pool(x, windows, y), ValueError);
    EXPECT_THROW(avg_pool_backward(y, windows, x), ValueError);
  }
  const StridedWindows halves{twos};
  EXPECT_THROW(avg_pool(x, StridedWindows{.kernel_size = twos, .divisor_override = 0}, y),
               ValueError);
  EXPECT_THROW(max_pool(x, halves, y, too_few.view()), ValueError);
  EXPECT_THROW(max_pool_backward(y, too_few, halves, x), ValueError);
  EXPECT_THROW(max_unpool(y, too_few, 3, x), ValueError);
  EXPECT_THROW(max_pool_backward(y, y, halves, x), TypeError);
  EXPECT_THROW(max_pool(x, halves, indices), TypeError);
  EXPECT_THROW(avg_pool(indices, StridedWindows{{1, 1, 2}}, too_few), TypeError);
  EXPECT_THROW(max_pool(x, StridedWindows{{1, 1, 1}}, x), ValueError);
  EXPECT_TRUE(x.untouched() && y.untouched() && indices.untouched() && too_few.untouched());
}

TEST_P(PoolErrors, IndicesOutsideTheirWindows) {
  Random random(1);
  for (const PoolCase& pooling :
       std::vector<PoolCase>{{{2, 8, 12, 16}, StridedWindows{{3, 3}, {2, 2}, {1, 1}}},
                             {{2, 8, 8, 8, 8}, StridedWindows{{2, 2, 2}}, DType::bfloat16},
                             {{1, 2, 130, 140}, StridedWindows{{2, 2}, {3, 3}}},
                             {{1, 3, 24, 24}, StridedWindows{{9, 9}, {1, 1}}},
                             {{1, 3, 11, 12}, StridedWindows{{5, 5}, {1, 1}, {2, 1}}},
                             {{1, 2, 36, 36}, StridedWindows{{17, 17}, {1, 1}}},
                             {{2, 3, 40}, StridedWindows{{3}, {1}, {0}, {2}}, DType::int64},
                             {{2, 8, 30, 30}, AdaptiveWindows{{4, 4}}, DType::float16},
                             {{2, 8, 9, 10, 11}, FractionalWindows{{2, 2, 2}, {6, 7, 7}}}}) {
    const Dims pooled = pooling.output_shape();
    const std::int64_t count = count_of(pooled);
    const std::int64_t area = count_of(pooling.shape) / pooling.shape[0] / pooling.shape[1];
    const std::int64_t width = pooling.shape[pooling.shape.size() - 1];
    const Values good = naive_max(pooling, Values(count_of(pooling.shape), 0)).indices;
    const std::string name = detail::operator_name(PoolPass::max_backward, pooling.windows);
    const std::int64_t any = random.integer(0, count - 1);
    std::vector<std::pair<std::int64_t, std::int64_t>> faults{
        {any, -7},
        {any, area},
        {any, good[any] + (Bits{1} << 32)},
        {0, area - 1},
        {0, width - 1},
        {count - 1, 0},
        {count - 1, std::numeric_limits<std::int64_t>::min()}};
    if (pooling.rank() == 1) faults.emplace_back(0, 1);  // between two dilated taps
    for (const Arrangement arrangement : arrangements) {
      for (const auto& [output, index] : faults) {
        if (few_cases() && !takes_next(7)) continue;
        SCOPED_TRACE(testing::Message()
                     << to_string(pooling) << ", arrangement " << static_cast<int>(arrangement)
                     << ", index " << index << " at output " << output);
        const auto layout = [&](const Dims& shape) {
          return arrange(shape, pooling.rank(), arrangement, random);
        };
        Values bad = good;
        bad[output] = index;
        const Array indices(layout(pooled), DType::int64, device(), bad);
        Array dy(layout(pooled), pooling.dtype, device());
        Array dx(layout(pooling.shape), pooling.dtype, device());
        expect_fault<IndexError>(device(), name,
                                 [&] { max_pool_backward(dy, indices, pooling.windows, dx); });
        expect_fault<IndexError>(device(), name, [&] {
          run_pass(PoolPass::max_select, dx, pooling.windows, dy, ConstView(indices));
        });
        dx.read();
        dy.read();
        if (HasFailure()) return;
      }
    }
  }
}

TEST_P(PoolErrors, OffsetsOutsideTheirWindows) {
  Random random(2);
  const StridedWindows windows{{3, 3}, {2, 2}, {1, 1}};
  for (const Arrangement arrangement : arrangements) {
    for (const Bits offset : {2, 6, 9, 255}) {  // padding leaves the first window 2 by 2
      SCOPED_TRACE(offset);
      Values offsets(2 * 8 * 4 * 4, 0);
      offsets[0] = offset;
      const Layout small = arrange({2, 8, 4, 4}, 2, arrangement, random);
      ByteArray winners(small, device(), offsets);
      const Array dy(small, DType::float32, device());
      const Array dx(arrange({2, 8, 8, 8}, 2, arrangement, random), DType::float32, device());
      expect_fault<IndexError>(device(), "max_pool2d_backward", [&] {
        run_pass(PoolPass::max_backward, dx, windows, dy, winners.view());
      });
      dx.read();
    }
  }
}

TEST_P(PoolErrors, UnpoolingOutsideThePlane) {
  for (const std::int64_t index : {std::int64_t{-7}, std::int64_t{9}, std::int64_t{1} << 32}) {
    SCOPED_TRACE(index);
    const Array indices(dense({2, 1, 2}), DType::int64, device(),
                        {0, static_cast<Bits>(index), 4, 8});
    Array small(dense({2, 1, 2}), DType::float16, device());
    Array large(dense({2, 3, 3}), DType::float16, device());
    expect_fault<IndexError>(device(), "max_unpool2d",
                             [&] { max_unpool(small, indices, 2, large); });
    expect_fault<IndexError>(device(), "max_unpool2d_backward",
                             [&] { max_unpool_backward(large, indices, 2, small); });
    small.read();
    large.read();
  }
}

TEST_P(PoolErrors, SamplesOutsideTheUnitInterval) {
  Random random(3);
  for (const DType type : float_types) {
    for (const double sample : {-0.25, 1.5, 6e4, std::numeric_limits<double>::infinity(),
                                std::numeric_limits<double>::quiet_NaN()}) {
      for (const Arrangement arrangement : arrangements) {
        SCOPED_TRACE(testing::Message() << to_string(type) << " " << sample << ", arrangement "
                                        << static_cast<int>(arrangement));
        Values values(2 * 8 * 3, encode(0.5, type));
        values[random.integer(0, std::ssize(values) - 1)] = encode(sample, type);
        const Array samples(dense({2, 8, 3}), type, device(), values);
        const Array x(arrange({2, 8, 5, 6, 7}, 3, arrangement, random), DType::float32, device());
        Array y(arrange({2, 8, 1, 4, 4}, 3, arrangement, random), DType::float32, device());
        expect_fault<ValueError>(device(), "fractional_max_pool3d", [&] {
          max_pool(x, FractionalWindows{{2, 2, 2}, {1, 4, 4}, ConstView(samples)}, y);
        });
        y.read();
        EXPECT_TRUE(device().is_cuda() || y.untouched());
        if (HasFailure()) return;
      }
    }
  }
}

using PoolFaults = OnGpu;

TEST_F(PoolFaults, AnIndexOutsideAPlaneOfManyTilesIsReported) {
  constexpr std::int64_t count = 1 << 16;
  constexpr std::int64_t area = 8 * count;
  for (const std::int64_t bad : {std::int64_t{-1}, area, (std::int64_t{1} << 32) + 5}) {
    Values positions;
    for (std::int64_t i = 0; i < count; ++i) positions.push_back(i == count - 7 ? bad : 8 * i);
    const Array indices(dense({1, count}), DType::int64, device(), positions);
    const Array small(dense({1, count}), DType::float32, device());
    Array large(dense({1, area}), DType::float32, device());
    expect_fault<IndexError>(device(), "max_unpool1d",
                             [&] { max_unpool(small, indices, 1, large); });
    large.read();
  }
}

TEST_F(PoolFaults, ALaterCallRaisesOnce) {
  const Array indices(dense({1, 2}), DType::int64, device(), {0, 0});
  const Array dy(dense({1, 2}), DType::float32, device());
  Array dx(dense({1, 4}), DType::float32, device());
  const std::string message = message_of<IndexError>([&] {
    max_pool_backward(dy, indices, StridedWindows{{2}}, dx);
    for (int call = 0; call < 1000000; ++call) fill(dx, 0);
  });
  EXPECT_TRUE(message.starts_with("max_pool1d_backward:")) << message;
  fill(dx, 0);
  EXPECT_NO_THROW(synchronize());
  EXPECT_EQ(dx.read(), Values(4, 0));
}

}  // namespace
}  // namespace gridstride::test
