// Solves Poisson's equation on a square by conjugate gradients: in a single launch, and with a
// launch for each step. The solvers share their steps, and differ only in how blocks meet.
#include <cmath>
#include <cuda/std/functional>
#include <gridstride/kit/divisor.hpp>
#include <gridstride/kit/grid_launcher.cuh>
#include <random>

#include "support.cuh"

namespace {

constexpr int threads = 512;
constexpr double tolerance = 1e-8;  // of the residual's norm, relative to b's
constexpr int most_iterations = 20000;

/// A x = b, where A is the five-point Laplacian. Each step covers this thread's share of the
/// points. No pointer is `const __restrict__`: that would allow stale reads after a barrier.
struct System {
  kit::Divisor<int> side;
  int count;
  double b_squared;
  const double* b;
  double* x;
  double* r;
  double* p;
  double* q;

  GRIDSTRIDE_HOST_DEVICE bool goes_on(int iteration, double r_squared) const {
    return iteration < most_iterations && r_squared > tolerance * tolerance * b_squared;
  }

  __device__ void start() const {
    for (const int i : kit::grid_stride(count)) {
      x[i] = 0;
      r[i] = p[i] = b[i];
    }
  }

  /// q = A p. Returns this thread's part of p . q.
  __device__ double multiply() const {
    const int n = side.value();
    double sum = 0;
    for (const int i : kit::grid_stride(count)) {
      const auto [row, column] = side.divmod_small(i);
      const double centre = p[i];
      const double product = 4 * centre - (column > 0 ? p[i - 1] : 0) -
                             (column < n - 1 ? p[i + 1] : 0) - (row > 0 ? p[i - n] : 0) -
                             (row < n - 1 ? p[i + n] : 0);
      q[i] = product;
      sum += centre * product;
    }
    return sum;
  }

  /// Moves along p. Returns this thread's part of r . r.
  __device__ double advance(double alpha) const {
    double sum = 0;
    for (const int i : kit::grid_stride(count)) {
      const double residual = r[i] - alpha * q[i];
      x[i] += alpha * p[i];
      r[i] = residual;
      sum += residual * residual;
    }
    return sum;
  }

  __device__ void turn(double beta) const {
    for (const int i : kit::grid_stride(count)) p[i] = r[i] + beta * p[i];
  }
};

__global__ void solve(kit::GridTicket ticket, System system, int* iterations) {
  __shared__ kit::ReduceStorage<double> storage;
  kit::Grid grid(ticket);
  system.start();
  int iteration = 0;
  for (double r_squared = system.b_squared; system.goes_on(iteration, r_squared); ++iteration) {
    if (!grid.sync()) return;  // the product reads other blocks' p
    double curvature = system.multiply();
    if (!grid.all_sum(curvature, storage)) return;
    double next = system.advance(r_squared / curvature);
    if (!grid.all_sum(next, storage)) return;
    system.turn(next / r_squared);
    r_squared = next;
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) *iterations = iteration;
}

// With a launch for each step, a block leaves its part of a sum in memory, and every block of the
// next launch adds the parts up. So no scalar has to visit the host.

__device__ double block_sum(double value) {
  __shared__ kit::ReduceStorage<double> storage;
  return kit::block_all_reduce(value, cuda::std::plus<double>(), storage);
}

__device__ void leave_part(double value, double* parts) {
  value = block_sum(value);
  if (threadIdx.x == 0) parts[blockIdx.x] = value;
}

__device__ double add_parts(const double* parts) {
  double sum = 0;
  for (const unsigned block : kit::block_stride(gridDim.x)) sum += parts[block];
  return block_sum(sum);
}

__global__ void start_step(System system, double* r_squared) {
  system.start();
  if (blockIdx.x == 0 && threadIdx.x == 0) *r_squared = system.b_squared;
}

__global__ void multiply_step(System system, double* curvatures) {
  leave_part(system.multiply(), curvatures);
}

__global__ void advance_step(System system, const double* r_squared, const double* curvatures,
                             double* squares) {
  leave_part(system.advance(*r_squared / add_parts(curvatures)), squares);
}

__global__ void turn_step(System system, const double* r_squared, const double* squares,
                          double* next) {
  const double sum = add_parts(squares);
  system.turn(sum / *r_squared);
  if (blockIdx.x == 0 && threadIdx.x == 0) *next = sum;
}

class Stepper {
 public:
  explicit Stepper(const System& system)
      : system_(system),
        plan_(kit::plan_grid_stride(system.count, kit::device_limits(), threads, 1)),
        curvatures_(plan_.blocks),
        squares_(plan_.blocks) {}

