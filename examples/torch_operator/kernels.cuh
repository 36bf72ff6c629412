// y = x * scale[channel] + shift[channel] for a contiguous NCHW tensor. It knows no framework.
#pragma once

#include <cstdint>
#include <gridstride/kit/divisor.hpp>
#include <gridstride/kit/float16.hpp>
#include <gridstride/kit/launch.cuh>
#include <gridstride/kit/pack.cuh>
#include <gridstride/kit/range.hpp>

namespace guide {

namespace kit = gridstride::kit;

template <class T>
struct ScaleShift {
  const T* x;
  const T* scale;
  const T* shift;
  T* y;
  std::int64_t count;
  kit::Divisor<std::int64_t> plane_size;  // H * W
  kit::Divisor<std::int64_t> channels;

  __device__ std::int64_t channel_of(std::int64_t plane) const {
    return channels.divmod_small(plane).remainder;
  }

  __device__ void write_one(std::int64_t i) const {
    const std::int64_t c = channel_of(plane_size.divmod_small(i).quotient);
    y[i] = kit::narrow<T>(fma(kit::widen(x[i]), kit::widen(scale[c]), kit::widen(shift[c])));
  }
};

template <class T>
__global__ void by_elements(ScaleShift<T> job) {
  for (const std::int64_t i : kit::grid_stride(job.count)) job.write_one(i);
}

template <class T>
void launch_by_elements(const ScaleShift<T>& job, cudaStream_t stream) {
  kit::launch("scale_shift", by_elements<T>, kit::plan_grid_stride(job.count, kit::device_limits()),
              stream, job);
}

/// A plane must hold at least a pack, so that a pack meets at most two channels.
template <class T>
__global__ void by_packs(ScaleShift<T> job, kit::PackPlan plan) {
  using Pack = kit::Pack<T>;
  const kit::PackReader<T> reader(job.x + plan.head);
  for (const std::int64_t pack : kit::grid_stride(plan.packs)) {
    const auto fetched = reader.fetch(pack);  // in flight while the channels are found
    const std::int64_t first = plan.head + pack * Pack::width;
    const auto [plane, place] = job.plane_size.divmod_small(first);
    const int left = kit::min<std::int64_t>(job.plane_size.value() - place, Pack::width);
    const std::int64_t c = job.channel_of(plane);
    const std::int64_t next = c + 1 < job.channels.value() ? c + 1 : 0;
    const auto scale = kit::widen(job.scale[c]), next_scale = kit::widen(job.scale[next]);
    const auto shift = kit::widen(job.shift[c]), next_shift = kit::widen(job.shift[next]);
    const Pack x = reader.finish(fetched);
    const Pack y = Pack::narrowed([&](int i) {
      return i < left ? fma(x.wide(i), scale, shift) : fma(x.wide(i), next_scale, next_shift);
    });
    y.store(job.y + first);
  }
  for (const int edge : kit::grid_stride(plan.edges())) job.write_one(plan.edge_index(edge));
}

template <class T>
void launch_by_packs(const ScaleShift<T>& job, cudaStream_t stream) {
  if (job.plane_size.value() < kit::Pack<T>::width) return launch_by_elements(job, stream);
  const void* const inputs[] = {job.x};
  const kit::PackPlan plan = kit::plan_packs(job.count, sizeof(T), job.y, inputs);
  const std::int64_t items = kit::max<std::int64_t>(plan.packs, plan.edges());
  kit::launch("scale_shift", by_packs<T>, kit::plan_grid_stride(items, kit::device_limits()),
              stream, job, plan);
}

}  // namespace guide
