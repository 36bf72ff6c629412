#include "scatter/grouping.cuh"

#include <thrust/iterator/counting_iterator.h>

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>
#include <type_traits>

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "runtime/faults.hpp"
#include "runtime/nest_map.hpp"

namespace gridstride::detail {
namespace {

constexpr int listing_items = 4;

struct Listing {
  NestMap<4> entries;
  const void* index;
  const void* source;
  std::int64_t limit;
  std::int64_t key_step;
  std::int64_t first_key;
  std::int64_t lowest_place;
  std::uint32_t* keys;
  void* cargo;
  FaultReporter fault;
};

/// Writes each entry's key and cargo. `Bits` is an unsigned type of a term's size, or void if the
/// cargo is the place.
template <class Index, class Word, class Bits>
__global__ void __launch_bounds__(scatter_threads)
    list_kernel(const __grid_constant__ Listing listing) {
  constexpr std::int64_t tile_size = listing_items * scatter_threads;
  const std::int64_t count = listing.entries.count();
  for (const std::int64_t tile : kit::tile_stride(kit::ceil_div(count, tile_size))) {
    const std::int64_t first = tile * tile_size + threadIdx.x;
    NestMap<4>::Offsets at[listing_items];
    Index indices[listing_items];
    Word cargo[listing_items];
#pragma unroll
    for (int item = 0; item < listing_items; ++item)
      at[item] = listing.entries.locate(kit::min(first + item * scatter_threads, count - 1));
#pragma unroll
    for (int item = 0; item < listing_items; ++item) {
      indices[item] = static_cast<const Index*>(listing.index)[at[item].of[Scatter::index]];
      if constexpr (std::is_void_v<Bits>) {
        cargo[item] = static_cast<Word>(at[item].of[Scatter::source] - listing.lowest_place);
      } else {
        cargo[item] = static_cast<const Bits*>(listing.source)[at[item].of[Scatter::source]];
      }
    }
    bool all_valid = true;
#pragma unroll
    for (int item = 0; item < listing_items; ++item) {
      const bool valid = indices[item] >= 0 && indices[item] < listing.limit;
      all_valid &= valid;
      const auto key = static_cast<std::uint64_t>(
          at[item].of[Scatter::key] + (valid ? indices[item] : 0) * listing.key_step -
          listing.first_key);
      const std::int64_t entry = first + item * scatter_threads;
      if (entry >= count) continue;
      listing.keys[entry] = kit::min(key, std::uint64_t{keys_per_sort});
      static_cast<Word*>(listing.cargo)[entry] = cargo[item];
    }
    if (!all_valid) listing.fault.report();
  }
}

template <class Index>
auto list_kernel_for(const ScatterPlan& plan, int element_size) {
  using std::uint16_t, std::uint32_t, std::uint64_t;
  if (plan.cargo == Cargo::place) {
    return plan.cargo_bytes == 4 ? list_kernel<Index, uint32_t, void>
                                 : list_kernel<Index, uint64_t, void>;
  }
  return element_size == 2   ? list_kernel<Index, uint32_t, uint16_t>
         : element_size == 4 ? list_kernel<Index, uint32_t, uint32_t>
                             : list_kernel<Index, uint64_t, uint64_t>;
}

struct StartsPiece {
  SortedRows sorted;
  __device__ bool operator()(std::int64_t row) const { return sorted.starts_piece(row); }
};

}  // namespace

Grouping::Grouping(const Call& call, const Scatter& scatter, const ScatterPlan& plan)
    : call_(call), scatter_(scatter), plan_(plan) {
  std::size_t sort_bytes = 0;
  cut(nullptr, workspace_bytes_, sort(nullptr, sort_bytes));
  workspace_bytes_ = std::max(workspace_bytes_, sort_bytes);
}

void Grouping::place(ScratchLayout& layout) {
  for (std::uint32_t*& keys : keys_) layout.place(keys, plan_.entries);
  for (std::byte*& cargo : cargo_) layout.place(cargo, plan_.entries * plan_.cargo_bytes);
  layout.place(starts_, plan_.pieces + 1);
  layout.place(start_count_, 1);
  layout.place(workspace_, static_cast<std::int64_t>(workspace_bytes_));
}

Pieces Grouping::run(std::int64_t first_key) {
  list_entries(first_key);
  const SortedRows sorted = sort(workspace_, workspace_bytes_);
  cut(workspace_, workspace_bytes_, sorted);
  return {sorted, starts_, start_count_};
}

void Grouping::list_entries(std::int64_t first_key) const {
  const auto choose = scatter_.index_dtype == DType::int32 ? list_kernel_for<std::int32_t>
                                                           : list_kernel_for<std::int64_t>;
  const auto tiles = kit::ceil_div<std::int64_t>(plan_.entries, listing_items * scatter_threads);
  kit::launch(call_.name(), choose(plan_, size_of(scatter_.dtype)),
              {std::min(tiles, kit::max_grid_blocks), scatter_threads}, call_.stream().handle,
              Listing{NestMap<4>(scatter_.entries), scatter_.index_data, scatter_.source_data,
                      scatter_.limit, scatter_.key_step, first_key, plan_.lowest_place, keys_[0],
                      cargo_[0], fault_reporter(call_, FaultKind::bad_index, bad_index_message)});
}

SortedRows Grouping::sort(void* workspace, std::size_t& bytes) const {
  const int key_bits = std::clamp(kit::bit_width(scatter_.keys.count() - 1), 1, 32);
  const auto sort_with = [&]<class Word>(Word) {
    cub::DoubleBuffer<std::uint32_t> keys(keys_[0], keys_[1]);
    cub::DoubleBuffer<Word> cargo(reinterpret_cast<Word*>(cargo_[0]),
                                  reinterpret_cast<Word*>(cargo_[1]));
    kit::check_cuda(cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, cargo, plan_.entries, 0,
                                                    key_bits, call_.stream().handle),
                    call_.name());
    return SortedRows{keys.Current(), cargo.Current(), kit::Divisor<std::int64_t>(scatter_.repeats),
                      plan_.rows,     plan_.cuts,      plan_.cut_bits};
  };
  return plan_.cargo_bytes == 4 ? sort_with(std::uint32_t{}) : sort_with(std::uint64_t{});
}

void Grouping::cut(void* workspace, std::size_t& bytes, const SortedRows& sorted) const {
  kit::check_cuda(cub::DeviceSelect::If(workspace, bytes, thrust::counting_iterator<std::int64_t>(0),
                                        starts_, start_count_, plan_.rows + 1, StartsPiece{sorted},
                                        call_.stream().handle),
                  call_.name());
}

}  // namespace gridstride::detail
