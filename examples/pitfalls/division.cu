// Ways to split n = j * d + i: how long each takes, and the first n that it gets wrong.
#include <gridstride/kit/divisor.hpp>
#include <gridstride/kit/range.hpp>
#include <string>

#include "../support.cuh"

using Split = kit::DivMod<int>;

/// All that any way needs, worked out once on the host.
struct By {
  explicit By(int d) : d(d), reciprocal(1.0F / d), divisor(d) {}

  int d;
  float reciprocal;
  kit::Divisor<int> divisor;
};

struct BuiltIn {
  static constexpr const char* name = "% and /";
  static constexpr bool is_exact = true;
  GRIDSTRIDE_HOST_DEVICE static Split split(int n, const By& by) { return {n / by.d, n % by.d}; }
};

struct Reciprocal {
  static constexpr const char* name = "float reciprocal";
  static constexpr bool is_exact = false;
  GRIDSTRIDE_HOST_DEVICE static Split split(int n, const By& by) {
    const int j = static_cast<int>(n * by.reciprocal);
    return {j, n - j * by.d};
  }
};

struct Mixed {
  static constexpr const char* name = "% and reciprocal";
  static constexpr bool is_exact = false;
  GRIDSTRIDE_HOST_DEVICE static Split split(int n, const By& by) {
    const int i = n % by.d;
    return {static_cast<int>((n - i) * by.reciprocal), i};
  }
};

struct KitDivmod {
  static constexpr const char* name = "divmod";
  static constexpr bool is_exact = true;
  GRIDSTRIDE_HOST_DEVICE static Split split(int n, const By& by) { return by.divisor.divmod(n); }
};

struct KitDivmodSmall {
  static constexpr const char* name = "divmod_small";
  static constexpr bool is_exact = true;
  GRIDSTRIDE_HOST_DEVICE static Split split(int n, const By& by) {
    return by.divisor.divmod_small(n);
  }
};

/// The compiler turns a division by a constant into a multiplication by itself.
struct Constant {
  static constexpr const char* name = "% and / by 1000";
  static constexpr bool is_exact = true;
  GRIDSTRIDE_HOST_DEVICE static Split split(int n, const By&) { return {n / 1000, n % 1000}; }
};

struct NoSplit {
  __device__ static Split split(int n, const By&) { return {n, n}; }
};

/// Never launched: machine_code.py counts its instructions, less those with `NoSplit`.
template <class Way>
__global__ void split_once(By by, Split* out) {
  *out = Way::split(out->quotient, by);
}
template __global__ void split_once<NoSplit>(By, Split*);
template __global__ void split_once<BuiltIn>(By, Split*);
template __global__ void split_once<Constant>(By, Split*);
template __global__ void split_once<Reciprocal>(By, Split*);
template __global__ void split_once<Mixed>(By, Split*);
template __global__ void split_once<KitDivmod>(By, Split*);
template __global__ void split_once<KitDivmodSmall>(By, Split*);

