// The pooling operators: their arguments, and the pass that each one is.
#include "core/table.hpp"
#include "ops/pool/backends.hpp"
#include "ops/pool/windows.hpp"

namespace gridstride {
namespace detail {
namespace {

const Windows& windows_of(const Attributes& in) { return *in.get<const Windows*>("windows"); }

std::optional<ConstView> optional_input(const Arguments& in, const char* name) {
  const ConstView* const view = in.find_input(name).view;
  return view != nullptr ? std::optional(*view) : std::nullopt;
}

/// What the passes over windows share. `unpooled` is the shape of the forward pass's input.
template <PoolPass Pass>
struct WindowPass {
  static std::string name(const Attributes& in) { return operator_name(Pass, windows_of(in)); }

  static Geometry geometry(const Arguments& in, const Dims& unpooled) {
    const bool is_mean = Pass == PoolPass::mean || Pass == PoolPass::mean_backward;
    return make_geometry(in.where, is_mean, unpooled, windows_of(in));
  }

  static Dims pooled(const Arguments& in, const Dims& unpooled) {
    return output_shape(geometry(in, unpooled), unpooled, spatial_rank(windows_of(in)));
  }

  static void check_winners(const Arguments& in, const Dims& unpooled, DType dtype) {
    if (dtype == byte_dtype && !geometry(in, unpooled).allows_offsets()) {
      fail<ValueError>(in.where, "expected int64 indices, since a byte cannot name every tap");
    }
  }

  static void run_pass(const Call& call, const Arguments& in, const PoolViews& views) {
    const Dims& unpooled = writes_input(Pass) ? views.destination.shape() : views.source.shape();
    run_pooling(call, Pass, geometry(in, unpooled), spatial_rank(windows_of(in)), views);
  }
};

struct MaxPool : WindowPass<PoolPass::max> {
  static constexpr Signature signature{
      .name = "max_pool",
      .inputs = {tensor("input"), floats("random_samples").optional()},
      .outputs = {tensor("output")},
      .attributes = {attribute::windows("windows")}};