  /// Fetches the residual after each iteration, to know when to stop. Returns how many it took.
  int solve() const {
    launch(start_step, r_squared(0));
    int iteration = 0;
    for (double fetched = system_.b_squared; system_.goes_on(iteration, fetched);) {
      iterate(iteration++);
      ok(cudaMemcpyAsync(&fetched, r_squared(iteration), sizeof(fetched), cudaMemcpyDeviceToHost,
                         cudaStreamPerThread));
      ok(cudaStreamSynchronize(cudaStreamPerThread));
    }
    return iteration;
  }

  /// The best case for separate launches: one graph, which is told how many iterations it needs.
  cudaGraphExec_t capture(int iterations) const {
    ok(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    launch(start_step, r_squared(0));
    for (int iteration = 0; iteration < iterations; ++iteration) iterate(iteration);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    ok(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    ok(cudaGraphInstantiate(&replay, graph));
    ok(cudaGraphDestroy(graph));
    return replay;
  }

 private:
  template <class Kernel, class... Arguments>
  void launch(Kernel kernel, Arguments... arguments) const {
    kit::launch("step", kernel, plan_, cudaStreamPerThread, system_, arguments...);
  }

  void iterate(int iteration) const {
    launch(multiply_step, curvatures_.data());
    launch(advance_step, r_squared(iteration), curvatures_.data(), squares_.data());
    launch(turn_step, r_squared(iteration), squares_.data(), r_squared(iteration + 1));
  }

  double* r_squared(int iteration) const { return r_squared_.data() + iteration % 2; }

  System system_;
  kit::LaunchPlan plan_;
  DeviceVector<double> curvatures_;
  DeviceVector<double> squares_;
  DeviceVector<double> r_squared_{2};
};

/// |b - A x|^2, worked out afresh on the host.
double residual_squared(int side, const std::vector<double>& b, const std::vector<double>& x) {
  const auto at = [&](int row, int column) {
    return row < 0 || row == side || column < 0 || column == side ? 0 : x[row * side + column];
  };
  double sum = 0;
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column) {
      const double around =
          at(row - 1, column) + at(row + 1, column) + at(row, column - 1) + at(row, column + 1);
      sum += std::pow(b[row * side + column] + around - 4 * at(row, column), 2);
    }
  }
  return sum;
}

bool compare(int side) {
  const int count = side * side;
  std::mt19937 random(side);
  std::vector<double> b(count);
  for (double& value : b) value = std::normal_distribution()(random);
  const double b_squared = residual_squared(side, b, std::vector<double>(count));
  const DeviceVector<double> device_b(b), x(count), r(count), p(count), q(count);
  const System system{kit::Divisor(side), count,    b_squared, device_b.data(),
                      x.data(),           r.data(), p.data(),  q.data()};

  bool all_right = true;
  int iterations = 0;
  const auto measure = [&](const char* name, const auto& solver) {
    ok(cudaMemset(x.data(), 0, count * sizeof(double)));
    const double time = gpu_microseconds(1, solver);
    const double residual = std::sqrt(residual_squared(side, b, x.read()) / b_squared);
    std::printf("%4d x %-4d  %-27s %10d %9.2f %15.2f %9.1e\n", side, side, name, iterations,
                time / 1000, time / iterations, residual);
    all_right &= residual < 2 * tolerance;  // the solvers' running residual drifts a little
  };

  const DeviceVector<int> taken(1);
  kit::GridLauncher launcher(cudaStreamPerThread);
  const kit::LaunchPlan plan = kit::plan_cooperative(solve, kit::ceil_div(count, threads), threads);
  measure("a single launch", [&] {
    launcher.launch("solve", solve, plan, system, taken.data());
    launcher.finish();
    iterations = taken.read()[0];
  });

  const Stepper stepper(system);
  measure("a launch a step", [&] { iterations = stepper.solve(); });
  const cudaGraphExec_t replay = stepper.capture(iterations);
  measure("a launch a step, in a graph", [&] { ok(cudaGraphLaunch(replay, cudaStreamPerThread)); });
  ok(cudaGraphExecDestroy(replay));
  return all_right;
}

}  // namespace

int main() {
  return run_on_gpu("Conjugate gradients in float64", [] {
    std::printf("%-11s  %-27s %10s %9s %15s %9s\n", "points", "solver", "iterations", "ms",
                "us an iteration", "residual");
    bool all_right = true;
    for (const int side : {64, 256, 1024}) all_right &= compare(side);
    return all_right;
  });
}
