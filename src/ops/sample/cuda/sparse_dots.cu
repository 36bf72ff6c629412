// The gradient of a sparse matrix's values: an exact dot product of two rows for each term. A team
// of lanes shares the channels of each.
#include "gridstride/kit/launch.cuh"
#include "ops/sample/cuda/sparse_index.cuh"
#include "ops/sample/cuda/warp_sums.cuh"
#include "traverse/float_types.hpp"

namespace gridstride::detail {
namespace sample {
namespace {

constexpr int dot_threads = 256;
/// The loads that a lane has in flight from each row.
constexpr int dot_loads = 4;
/// The channels of a lane. More leave fewer lanes to join, and fewer read longer pieces of a row.
constexpr int dot_lane_channels = 16;

template <class T>
struct DotArguments {
  SparseIndices indices;
  /// The left and the right operand, with their strides between rows and between channels.
  const T* operands[2];
  std::int64_t steps[2][2];
  T* destination;
  std::int64_t destination_step;
  std::int64_t terms;
  std::int64_t channels;
  /// A team has 2^lane_bits lanes.
  int lane_bits;
  bool force_exact;

  __device__ const T* row(int side, std::int64_t index) const {
    return operands[side] + index * steps[side][0];
  }
};

/// The exact pass for one dot product. The whole warp must call it.
template <class T>
__device__ __noinline__ void dot_exactly(const DotArguments<T>& args, std::int64_t term) {
  const T* const left = args.row(0, args.indices.at(0, term));
  const T* const right = args.row(1, args.indices.at(1, term));
  ExactOf<T> sum;
  add_exactly<T>(sum, args.channels, [&](std::int64_t channel) {
    return Factors<kit::Wide<T>>{kit::widen(left[channel * args.steps[0][1]]),
                                 kit::widen(right[channel * args.steps[1][1]])};
  });
  if (lane_of_warp() == 0) args.destination[term * args.destination_step] = take_rounded<T>(sum);
}

template <class T, class Sum, int Width>
__global__ void __launch_bounds__(dot_threads, sizeof(T) == 8 ? 2 : 4)
    dots_kernel(const __grid_constant__ DotArguments<T> args) {
  using Load = kit::Pack<T, Width>;

  // 1. Find the two rows. A term with a bad index has none, and gives zero.
  const std::int64_t thread = std::int64_t{blockIdx.x} * dot_threads + threadIdx.x;
  const std::int64_t term = thread >> args.lane_bits;
  const int lanes = 1 << args.lane_bits;
  const int lane = lane_of_warp() & (lanes - 1);
  const bool has_term = term < args.terms;
  const std::int64_t row = has_term ? args.indices.at(0, term) : -1;
  const std::int64_t column = has_term ? args.indices.at(1, term) : -1;
  const bool has_rows = row >= 0 && column >= 0;
  if (has_term && !has_rows) args.indices.report(term);

  // 2. Fast pass: bound the sum of the products.
  Sum sum{};
  const int spacing = lanes * Width;
  const T* const left = opaque(args.row(0, row));
  const T* const right = opaque(args.row(1, column));
  for (std::int64_t first = lane * Width; has_rows && first < args.channels;
       first += dot_loads * spacing) {
    Load values[dot_loads][2] = {};
#pragma unroll
    for (int i = 0; i < dot_loads; ++i) {
      const std::int64_t channel = first + i * spacing;
      if (channel >= args.channels) continue;
      values[i][0] = Load::load(left + channel * (Width > 1 ? 1 : args.steps[0][1]));
      values[i][1] = Load::load(right + channel * (Width > 1 ? 1 : args.steps[1][1]));
    }
#pragma unroll
    for (int i = 0; i < dot_loads; ++i) {
      if (first + i * spacing >= args.channels) break;
#pragma unroll
      for (int k = 0; k < Width; ++k) sum.add(values[i][0].wide(k), values[i][1].wide(k));
    }
  }
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    sum = sum + shuffled(sum, lane_of_warp() ^ distance);

  // 3. Store a decided result. The whole warp computes each other one exactly.
  const Verdict verdict = sum.verdict({dtype_of<T>});
  const bool is_undecided = has_rows && lane == 0 && (!verdict.decided || args.force_exact);
  if (has_term && lane == 0 && !is_undecided)
    args.destination[term * args.destination_step] = from_bits<T>(verdict.bits);
  for (unsigned rest = __ballot_sync(all_lanes, is_undecided); rest != 0; rest &= rest - 1)
    dot_exactly(args, __shfl_sync(all_lanes, term, lowest_bit(rest)));
}

}  // namespace
}  // namespace sample

void sample_cuda(const Call& call, const SparseDots& problem) {
  using namespace sample;
  const ConstView& left = problem.left;
  const ConstView& right = problem.right;
  dispatch_float(left.dtype(), [&]<class T>(T) {
    constexpr int pack_width = kit::Pack<T>::width;
    const bool loads_packs = has_packed_channels(left) && has_packed_channels(right);
    const std::int64_t channels = left.shape()[1];
    const std::int64_t shares = kit::ceil_div<std::int64_t>(channels, dot_lane_channels);
    const DotArguments<T> args{
        .indices = {call, problem.rows, problem.columns, {left.shape()[0], right.shape()[0]}},
        .operands = {static_cast<const T*>(left.data()), static_cast<const T*>(right.data())},
        .steps = {{left.strides()[0], left.strides()[1]}, {right.strides()[0], right.strides()[1]}},
        .destination = static_cast<T*>(problem.destination.data()),
        .destination_step = problem.destination.strides()[0],
        .terms = problem.rows.count(),
        .channels = channels,
        .lane_bits = kit::bit_width(std::min<std::int64_t>(shares, kit::warp_size) - 1),
        .force_exact = problem.force_exact};
    const std::int64_t blocks =
        kit::ceil_div<std::int64_t>(args.terms, dot_threads >> args.lane_bits);
    const auto kernel = with_first_pass<BoundsOf<T>>([&]<class Sum>(Sum) {
      return loads_packs ? dots_kernel<T, Sum, pack_width> : dots_kernel<T, Sum, 1>;
    });
    kit::launch(call.name(), kernel, kit::LaunchPlan{.blocks = blocks, .threads = dot_threads},
                call.stream().handle, args);
  });
}

}  // namespace gridstride::detail