namespace {

constexpr int few = 1'000'000;
constexpr int many = 1 << 26;
constexpr int searched = 1 << 30;

/// Aligned, so that a GPU stores it in one instruction.
struct alignas(8) Stored {
  Split split;
};

template <class Way>
GRIDSTRIDE_HOST_DEVICE bool is_wrong(int n, const By& by) {
  const auto [j, i] = Way::split(n, by);
  return i < 0 || i >= by.d || std::int64_t{j} * by.d + i != n;
}

template <class Way>
GRIDSTRIDE_HOST_DEVICE unsigned digest(int n, const By& by) {
  const auto [j, i] = Way::split(n, by);
  return j ^ i;
}

template <class Way>
__global__ void store_splits(By by, int count, Stored* out) {
  for (const int n : kit::grid_stride(count)) out[n] = {Way::split(n, by)};
}

template <class Way>
__global__ void sum_splits(By by, int count, unsigned* out) {
  unsigned sum = 0;
  for (const int n : kit::grid_stride(count)) sum += digest<Way>(n, by);
  out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

template <class Way>
__global__ void find_wrong(By by, int* first) {
  for (const int n : kit::grid_stride(searched)) {
    if (!is_wrong<Way>(n, by)) continue;
    atomicMin(first, n);
    return;
  }
}

struct Gpu {
  template <class Way>
  static double time_stored(const By& by, int count) {
    const DeviceVector<Stored> out(count);
    const kit::LaunchPlan plan = kit::plan_grid_stride(count, kit::device_limits());
    return gpu_microseconds(100, [&] {
      kit::launch("store", store_splits<Way>, plan, nullptr, by, count, out.data());
    });
  }

  template <class Way>
  static double time_summed(const By& by, int count) {
    const kit::LaunchPlan plan = kit::plan_grid_stride(count, kit::device_limits(), 256, 1);
    const DeviceVector<unsigned> out(plan.blocks * plan.threads);
    return gpu_microseconds(
        100, [&] { kit::launch("sum", sum_splits<Way>, plan, nullptr, by, count, out.data()); });
  }

  template <class Way>
  static int first_wrong(const By& by) {
    const DeviceVector<int> first(std::vector<int>{searched});
    kit::launch("find", find_wrong<Way>, kit::plan_grid_stride(searched, kit::device_limits()),
                nullptr, by, first.data());
    return first.read()[0];
  }
};

struct Cpu {
  template <class Way>
  static double time_stored(const By& by, int count) {
    std::vector<Stored> out(count);
    return microseconds([&] {
      const By local = by;  // which the stores cannot alias
      for (int n = 0, end = count; n < end; ++n) out[n] = {Way::split(n, local)};
      keep(out.data());
    });
  }

  template <class Way>
  static double time_summed(const By& by, int count) {
    return microseconds([&] {
      unsigned sum = 0;
      for (int n = 0; n < count; ++n) sum += digest<Way>(n, by);
      keep(&sum);
    });
  }

  template <class Way>
  static int first_wrong(const By& by) {
    int n = 0;
    while (n < searched && !is_wrong<Way>(n, by)) ++n;
    return n;
  }

  /// The compiler must assume that this reads and changes all that `data` leads to.
  static void keep(const void* data) { asm volatile("" : : "r"(data) : "memory"); }
};

/// Returns false if an exact way has erred.
template <class Processor, class Way>
bool print_row() {
  By by[] = {By(41), By(1000)};
  Cpu::keep(by);  // a divisor that the compiler knew would become a multiplication
  std::printf("%-17s %12.1f %12.1f %12.1f", Way::name,
              Processor::template time_stored<Way>(by[1], few),
              Processor::template time_stored<Way>(by[1], many),
              Processor::template time_summed<Way>(by[1], many));
  bool has_erred = false;
  for (const By& each : by) {
    if (std::is_same_v<Way, Constant> && each.d != 1000) {
      std::printf(" %12s", "");
      continue;
    }
    const int n = Processor::template first_wrong<Way>(each);
    std::printf(" %12s", n == searched ? "none" : std::to_string(n).c_str());
    has_erred |= n != searched;
  }
  std::puts("");
  return !(Way::is_exact && has_erred);
}

template <class Processor>
bool print_table() {
  std::printf("%-17s %38s %25s\n", "", "microseconds for d = 1000", "first wrong n < 2^30");
  std::printf("%-17s %12s %12s %12s %12s %12s\n", "", "10^6 stored", "2^26 stored", "2^26 summed",
              "d = 41", "d = 1000");
  return print_row<Processor, BuiltIn>() && print_row<Processor, Reciprocal>() &&
         print_row<Processor, Mixed>() && print_row<Processor, KitDivmod>() &&
         print_row<Processor, KitDivmodSmall>() && print_row<Processor, Constant>();
}

}  // namespace

int main() {
  std::puts("Splitting n = j * d + i, on one CPU core");
  if (!print_table<Cpu>()) return EXIT_FAILURE;
  std::puts("");
  return run_on_gpu("Splitting n = j * d + i", print_table<Gpu>);
}
