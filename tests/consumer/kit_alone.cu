// Instantiates the kit's templates, since a header that is only included hides most of its
// warnings. It is compiled, with flags that are not ours, and not run.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <gridstride/kit/atomic.cuh>
#include <gridstride/kit/grid_launcher.cuh>
#include <gridstride/kit/index_space.hpp>
#include <gridstride/kit/pack.cuh>

namespace kit = gridstride::kit;

template <class T>
__global__ void move_and_add(const T* x, T* y, kit::PackPlan plan,
                             kit::OffsetMap<std::uint32_t, 1> map) {
  __shared__ kit::BlockAdder<T> adder;
  adder.clear();
  const kit::PackReader<T> reader(x + plan.head);
  for (const std::int64_t i : kit::grid_stride(plan.packs)) {
    const kit::Pack<T> pack = reader.finish(reader.fetch(i));
    kit::Pack<T>::narrowed([&](int j) { return pack.wide(j); }).store(y + i * plan.width);
    adder.add(y + map.locate(i).offsets[0], kit::widen(pack[0]));
  }
  adder.flush();
  kit::atomic_add<cuda::thread_scope_system>(y, 1);
  kit::warp_atomic_add(y + plan.edge_index(0), 1);
}

template <class T>
__global__ void add_up(kit::GridTicket ticket, T* values) {
  __shared__ kit::ReduceStorage<T> storage;
  kit::Grid grid(ticket);
  T sum = values[threadIdx.x];
  if (grid.all_sum(sum, storage)) *values = sum;
}
template __global__ void add_up(kit::GridTicket, float*);
template __global__ void add_up(kit::GridTicket, double*);
template __global__ void add_up(kit::GridTicket, std::int64_t*);

template <class T>
__global__ void add_exactly(kit::GridTicket ticket, T* row, kit::AtomicExactSum<T>* total) {
  __shared__ kit::AtomicExactSum<T> storage;
  kit::Grid grid(ticket);
  kit::ExactSum<T> sum;
  sum.add_product(row[0], row[kit::split_row(row, 100).head]);
  kit::block_all_sum(sum, storage);
  total->add(sum.round());
  if (grid.all_sum(sum, storage)) *row = total->round();
}
template __global__ void add_exactly(kit::GridTicket, __half*, kit::AtomicExactSum<__half>*);
template __global__ void add_exactly(kit::GridTicket, double*, kit::AtomicExactSum<double>*);

template <class Index>
__global__ void meet(kit::GridTicket ticket, kit::Divisor<Index> divisor, Index* values) {
  __shared__ kit::ReduceStorage<Index> storage;
  kit::Grid grid(ticket);
  const auto plus = [](Index a, Index b) { return a + b; };
  const auto divide = [&](std::int64_t i) { values[i] = divisor.floor_divmod(values[i]).quotient; };
  Index sum = kit::cluster_all_reduce(*values, plus, storage);
  if (!grid.run_phases(100, divide) || !grid.all_reduce(sum, 0, plus, storage)) return;
  *values = kit::grid_all_reduce(sum, Index{0}, plus, storage, values + 1);
}

template <class T>
void launch_move(const T* x, T* y, std::int64_t count) {
  const std::int64_t stride = 1;
  kit::OffsetMap<std::uint32_t, 1> map;
  map.add_axis(count, &stride);
  kit::launch("move_and_add", move_and_add<T>, kit::plan_grid_stride(count, kit::device_limits()),
              nullptr, x, y, kit::plan_packs(count, sizeof(T), y), map);
}

template <class Index>
void launch_meet(Index* values) {
  kit::GridLauncher launcher;
  launcher.launch("meet", meet<Index>, kit::plan_cooperative(meet<Index>, 100),
                  kit::Divisor<Index>(41), values);
  launcher.finish();
}

template <class... Types>
void launch_moves(void* x, void* y, std::int64_t count) {
  (launch_move(static_cast<Types*>(x), static_cast<Types*>(y), count), ...);
}

void use_the_kit(void* x, void* y, std::int64_t count) {
  launch_moves<gridstride::Float16, gridstride::BFloat16, __half, __nv_bfloat16, float, double,
               std::int32_t, std::int64_t>(x, y, count);
  launch_meet(static_cast<std::uint32_t*>(y));
  launch_meet(static_cast<std::int64_t*>(y));
}
