// The passes in which a thread computes one result at a time, with 64-bit indices: second
// derivatives, and the gradients and unpoolings that no faster kernel can run. Each step is a
// grid-stride loop that applies a functor to every element of the pooled or the unpooled tensor.
//
// - A gradient gathers, for each input, from the outputs that reach it.
// - `max_select` and the gradient of unpooling gather, for each output, from its winner.
// - Unpooling scatters, and where indices repeat the last value must win. So values first claim
//   their positions with an integer atomic max, whose result does not depend on the order of the
//   threads.
#include "gridstride/kit/detail/bits.hpp"
#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "ops/pool/cuda/kernels.hpp"
#include "ops/pool/pointwise.hpp"
#include "runtime/scratch.hpp"

namespace gridstride::detail {
namespace {

template <class Work>
__global__ void at_every_point(const __grid_constant__ Pooling pooling,
                               const __grid_constant__ Sites<std::int64_t> sites, Work work) {
  for (const std::uint64_t index : kit::grid_stride(sites.count)) {
    Site<std::int64_t> site;
    sites.locate(index, site);
    work(pooling, Point{site.batch, site.group, {site.d, site.h, site.w}});
  }
}

template <class T>
struct MeanGradient {
  __device__ void operator()(const Pooling& pooling, const Point& input) const {
    input.in<T>(pooling.destination) = mean_gradient<T>(pooling, input);
  }
};

template <class T>
struct MaxGradient {
  bool few_overlaps;
  __device__ void operator()(const Pooling& pooling, const Point& input) const {
    input.in<T>(pooling.destination) = max_gradient<T>(pooling, input, few_overlaps);
  }
};

struct CheckWinner {
  FaultReporter fault;
  __device__ void operator()(const Pooling& pooling, const Point& output) const {
    if (find_winner(pooling, output).status == Winner::Status::invalid)
      fault.report(bad_winner(pooling, output));
  }
};

template <class T>
struct SelectWinner {
  FaultReporter fault;
  __device__ void operator()(const Pooling& pooling, const Point& output) const {
    if (!select_winner<T>(pooling, output)) fault.report(bad_winner(pooling, output));
  }
};

/// Each value claims its position with its row-major number in the plane, counted from 1. The
/// greatest claim stays, and 0 means none. `claims` is dense, in the memory order of the unpooled
/// tensor.
template <class Claim>
struct ClaimPosition {
  PoolDestination claims;
  FaultReporter fault;
  __device__ void operator()(const Pooling& pooling, const Point& value) const {
    const AxisRule* const axes = pooling.geometry.axes;
    const std::int64_t index = value.in<std::int64_t>(pooling.winners);
    const std::int64_t plane = axes[0].input * axes[1].input * axes[2].input;
    if (index < 0 || index >= plane) return fault.report({index, 0, plane - 1});
    const auto& [d, h, w] = value.position;
    // A plane's claims are evenly spaced, so an index needs no division into coordinates.
    atomicMax(&value.at(0, 0, index).in<Claim>(claims),
              (d * axes[1].output + h) * axes[2].output + w + 1);
  }
};

/// Writes the value that holds the claim on a position, or 0 if there is none.
template <class T, class Claim>
struct TakeClaimedValue {
  PoolDestination claims;
  kit::Divisor<Claim> columns;
  kit::Divisor<Claim> rows;
  __device__ void operator()(const Pooling& pooling, const Point& position) const {
    T value{};
    if (const Claim claim = position.in<Claim>(claims); claim != 0) {
      const auto [rest, w] = columns.divmod(claim - 1);
      const auto [d, h] = rows.divmod(rest);
      const Point source = position.at(d, h, w);
      value = source.in<T>(pooling.source);
    }
    position.in<T>(pooling.destination) = value;
  }
};

class Launcher {
 public:
  Launcher(const PoolLaunch& launch, const PointwisePlan& plan) : launch_(launch), plan_(plan) {}

  template <class T>
  void run() const {
    const Pooling& pooling = launch_.pooling;
    if (pooling.pass == PoolPass::max_backward) {
      over(plan_.pooled, CheckWinner{launch_.fault});
      over(plan_.unpooled, MaxGradient<T>{pooling.geometry.has_few_overlaps()});
    } else if (pooling.pass == PoolPass::mean_backward) {
      if constexpr (kit::is_float<T>) over(plan_.unpooled, MeanGradient<T>{});
    } else if (pooling.pass != PoolPass::unpool) {
      over(plan_.pooled, SelectWinner<T>{launch_.fault});
    } else if (!plan_.wide_claims) {
      unpool<BitsOf<T>, unsigned>();
    } else {
      unpool<BitsOf<T>, unsigned long long>();
    }
  }

 private:
  template <class Work>
  void over(const PointLoop& loop, const Work& work) const {
    kit::launch(launch_.call.name(), at_every_point<Work>, loop.launch,
                launch_.call.stream().handle, launch_.pooling, loop.sites, work);
  }

  template <class T, class Claim>
  void unpool() const {
    const Pooling& pooling = launch_.pooling;
    const AxisRule* const axes = pooling.geometry.axes;

    // 1. Clear one claim for each unpooled element.
    PoolDestination claims;
    std::int64_t stride = pooling.channels_last ? pooling.channels : 1;
    for (int axis = 2; axis >= 0; stride *= axes[axis--].input) claims.strides[axis] = stride;
    claims.channel_stride = pooling.channels_last ? 1 : stride;
    claims.batch_stride = pooling.channels_last ? stride : stride * pooling.channels;
    const std::size_t bytes = claims.batch_stride * pooling.batches * sizeof(Claim);
    const Scratch scratch(launch_.call, bytes);
    claims.data = scratch.as<Claim>();
    cuda::clear(claims.data, bytes, launch_.call);

    // 2. Each value claims its position.
    over(plan_.pooled, ClaimPosition<Claim>{claims, launch_.fault});

    // 3. Each position takes the value that holds its claim.
    over(plan_.unpooled, TakeClaimedValue<T, Claim>{claims, kit::Divisor<Claim>(axes[2].output),
                                                    kit::Divisor<Claim>(axes[1].output)});
  }

  const PoolLaunch& launch_;
  const PointwisePlan& plan_;
};

}  // namespace

void launch_pointwise(const PoolLaunch& launch, const PointwisePlan& plan) {
  dispatch(launch.pooling.dtype, [&]<class T>(T) { Launcher(launch, plan).run<T>(); });
}

}  // namespace gridstride::detail
