#include "harness.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <iomanip>
#include <random>
#include <sstream>

#include "random.hpp"
#include "runtime/cuda.hpp"
#include "runtime/threads.hpp"
#include "traverse/streaming.hpp"

namespace gridstride::bench {
namespace {

double seconds_per_call(Device device, const Work& work, int calls) {
  if constexpr (detail::cuda::built) {
    if (device.is_cuda()) return cuda_seconds(work, calls);
  }
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

/// The ways to copy that the limit is the best of.
std::vector<Work> copies(const View& to, const ConstView& from) {
  if constexpr (detail::cuda::built) {
    if (to.device().is_cuda()) return {[=] { cuda_copy(to, from); }};
  }
  const auto threaded = [=](auto copy_bytes) -> Work {
    const std::int64_t bytes = from.count() * size_of(from.dtype());
    return [=] {
      detail::parallel_for(bytes, static_cast<double>(bytes), [&](auto begin, auto end) {
        copy_bytes(static_cast<std::byte*>(to.data()) + begin,
                   static_cast<const std::byte*>(from.data()) + begin, end - begin);
        detail::finish_streaming();
      });
    };
  };
  return {threaded(std::memcpy), threaded(detail::stream_copy)};
}

/// As a string in JSON.
const char* kind_of(Device device) { return device.is_cuda() ? R"("cuda")" : R"("cpu")"; }

}  // namespace

Bench::Bench(Device device, std::vector<std::string> filters)
    : device_(device),
      filters_(std::move(filters)),
      copy_source_(random({device.is_cuda() ? 1 << 28 : 1 << 26}, DType::float32)),
      copy_destination_(copy_source_.shape(), DType::float32, device) {
  const std::vector<Work> ways = copies(copy_destination_, copy_source_);
  const std::vector<double> seconds = median_seconds(ways);
  const auto best = std::min_element(seconds.begin(), seconds.end());
  copy_ = ways[best - seconds.begin()];
  copy_rate_ = copy_rate(*best);
  const Info machine = info();
  const std::string name = device.is_cuda() ? machine.gpus[device.index()].name
                                            : "CPU, " + machine.cpu_instruction_set + ", " +
                                                  std::to_string(machine.num_threads) + " threads";
  std::printf("\n%s: copies at %.1f GB/s\n%-50s %9s %6s  %s\n", name.c_str(), copy_rate_ / 1e9,
              "case", "us", "% copy", "baseline: us (its time over ours)");
}

double Bench::copy_rate(double seconds) const {
  return 8.0 * static_cast<double>(copy_source_.view().count()) / seconds;
}

bool Bench::wants(const std::string& name) const {
  return filters_.empty() || std::any_of(filters_.begin(), filters_.end(), [&](const auto& filter) {
           return name.find(filter) != std::string::npos;
         });
}

std::vector<double> Bench::median_seconds(const std::vector<Work>& works) const {
  // Calls are timed in batches of about 2 ms, taking turns so that drift falls on all alike.
  constexpr int rounds = 11;
  std::vector<int> calls;
  for (const Work& work : works) {
    work();
    calls.push_back(
        static_cast<int>(std::clamp(2e-3 / seconds_per_call(device_, work, 1), 1.0, 200.0)));
  }
  std::vector<std::vector<double>> samples(works.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < works.size(); ++i) {
      samples[i].push_back(seconds_per_call(device_, works[i], calls[i]));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[rounds / 2]);
  }
  return medians;
}

double Bench::row(const std::string& name, double bytes, const Work& ours,
                  const std::function<bool()>& is_right, const std::vector<Baseline>& baselines) {
  ours();
  const bool right = is_right();
  failed_ |= !right;
  std::vector<Work> works{ours};
  for (const Baseline& baseline : baselines) works.push_back(baseline.work);
  works.push_back(copy_);
  const std::vector<double> seconds = median_seconds(works);
  std::printf("%-50s %9.1f ", name.c_str(), seconds[0] * 1e6);
  if (bytes > 0) {
    std::printf("%5.0f%%", 100 * bytes / copy_rate(seconds.back()) / seconds[0]);
  } else {
    std::printf("%6s", "");
  }
  for (std::size_t i = 0; i < baselines.size(); ++i) {
    std::printf("  %s: %.1f (%.3f)", baselines[i].name.c_str(), seconds[i + 1] * 1e6,
                seconds[i + 1] / seconds[0]);
  }
  std::puts(right ? "" : "  WRONG RESULT");
  std::fflush(stdout);

  std::ostringstream json;
  json << (json_rows_.empty() ? "" : ",\n") << R"({"suite":"cpp","case":)" << std::quoted(name)
       << R"(,"device":)" << kind_of(device_) << R"(,"agrees":)" << std::boolalpha << right
       << R"(,"bytes":)" << bytes << R"(,"times":{"gridstride":{"device":)" << seconds[0] * 1e6;
  for (std::size_t i = 0; i < baselines.size(); ++i)
    json << "}," << std::quoted(baselines[i].name) << R"(:{"device":)" << seconds[i + 1] * 1e6;
  json_rows_ += json.str() + "}}}";
  return seconds[0];
}

std::string Bench::json() const {
  const Info machine = info();
  std::ostringstream json;
  json << R"({"info": {"num_threads": )" << machine.num_threads << R"(, "gpus": [)";
  if (device_.is_cuda())
    json << R"({"name": )" << std::quoted(machine.gpus[device_.index()].name) << "}";
  json << R"(]}, "copy_bandwidth": {)" << kind_of(device_) << ": " << copy_rate_ / 1e9
       << "}, \"rows\": [\n"
       << json_rows_ << "\n]}\n";
  return json.str();
}

Tensor Bench::random(const Dims& shape, DType dtype) {
  Tensor tensor(shape, dtype, device_);
  const View view = tensor;
  ++seed_;
  if (device_.is_cpu()) {
    dispatch(dtype, [&]<class T>(T) {
      detail::parallel_for(view.count(), 8.0 * static_cast<double>(view.count()),
                           [&](auto begin, auto end) {
                             for (auto i = begin; i < end; ++i)
                               static_cast<T*>(view.data())[i] = random_value<T>(seed_, i);
                           });
    });
  } else if constexpr (detail::cuda::built) {
    cuda_randomize(view, seed_);
  }
  return tensor;
}

double element(const ConstView& view, const Dims& index) {
  ConstView one = view;
  for (int axis = 0; axis < view.rank(); ++axis) {  // with broadcasting
    const std::int64_t position = index[axis + index.size() - view.rank()];
    one = one.slice(axis, view.shape()[axis] == 1 ? 0 : position, 1);
  }
  const Tensor value = Tensor::from(one, Device::cpu());
  return dispatch(view.dtype(),
                  [&]<class T>(T) { return static_cast<double>(kit::widen(value.item<T>())); });
}

bool holds_at_samples(const Dims& shape, const std::function<bool(const Dims&)>& holds,
                      int samples) {
  std::mt19937_64 engine(1);
  for (int sample = 0; sample < samples; ++sample) {
    Dims index;
    for (const std::int64_t size : shape) {
      index.push_back(sample < 2 ? sample * (size - 1)
                                 : static_cast<std::int64_t>(engine() % size));
    }
    if (!holds(index)) return false;
  }
  return true;
}

double rounded(double value, DType dtype) {
  return dispatch(dtype, [&]<class T>(T) {
    return static_cast<double>(kit::widen(kit::narrow<T>(static_cast<kit::Wide<T>>(value))));
  });
}

}  // namespace gridstride::bench
