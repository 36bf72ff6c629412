// Timing, random data and tables for the benchmarks.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gridstride/gridstride.hpp"

namespace gridstride::bench {

using Work = std::function<void()>;

struct Baseline {
  std::string name;
  Work work;
};

/// Times cases on one device and prints a row for each.
class Bench {
 public:
  /// Cases run if their name holds one of the `filters`, or if there are none.
  Bench(Device device, std::vector<std::string> filters);

  Device device() const { return device_; }
  bool wants(const std::string& name) const;

  /// Runs `ours` and checks it with `is_right`, then times it, the baselines and a plain copy in
  /// turn. The copy sets the limit; `bytes` counts each input and output once, or is 0 if memory is
  /// not the limit. Returns our time in seconds.
  double row(const std::string& name, double bytes, const Work& ours,
             const std::function<bool()>& is_right, const std::vector<Baseline>& baselines = {});

  /// Normally distributed values, different at each call.
  Tensor random(const Dims& shape, DType dtype);

  /// The rows so far, as a report of the Python benchmarks would hold them.
  std::string json() const;

  /// Whether any row gave a wrong result.
  bool failed() const { return failed_; }

 private:
  std::vector<double> median_seconds(const std::vector<Work>& works) const;
  double copy_rate(double seconds) const;

  Device device_;
  std::vector<std::string> filters_;
  unsigned seed_ = 0;
  Tensor copy_source_;
  Tensor copy_destination_;
  Work copy_;
  double copy_rate_ = 0;
  std::string json_rows_;
  bool failed_ = false;
};

template <class T>
T* pointer(const ConstView& view) {
  return static_cast<T*>(const_cast<void*>(view.data()));
}

inline double bytes_of(const ConstView& view) {
  return static_cast<double>(view.count() * size_of(view.dtype()));
}

/// The first elements of a dense tensor, as a dense tensor of `shape`.
inline View reshaped(const View& dense, const Dims& shape) {
  return {dense.data(), dense.dtype(), shape, contiguous_strides(shape), dense.device()};
}

/// One element of a view on any device, as a double.
double element(const ConstView& view, const Dims& index);

/// Whether `holds(index)` at the first, the last and some random positions of `shape`.
bool holds_at_samples(const Dims& shape, const std::function<bool(const Dims&)>& holds,
                      int samples = 200);

/// Rounds to `dtype` as the elementwise operators do.
double rounded(double value, DType dtype);

// What differs between the devices.
void bench_cpu(Bench& bench);
void bench_cuda(Bench& bench);
void bench_kit(Bench& bench);
double cuda_seconds(const Work& work, int calls);
void cuda_copy(const View& destination, const ConstView& source);
void cuda_randomize(const View& values, unsigned seed);

}  // namespace gridstride::bench
