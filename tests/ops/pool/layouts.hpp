// How the tensors of a pooling can lie in memory.
#pragma once

#include "support/array.hpp"

namespace gridstride::test {

enum class Arrangement { channels_first, channels_last, scattered };
inline constexpr std::array arrangements{Arrangement::channels_first, Arrangement::channels_last,
                                         Arrangement::scattered};

/// The layout of a tensor with `rank` spatial axes. The first two kinds are dense and aligned.
Layout arrange(const Dims& shape, int rank, Arrangement arrangement, Random& random);

/// One-byte winners in guarded memory, dense in the order of `like`'s axes.
class ByteArray {
 public:
  ByteArray(const Layout& like, Device device, const Values& values = {});

  View view();
  /// Fails the test if a guard has changed.
  Values read() const;

 private:
  Layout layout_;
  Array words_;
};

}  // namespace gridstride::test
