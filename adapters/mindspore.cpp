// Fractional max pooling as the C functions that MindSpore's ops.Custom loads. docs/mindspore.md
// lists their tensors.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <numeric>
#include <vector>

#include "core/checks.hpp"
#include "gridstride/pool.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {
namespace {

constexpr const char* where = "gridstride.mindspore";

using Shape = std::vector<std::int64_t>;

/// MindSpore's dense tensors: the inputs, then the outputs.
struct Tensors {
  int count;
  void* const* data;
  const int* ranks;
  const std::int64_t* const* shapes;
  const char* const* dtypes;
  Device device;

  Dims shape(int index) const { return Dims(std::span(shapes[index], ranks[index])); }

  View view(int index, const char* name) const {
    const Dims sizes = shape(index);
    checked_count(where, name, sizes);
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64,
                              DType::int32, DType::int64}) {
      if (to_string(dtype) == dtypes[index]) {
        return {data[index], dtype, sizes, contiguous_strides(sizes), device};
      }
    }
    fail<TypeError>(where, "expected ", name, " to be a float type, int32 or int64, got ",
                    dtypes[index]);
  }
};

/// The operator's attributes. They come as the shape of an empty tensor, because MindSpore's own
/// way to pass them is a C++ object tied to the old libstdc++ ABI.
class Settings {
 public:
  explicit Settings(const Dims& shape)
      : rank_(shape.size() / 2 - 1), channels_last_(shape[1] == 1) {
    if ((shape.size() != 6 && shape.size() != 8) || shape[0] != 0 ||
        (shape[1] != 0 && !channels_last_)) {
      fail<ValueError>(where, "expected settings to have shape (0, channels_last, *ksize, ",
                       "*output_shape) for 2 or 3 axes, got ", shape);
    }
    windows_.kernel_size = Dims(std::span(shape.begin() + 2, rank_));
    windows_.output_size = Dims(std::span(shape.end() - rank_, rank_));
  }

  const FractionalWindows& windows() const { return windows_; }
  bool is_unbatched(const View& view) const { return view.rank() == rank_ + 1; }

  /// Sizes may be unknown, and so may the rank, which MindSpore writes as a shape of one axis.
  Shape pooled(Shape shape) const {
    if (std::ssize(shape) > rank_) {
      std::ranges::copy(windows_.output_size, shape.end() - rank_ - (channels_last_ ? 1 : 0));
    }
    return shape;
  }

  /// A view with too few axes is left for the operator to refuse.
  View channels_first(const View& view) const {
    if (!channels_last_ || view.rank() <= rank_) return view;
    Dims axes = view.shape();
    std::iota(axes.begin(), axes.end(), 0);
    std::rotate(axes.end() - rank_ - 1, axes.end() - 1, axes.end());
    return view.permute(axes);
  }

 private:
  int rank_;
  bool channels_last_;
  FractionalWindows windows_;
};

void forward(const Tensors& tensors, Stream stream) {
  const Settings settings(tensors.shape(2));
  const View x = settings.channels_first(tensors.view(0, "x"));
  const View samples = tensors.view(1, "random_samples");
  FractionalWindows windows = settings.windows();
  // Without a batch MindSpore's samples are (C, 1, axes), and ours are (1, C, axes).
  windows.samples =
      settings.is_unbatched(x) && samples.rank() == 3 ? samples.permute({1, 0, 2}) : samples;
  max_pool(x, windows, settings.channels_first(tensors.view(3, "y")),
           settings.channels_first(tensors.view(4, "argmax")), stream);
}

// The input is there only for MindSpore to infer the gradient's shape from.
void backward(const Tensors& tensors, Stream stream) {
  const Settings settings(tensors.shape(3));
  max_pool_backward(settings.channels_first(tensors.view(1, "dy")),
                    settings.channels_first(tensors.view(2, "argmax")), settings.windows(),
                    settings.channels_first(tensors.view(4, "dx")), stream);
}

std::vector<Shape> forward_shapes(const int* ranks, const std::int64_t* const* shapes) {
  const Settings settings(Dims(std::span(shapes[2], ranks[2])));
  const Shape y = settings.pooled({shapes[0], shapes[0] + ranks[0]});
  return {y, y};
}

Shape backward_shapes(const int* ranks, const std::int64_t* const* shapes) {
  return {shapes[0], shapes[0] + ranks[0]};
}

/// A C caller takes no exception, and MindSpore shows only the status, so this prints the reason.
int run(void (*pass)(const Tensors&, Stream), bool on_gpu, Tensors tensors, void* stream) noexcept {
  try {
    if (tensors.count != 5) fail<ValueError>(where, "expected 5 tensors, got ", tensors.count);
    if (on_gpu) tensors.device = Device::cuda(cuda::current_device(where));
    pass(tensors, static_cast<CUstream_st*>(stream));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace

// A graph with dynamic shapes cannot ask Python for them as it runs, and calls <name>InferShape.
// That returns vectors, whose layout is the same in both libstdc++ ABIs.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wreturn-type-c-linkage"
#endif
#define GRIDSTRIDE_ENTRY_POINT(name, pass, on_gpu)                                               \
  extern "C" [[gnu::visibility("default")]] int name(int count, void** data, int* ranks,         \
                                                     std::int64_t** shapes, const char** dtypes, \
                                                     void* stream, void* /*extra*/) {            \
    return run(pass, on_gpu, {count, data, ranks, shapes, dtypes, Device::cpu()}, stream);       \
  }                                                                                              \
  extern "C" [[gnu::visibility("default")]] auto name##InferShape(                               \
      int* ranks, std::int64_t** shapes, void* /*extra*/) {                                      \
    return pass##_shapes(ranks, shapes);                                                         \
  }

GRIDSTRIDE_ENTRY_POINT(GridstrideFractionalMaxPoolCpu, forward, false)
GRIDSTRIDE_ENTRY_POINT(GridstrideFractionalMaxPoolCuda, forward, true)
GRIDSTRIDE_ENTRY_POINT(GridstrideFractionalMaxPoolGradCpu, backward, false)
GRIDSTRIDE_ENTRY_POINT(GridstrideFractionalMaxPoolGradCuda, backward, true)

}  // namespace gridstride::detail
