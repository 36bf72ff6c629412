// The GPU's plans, which need no GPU. A plan that falls back on passes is right but slow, and takes
// scratch memory that grows with the tensor, so no test of results would notice it.
#include "ops/resample/cuda/plan.hpp"

#include "ops/resample/cases.hpp"
#include "ops/resample/cuda/tuning.hpp"

namespace gridstride::test {
namespace {

using detail::AxisFilter;
using detail::Filter;
using detail::MovePlan;
using detail::PassesPlan;
using detail::PullPlan;
using detail::PushPlan;
using detail::ResamplingPlan;
using Pulls = std::vector<PullPlan>;
using Pushes = std::vector<PushPlan>;

constexpr kit::DeviceLimits hopper{132, 2048, 227 << 10, 90};
constexpr kit::DeviceLimits turing{40, 1024, 64 << 10, 75};

struct Request {
  Dims input;
  Dims sizes;
  Filter kind = Filter::linear;
  bool antialias = false;
  bool is_backward = false;
  bool is_last = false;
  DType dtype = DType::float32;

  /// Padding is even on both sides.
  ResamplingPlan plan(const kit::DeviceLimits& limits = hopper) const {
    Dims output = input;
    std::vector<AxisFilter> filters;
    for (int axis = 2; axis < input.size(); ++axis) {
      output[axis] = sizes[axis - 2];
      AxisFilter filter{kind, false, antialias || kind == Filter::area, input[axis], output[axis]};
      if (filter.pads()) {
        filter.before = (output[axis] - input[axis]) / 2;
      } else {
        filter.scale = static_cast<float>(input[axis]) / static_cast<float>(output[axis]);
      }
      filters.push_back(filter);
    }
    alignas(256) static std::byte memory;
    const auto view = [&](const Dims& shape) {
      return View(&memory, dtype, shape, (is_last ? channels_last(shape) : dense(shape)).strides);
    };
    return plan_resampling(
        detail::make_resampling(view(is_backward ? output : input), filters, is_backward, 0,
                                view(is_backward ? input : output)),
        limits);
  }

  Request backward() const {
    Request other = *this;
    other.is_backward = true;
    return other;
  }
};

TEST(ResamplePlans, OrdinaryRatiosTakeOneSweepThatFitsTheGpu) {
  const detail::AvoidDirectResizing avoided;
  Random random(1);
  for (int i = 0; i < 4000; ++i) {
    Request request{.input = {random.any_size(7), random.any_size(9)},
                    .kind = random.pick(std::array{Filter::linear, Filter::cubic, Filter::area}),
                    .is_backward = random.one_in(2),
                    .is_last = random.one_in(2),
                    .dtype = random.pick(float_types)};
    const auto rank = static_cast<int>(random.integer(1, request.kind == Filter::cubic ? 2 : 3));
    request.antialias = rank == 2 && random.one_in(3);
    for (int axis = 0; axis < rank; ++axis) {
      std::int64_t small = random.any_size(rank == 3 ? 5 : 8);
      std::int64_t large = random.integer(small + 1, small * (rank == 3 ? 8 : 32));
      if (random.one_in(2)) std::swap(small, large);
      request.input.push_back(small);
      request.sizes.push_back(large);
    }
    const kit::DeviceLimits limits = random.one_in(2) ? hopper : turing;
    SCOPED_TRACE(testing::Message() << "case " << i << ", " << to_string(request.dtype) << " on sm_"
                                    << limits.compute_capability << ": " << to_string(request.input)
                                    << " to " << to_string(request.sizes));
    const ResamplingPlan plan = request.plan(limits);
    EXPECT_TRUE(std::holds_alternative<Pulls>(plan) || std::holds_alternative<Pushes>(plan));
    if (const auto* pushes = std::get_if<Pushes>(&plan)) {
      for (const PushPlan& push : *pushes) {
        ASSERT_LE(push.launch.shared_bytes, limits.shared_bytes_per_block);
        ASSERT_LE(push.launch.threads, detail::most_push_threads);
        ASSERT_LE(push.planes.results * push.middle.span * push.row_pitch,
                  push.launch.threads * detail::push_items(size_of(request.dtype)));
      }
    }
  }
}

TEST(ResamplePlans, AlignedTensorsMoveInPacks) {
  Request request{{32, 256, 64, 64}, {128, 128}};
  EXPECT_TRUE(std::get<Pulls>(request.plan()).at(0).packs_stores);
  EXPECT_EQ(std::get<Pushes>(request.backward().plan()).at(0).width, 4);
  request.is_last = true;
  EXPECT_TRUE(std::get<Pulls>(request.plan()).at(0).packs_channels);
  // Rows of three channels are whole packs, though pixels are not.
  request.input[1] = 3;
  EXPECT_FALSE(std::get<Pulls>(request.plan()).at(0).packs_channels);
  EXPECT_EQ(std::get<Pushes>(request.backward().plan()).at(0).width, 4);
}

TEST(ResamplePlans, PaddedRowsNeedNotBeWholePacks) {
  const Request request{{15, 67, 61, 97}, {63, 99}, Filter::reflect};
  EXPECT_TRUE(std::get<MovePlan>(request.plan()).is_packed);
  EXPECT_TRUE(std::get<MovePlan>(request.backward().plan()).is_packed);
}

TEST(ResamplePlans, TinyPlanesAreSweptWhole) {
  const Request request{{512, 1024, 7, 7}, {14, 14}};
  EXPECT_TRUE(std::get<Pulls>(request.plan()).at(0).slices.sweep.matrix.is_identity());
  EXPECT_TRUE(std::get<Pushes>(request.backward().plan()).at(0).slices.sweep.matrix.is_identity());
}

TEST(ResamplePlans, HugeTensorsStillSweep) {
  const Request batch{{1 << 12, 64, 128, 128}, {256, 256}};
  EXPECT_GT(std::get<Pulls>(batch.plan()).size(), 4);
  EXPECT_GT(std::get<Pushes>(batch.backward().plan()).size(), 4);
  const Request plane{{1, 1, 40000, 40000}, {80000, 80000}};
  EXPECT_EQ(std::get<Pulls>(plane.plan()).size(), 1);
  EXPECT_EQ(std::get<Pushes>(plane.backward().plan()).size(), 1);
}

TEST(ResamplePlans, OnlySmallResizingsAreDirect) {
  const auto is_direct = [](const Request& request) {
    return std::holds_alternative<detail::DirectResizingPlan>(request.plan());
  };
  const Request small{{2, 24, 30, 40}, {60, 80}};
  EXPECT_TRUE(is_direct(small) && is_direct(small.backward()));
  EXPECT_TRUE(is_direct({{1, 2, 8, 9, 10}, {15, 17, 19}}));
  EXPECT_FALSE(is_direct({{64, 24, 30, 40}, {60, 80}}));
  EXPECT_FALSE(is_direct({{1, 1, 400}, {800}}));
  EXPECT_FALSE(is_direct(Request{{1, 1, 4, 4}, {64, 64}}.backward()));
}

TEST(ResamplePlans, OnlyLongSumsTakePasses) {
  const Request request{{80, 21, 2, 2}, {65, 65}};
  EXPECT_TRUE(std::holds_alternative<Pulls>(request.plan()));
  EXPECT_TRUE(std::holds_alternative<PassesPlan>(request.backward().plan()));
}

}  // namespace
}  // namespace gridstride::test
