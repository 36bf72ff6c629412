// Launch bounds that suit every architecture.
#pragma once

namespace gridstride::detail {

/// `blocks` of `threads`, or as many as a multiprocessor of the architecture being compiled holds.
/// ptxas ignores a bound that asks for more, and then leaves the registers unlimited.
constexpr int at_most_resident(int blocks, int threads) {
#if __CUDA_ARCH__ == 750
  const int most = 1024 / threads;
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
  const int most = 2048 / threads;
#else
  const int most = 1536 / threads;
#endif
  return blocks < most ? blocks : most;
}

}  // namespace gridstride::detail