  static Specs infer(const Arguments& in) {
    const ConstView& input = in.input("input").view;
    const Dims shape = pooled(in, input.shape());
    if (in.find_input("random_samples").view != nullptr) {
      const int rank = spatial_rank(windows_of(in));
      const bool batched = shape.size() == rank + 2;
      check_shape(in.where, in.input("random_samples"),
                  {batched ? shape[0] : 1, shape[batched ? 1 : 0], rank});
    }
    return {{shape, input.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) { run_with(call, in, std::nullopt); }

  static void run_with(const Call& call, const Arguments& in, const std::optional<View>& winners) {
    PoolViews views{in.input("input").view, in.output("output"), std::nullopt, winners};
    const auto* const fractional = std::get_if<FractionalWindows>(&windows_of(in));
    if (fractional == nullptr) return run_pass(call, in, views);
    FractionalWindows sampled = *fractional;
    sampled.samples = optional_input(in, "random_samples");
    views.fractional = &sampled;
    run_pass(call, in, views);
  }
};

/// It also writes each window's winner: as an int64 index, or for autograd as a one-byte offset.
struct MaxPoolWithWinners : WindowPass<PoolPass::max> {
  static constexpr Signature signature{
      .name = "max_pool_with_winners",
      .inputs = MaxPool::signature.inputs,
      .outputs = {tensor("output"), tensor("indices", Types::int64_or_bytes)},
      .attributes = {attribute::windows("windows"), attribute::dtype("winners_dtype")}};

  static Specs infer(const Arguments& in) {
    const Spec values = MaxPool::infer(in)[0];
    const DType dtype = in.get<DType>("winners_dtype") == byte_dtype ? byte_dtype : DType::int64;
    check_winners(in, in.input("input").view.shape(), dtype);
    return {values, {values.shape, dtype}};
  }

  static void run(const Call& call, const Arguments& in) {
    MaxPool::run_with(call, in, in.output("indices"));
  }
};

/// The input at each winner. It is the gradient of `MaxPoolBackward`.
struct MaxPoolSelect : WindowPass<PoolPass::max_select> {
  static constexpr Signature signature{
      .name = "max_pool_select",
      .inputs = {tensor("input"), tensor("indices", Types::int64_or_bytes)},
      .outputs = {tensor("output")},
      .attributes = {attribute::windows("windows")}};

  static Specs infer(const Arguments& in) {
    const ConstView& input = in.input("input").view;
    const Dims shape = pooled(in, input.shape());
    check_shape(in.where, in.input("indices"), shape);
    check_winners(in, input.shape(), in.input("indices").view.dtype());
    return {{shape, input.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    run_pass(call, in, {in.input("input").view, in.output("output"), in.input("indices").view});
  }
};

struct MaxPoolBackward : WindowPass<PoolPass::max_backward> {
  static constexpr Signature signature{
      .name = "max_pool_backward",
      .inputs = {tensor("grad_output"), tensor("indices", Types::int64_or_bytes)},
      .outputs = {tensor("grad_input")},
      .attributes = {attribute::windows("windows"), attribute::integers("shape")}};

  static Specs infer(const Arguments& in) {
    const Dims unpooled(in.get<Integers>("shape"));
    const Dims shape = pooled(in, unpooled);
    check_shape(in.where, in.input("grad_output"), shape);
    check_shape(in.where, in.input("indices"), shape);
    check_winners(in, unpooled, in.input("indices").view.dtype());
    return {{unpooled, in.input("grad_output").view.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    run_pass(call, in,
             {in.input("grad_output").view, in.output("grad_input"), in.input("indices").view});
  }
};

struct AvgPool : WindowPass<PoolPass::mean> {
  static constexpr Signature signature{.name = "avg_pool",
                                       .inputs = {floats("input")},
                                       .outputs = {tensor("output")},
                                       .attributes = {attribute::windows("windows")}};

  static Specs infer(const Arguments& in) {
    const ConstView& input = in.input("input").view;
    return {{pooled(in, input.shape()), input.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    run_pass(call, in, {in.input("input").view, in.output("output")});
  }
};

struct AvgPoolBackward : WindowPass<PoolPass::mean_backward> {
  static constexpr Signature signature{
      .name = "avg_pool_backward",
      .inputs = {floats("grad_output")},
      .outputs = {tensor("grad_input")},
      .attributes = {attribute::windows("windows"), attribute::integers("shape")}};

  static Specs infer(const Arguments& in) {
    const Dims unpooled(in.get<Integers>("shape"));
    check_shape(in.where, in.input("grad_output"), pooled(in, unpooled));
    return {{unpooled, in.input("grad_output").view.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    run_pass(call, in, {in.input("grad_output").view, in.output("grad_input")});
  }
};

/// `max_unpool`, which goes from the pooled size to the unpooled one, or its gradient. "shape" is
/// the shape of the output.
template <PoolPass Pass>
struct Unpooling {
  static constexpr bool is_forward = Pass == PoolPass::unpool;
  static constexpr const char* source = is_forward ? "input" : "grad_output";
  static constexpr const char* destination = is_forward ? "output" : "grad_input";
  static constexpr Signature signature{
      .name = is_forward ? "max_unpool" : "max_unpool_backward",
      .inputs = {tensor(source), tensor("indices", Types::int64)},
      .outputs = {tensor(destination)},
      .attributes = {attribute::integer("spatial_rank"), attribute::integers("shape")}};

  static std::string name(const Attributes& in) {
    return "max_unpool" + std::to_string(rank(in)) + (is_forward ? "d" : "d_backward");
  }

  static Specs infer(const Arguments& in) {
    const ConstView& given = in.input(source).view;
    const Dims shape(in.get<Integers>("shape"));
    check_pooled_axes(in.where, source, given.shape(), rank(in));
    check_pooled_axes(in.where, destination, shape, rank(in));
    check_shape(in.where, in.input("indices"), is_forward ? given.shape() : shape);
    Dims result = given.shape();  // the batch and the channels are those of the source
    std::copy(shape.end() - rank(in), shape.end(), result.end() - rank(in));
    return {{result, given.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    const PoolViews views{in.input(source).view, in.output(destination), in.input("indices").view};
    const Dims& unpooled = is_forward ? views.destination.shape() : views.source.shape();
    const Dims& pooled = views.winners->shape();
    Geometry geometry;  // unpooling has no windows, so only the sizes matter
    for (int back = 1; back <= rank(in); ++back) {
      geometry.axes[3 - back].input = unpooled[unpooled.size() - back];
      geometry.axes[3 - back].output = pooled[pooled.size() - back];
    }
    run_pooling(call, Pass, geometry, rank(in), views);
  }

  static int rank(const Attributes& in) {
    return static_cast<int>(in.get<std::int64_t>("spatial_rank"));
  }
};

using MaxUnpool = Unpooling<PoolPass::unpool>;
using MaxUnpoolBackward = Unpooling<PoolPass::unpool_backward>;

Input samples_of(const Windows& windows) {
  const auto* const fractional = std::get_if<FractionalWindows>(&windows);
  return fractional != nullptr ? Input(fractional->samples) : Input();
}

}  // namespace

Operators pool_operators() {
  return operators_of<MaxPool, MaxPoolWithWinners, MaxPoolSelect, MaxPoolBackward, AvgPool,
                      AvgPoolBackward, MaxUnpool, MaxUnpoolBackward>();
}

}  // namespace detail

using detail::Integers;
using detail::invoke;

Dims pooled_shape(const Dims& input_shape, const Windows& windows) {
  const std::string name = detail::operator_name(detail::PoolPass::max, windows);
  return output_shape(detail::make_geometry(name.c_str(), false, input_shape, windows), input_shape,
                      detail::spatial_rank(windows));
}

void max_pool(const ConstView& input, const Windows& windows, const View& output,
              const std::optional<View>& indices, Stream stream) {
  const detail::Input samples = detail::samples_of(windows);
  if (!indices) return invoke<detail::MaxPool>({input, samples}, {output}, {&windows}, stream);
  invoke<detail::MaxPoolWithWinners>({input, samples}, {output, *indices},
                                     {&windows, indices->dtype()}, stream);
}

void max_pool_backward(const ConstView& grad_output, const ConstView& indices,
                       const Windows& windows, const View& grad_input, Stream stream) {
  invoke<detail::MaxPoolBackward>({grad_output, indices}, {grad_input},
                                  {&windows, Integers(grad_input.shape())}, stream);
}

void avg_pool(const ConstView& input, const Windows& windows, const View& output, Stream stream) {
  invoke<detail::AvgPool>({input}, {output}, {&windows}, stream);
}

void avg_pool_backward(const ConstView& grad_output, const Windows& windows, const View& grad_input,
                       Stream stream) {
  invoke<detail::AvgPoolBackward>({grad_output}, {grad_input},
                                  {&windows, Integers(grad_input.shape())}, stream);
}

void max_unpool(const ConstView& input, const ConstView& indices, int spatial_rank,
                const View& output, Stream stream) {
  invoke<detail::MaxUnpool>({input, indices}, {output},
                            {std::int64_t{spatial_rank}, Integers(output.shape())}, stream);
}

void max_unpool_backward(const ConstView& grad_output, const ConstView& indices, int spatial_rank,
                         const View& grad_input, Stream stream) {
  invoke<detail::MaxUnpoolBackward>({grad_output, indices}, {grad_input},
                                    {std::int64_t{spatial_rank}, Integers(grad_input.shape())},
                                    stream);
}

}  // namespace gridstride
