// Poolings so large that GPU threads iterate over several planes, and blocks take several tiles.
// The naive references are too slow for them, so the GPU must give the CPU's bits.
#include "ops/pool/layouts.hpp"
#include "ops/pool/reference.hpp"
#include "ops/pool/run_pass.hpp"
#include "support/backend.hpp"

namespace gridstride::test {
namespace {

using detail::PoolPass;

using LargePooling = OnGpu;

/// One dense tensor on both devices.
class Twins {
 public:
  /// It starts with random positive and negative values, whatever its float type.
  Twins(const Layout& layout, DType dtype, Random& random)
      : layout_(layout),
        dtype_(dtype),
        host_(kit::ceil_div<std::int64_t>(count_of(layout.shape) * size_of(dtype), 8)) {
    for (std::int64_t& word : host_)
      word =
          static_cast<std::int64_t>((random.engine()() & 0x87ff87ff87ff87ff) | 0x3800380038003800);
    gpu_ = Tensor::from(host_, Device::cuda());
  }

  View on(Device device) {
    return {device.is_cpu() ? host_.data() : gpu_.view().data(), dtype_, layout_.shape,
            layout_.strides, device};
  }

  bool agree() const { return gpu_.to_vector<std::int64_t>() == host_; }

 private:
  Layout layout_;
  DType dtype_;
  std::vector<std::int64_t> host_;
  Tensor gpu_{{0}, DType::int64};
};

void check_against_cpu(const PoolCase& pooling, Arrangement arrangement, Random& random) {
  SCOPED_TRACE(to_string(pooling) + (arrangement == Arrangement::channels_last ? ", last" : ""));
  const Layout small = arrange(pooling.output_shape(), pooling.rank(), arrangement, random);
  Twins input(arrange(pooling.shape, pooling.rank(), arrangement, random), pooling.dtype, random);
  Twins output(small, pooling.dtype, random);
  std::optional<Twins> winners;
  if (!pooling.is_mean) winners.emplace(small, DType::int64, random);
  const bool compact = random.one_in(2) && detail::allows_offsets(pooling.shape, pooling.windows);
  const auto run = [&](PoolPass pass) {
    for (const Device device : {Device::cuda(), Device::cpu()}) {
      std::optional<ConstView> stored;
      if (winners) {
        const ConstView view = winners->on(device);
        stored.emplace(view.data(), compact ? detail::byte_dtype : DType::int64, view.shape(),
                       view.strides(), device);
      }
      run_pass(pass, input.on(device), pooling.windows, output.on(device), stored);
    }
    synchronize();
  };
  run(pooling.is_mean ? PoolPass::mean : PoolPass::max);
  EXPECT_TRUE(output.agree());
  EXPECT_TRUE(!winners || winners->agree());
  run(pooling.is_mean ? PoolPass::mean_backward : PoolPass::max_backward);
  EXPECT_TRUE(input.agree());
}

TEST_F(LargePooling, GivesTheBitsOfTheCpu) {
  const StridedWindows halving{{3, 3}, {2, 2}, {1, 1}};
  const StridedWindows keeping{
      .kernel_size = {3, 3}, .stride = {1, 1}, .padding = {1, 1}, .count_include_pad = false};
  const std::vector<std::pair<Dims, Windows>> cases{
      {{3, 16, 150, 70, 66}, FractionalWindows{{2, 2, 2}, {107, 49, 47}}},
      {{37, 41, 93, 101}, FractionalWindows{{3, 3}, {80, 77}}},
      {{1, 5, 301, 70, 203}, StridedWindows{{3, 3, 3}, {2, 2, 2}, {1, 1, 1}}},
      {{53, 64, 112, 112}, halving},
      {{67, 131, 35, 35}, keeping},
      {{45, 72, 56, 64}, StridedWindows{{3, 3}, {1, 1}, {1, 1}}},
      {{1, 3, 3001, 2503}, StridedWindows{{2, 2}}},
      {{33, 24, 20011}, StridedWindows{{4}, {3}, {1}}},
      {{5, 24, 40, 64, 64}, AdaptiveWindows{{7, 7, 7}}},
      {{2, 40, 700, 500}, AdaptiveWindows{{1, 2}}}};
  Random random(1);
  for (const auto& [shape, windows] : cases) {
    for (const bool is_mean : {false, true}) {
      if (is_mean && std::holds_alternative<FractionalWindows>(windows)) continue;
      for (const Arrangement arrangement :
           {Arrangement::channels_first, Arrangement::channels_last}) {
        const DType dtype = random.one_in(2) ? DType::float32 : DType::bfloat16;
        check_against_cpu({shape, windows, dtype, is_mean}, arrangement, random);
      }
    }
  }
}

}  // namespace
}  // namespace gridstride::test
