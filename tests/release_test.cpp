// The released C++ interface. A program that uses it must keep compiling, so most of these checks
// are made by the compiler.
#include <gtest/gtest.h>

#include <type_traits>

#include "gridstride/gridstride.hpp"

namespace gridstride::test {
namespace {

using In = const ConstView&;
using Out = const View&;
using Number = const Scalar&;
using Either = const Operand&;
using Axes = const Dims&;
using Pool = const Windows&;

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a name and types
/// The operator has exactly these parameters and then a stream, which may be left out.
#define RELEASED_OPERATOR(name, ...)                                                            \
  static_assert(std::is_pointer_v<decltype(static_cast<void (*)(__VA_ARGS__, Stream)>(name))>); \
  static_assert([]<class... Ts>(void (*)(Ts...)) {                                              \
    return requires(Ts... values) { name(values...); };                                         \
  }(static_cast<void (*)(__VA_ARGS__)>(nullptr)))
// NOLINTEND(bugprone-macro-parentheses)

RELEASED_OPERATOR(fill, Out, Number);
RELEASED_OPERATOR(copy, In, Out);
RELEASED_OPERATOR(add, Either, Either, Out);
RELEASED_OPERATOR(subtract, Either, Either, Out);
RELEASED_OPERATOR(multiply, Either, Either, Out);
RELEASED_OPERATOR(axpy, Number, In, In, Out);
RELEASED_OPERATOR(divmod, In, std::int64_t, Out, Out);
RELEASED_OPERATOR(unravel_index, In, Axes, std::span<const View>);
RELEASED_OPERATOR(dot, In, In, Out);
RELEASED_OPERATOR(vecdot, In, In, int, Out);
RELEASED_OPERATOR(sum, In, Out);
RELEASED_OPERATOR(sum, In, Axes, Out);
RELEASED_OPERATOR(mean, In, Out);
RELEASED_OPERATOR(mean, In, Axes, Out);
RELEASED_OPERATOR(norm, In, Out);
RELEASED_OPERATOR(norm, In, Axes, Out);
RELEASED_OPERATOR(partial_sum, const Terms&, Out);
RELEASED_OPERATOR(bound_sum, const Terms&, DType, Out);
RELEASED_OPERATOR(refine_sum, const Terms&, In, Out);
RELEASED_OPERATOR(round_sum, In, Statistic, Out);
RELEASED_OPERATOR(try_round_sum, In, Statistic, Out, Out);
RELEASED_OPERATOR(index_add, In, int, In, In, Number, Out);
RELEASED_OPERATOR(scatter_add, In, int, In, In, Out);
RELEASED_OPERATOR(max_pool, In, Pool, Out, const std::optional<View>&);
RELEASED_OPERATOR(max_pool_backward, In, In, Pool, Out);
RELEASED_OPERATOR(avg_pool, In, Pool, Out);
RELEASED_OPERATOR(avg_pool_backward, In, Pool, Out);
RELEASED_OPERATOR(max_unpool, In, In, int, Out);
RELEASED_OPERATOR(max_unpool_backward, In, In, int, Out);
RELEASED_OPERATOR(synchronize, Device);

template <class... Kinds>
constexpr bool are_errors = (std::is_base_of_v<Error, Kinds> && ...);
static_assert(are_errors<ValueError, TypeError, IndexError, MemoryError, DeviceError>);
static_assert(std::is_base_of_v<std::runtime_error, Error>);
static_assert(partial_sum_words == 280);

TEST(Release, WindowsKeepTheOrderAndNamesOfTheirFields) {
  const StridedWindows strided{{3}, {2}, {1}, {4}, true, false, 5};
  EXPECT_EQ((Dims{strided.kernel_size[0], strided.stride[0], strided.padding[0],
                  strided.dilation[0], strided.divisor_override.value_or(0)}),
            (Dims{3, 2, 1, 4, 5}));
  EXPECT_TRUE(strided.ceil_mode && !strided.count_include_pad);
  const FractionalWindows fractional{{2, 2}, {3, 4}, std::nullopt, 7};
  EXPECT_TRUE(fractional.kernel_size[1] == 2 && fractional.output_size[1] == 4 &&
              !fractional.samples && fractional.seed == 7);
  EXPECT_EQ(pooled_shape({2, 9}, AdaptiveWindows{.output_size = {4}}), (Dims{2, 4}));
}

TEST(Release, TensorsViewsAndTheRuntimeKeepTheirMembers) {
  const std::vector<float> values{1, 2, 3, 4, 5, 6};
  Tensor tensor = Tensor::from(ConstView(values.data(), {2, 3}), best_device());
  const View column = tensor.view().permute({1, 0}).slice(0, 1, 1);
  Tensor total({}, tensor.dtype(), column.device());
  sum(column, total, Stream(nullptr, static_cast<Allocator*>(nullptr)));
  synchronize();
  EXPECT_EQ(total.item<float>(), 7);
  EXPECT_EQ(tensor.to_vector<float>(), values);
  EXPECT_EQ(to_string(column.shape()) + to_string(column.strides()), "(1, 2)(1, 3)");
  EXPECT_EQ(broadcast_shapes({2, 1}, contiguous_strides({3})), (Dims{2, 1}));
  const Info machine = info();
  EXPECT_EQ(machine.num_threads, num_threads());
  EXPECT_EQ(std::ssize(machine.gpus), cuda_device_count());
  EXPECT_FALSE(machine.version.empty() || machine.cpu_instruction_set.empty());
}

}  // namespace
}  // namespace gridstride::test
