// The kernels that write the tables. They do all the arithmetic on coordinates, so that the other
// kernels know no filter.
#include "ops/resample/cuda/common.cuh"

namespace gridstride::detail {
namespace {

/// There are few rows, and each takes long. Small blocks spread them over more multiprocessors.
constexpr int table_threads = 64;

template <class Real>
struct TableJobs {
  struct Job {
    AxisMatrix matrix;
    TapTable table;
    /// For antialiasing: one for each output of the filter.
    Real* totals = nullptr;
  };

  Job jobs[3];
  int count = 0;
};

/// The blocks take the jobs in turn. Calls `visit(job, item)` for this thread's items of its job.
template <class Real, class Count, class Visit>
__device__ void for_each_item(const TableJobs<Real>& all, Count count_of, Visit visit) {
  const auto& job = all.jobs[blockIdx.x % all.count];
  const std::int64_t first = std::int64_t{blockIdx.x / all.count} * table_threads + threadIdx.x;
  const std::int64_t step = std::int64_t{gridDim.x / all.count} * table_threads;
  for (std::int64_t item = first; item < count_of(job); item += step) visit(job, item);
}

/// Half a warp adds the weights of one output.
template <class Real>
__global__ void __launch_bounds__(table_threads)
    write_totals(const __grid_constant__ TableJobs<Real> all) {
  using Job = typename TableJobs<Real>::Job;
  for_each_item(
      all,
      [](const Job& job) {
        return job.totals != nullptr ? job.matrix.filter.output_size * partial_sums : 0;
      },
      [](const Job& job, std::int64_t item) {
        const AxisFilter& filter = job.matrix.filter;
        const std::int64_t output = item / partial_sums;
        const auto part = static_cast<int>(item % partial_sums);
        const double sum =
            join_lanes(filter.part_of_total<Real>(output, filter.taps<Real>(output), part));
        if (part == 0) job.totals[output] = AxisFilter::finish_total<Real>(sum);
      });
}

/// A thread writes one weight, and the first of each row writes its band too.
template <class Real>
__global__ void __launch_bounds__(table_threads)
    write_tables(const __grid_constant__ TableJobs<Real> all) {
  using Job = typename TableJobs<Real>::Job;
  for_each_item(
      all, [](const Job& job) { return job.matrix.rows() * job.table.pitch; },
      [](const Job& job, std::int64_t item) {
        const std::int64_t row = item / job.table.pitch;
        const std::int64_t tap = item - row * job.table.pitch;
        const Band band = job.matrix.template band<Real>(row);
        if (tap == 0) job.table.bands[row] = band;
        static_cast<Real*>(job.table.weights)[item] =
            tap < band.count ? job.matrix.weight(row, band.first + tap, job.totals) : 0;
      });
}

template <class Real>
void launch_jobs(const Call& call, void (*kernel)(TableJobs<Real>), const TableJobs<Real>& all,
                 std::int64_t items) {
  kit::LaunchPlan plan = kit::plan_grid_stride(items, cuda::limits(), table_threads);
  plan.blocks *= all.count;
  kit::launch(call.name(), kernel, plan, call.stream().handle, all);
}

template <class Real>
void write_all(const Call& call, const Resampling& problem, std::array<TapTable, max_rank>& tables,
               std::optional<Scratch>& scratch) {
  TableJobs<Real> all;
  std::int64_t most_totals = 0;
  std::int64_t most_weights = 0;
  scratch.emplace(call, [&](ScratchLayout& layout) {
    all.count = 0;
    for (int axis = 0; axis < problem.rank; ++axis) {
      const AxisMatrix& matrix = problem.axes[axis].matrix;
      if (matrix.is_identity() || matrix.filter.pads()) continue;
      auto& job = all.jobs[all.count++];
      job.matrix = matrix;
      layout.place(job.table.bands, matrix.rows());
      job.table.pitch = table_pitch(matrix.most_taps());
      Real* weights = nullptr;
      layout.place(weights, scratch_count(matrix.rows(), job.table.pitch));
      job.table.weights = weights;
      if (matrix.filter.antialias) {
        layout.place(job.totals, matrix.filter.output_size);
        most_totals = std::max(most_totals, matrix.filter.output_size);
      }
      most_weights = std::max(most_weights, scratch_count(matrix.rows(), job.table.pitch));
      tables.at(axis) = job.table;
    }
  });
  launch_jobs(call, write_totals<Real>, all, most_totals * partial_sums);
  launch_jobs(call, write_tables<Real>, all, most_weights);
}

}  // namespace

TapTables::TapTables(const Call& call, const Resampling& problem) {
  (problem.source_type == DType::float64 ? write_all<double> : write_all<float>)(call, problem,
                                                                                 tables_, scratch_);
}

}  // namespace gridstride::detail
