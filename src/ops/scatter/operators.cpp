// index_add, scatter_add, index_put and embedding_backward: their arguments, and the one scatter
// that all of them are.
#include "core/table.hpp"
#include "gridstride/elementwise.hpp"
#include "gridstride/scatter.hpp"
#include "ops/scatter/positions.hpp"
#include "ops/scatter/problem.hpp"

namespace gridstride {
namespace detail {
namespace {

/// out = input, plus `alpha` times each element of `source` at the position that `index` gives it.
void scatter(const Call& call, const Arguments& in, const ConstView& index, const ConstView& source,
             const Scalar& alpha) {
  const ConstView& input = in.input("input").view;
  const View& out = in.output("out");
  const int axis = indexed_axis(in);
  check_index_values(in.where, index, axis, with_an_axis(out.shape())[axis]);
  const auto copy_input = [&] {
    if (!is_same_view(out, input)) copy(input, out, call.stream());
  };
  if (index.count() == 0) return copy_input();
  Scatter problem = make_scatter(input, axis, index, source, out);
  problem.alpha = alpha;
  run(call, problem, copy_input);
}

struct IndexAdd {
  static constexpr Signature signature{
      .name = "index_add",
      .inputs = {tensor("input"), indices("index"), tensor("source").like("input")},
      .outputs = {tensor("out").may_alias("input")},
      .attributes = {attribute::axis("dim"), attribute::scalar("alpha")}};

  static Specs infer(const Arguments& in) {
    const ConstView& input = in.input("input").view;
    const Dims slices =
        shape_of_slices(in.where, input.shape(), indexed_axis(in), in.input("index").view.shape());
    check_scalar(in.where, "alpha", in.get<Scalar>("alpha"), input.dtype());
    check_shape(in.where, {"source", with_an_axis(in.input("source").view)}, slices);
    return {{input.shape(), input.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView source = with_an_axis(in.input("source").view);
    scatter(call, in, expand_index(in.input("index").view, indexed_axis(in), source.shape()),
            source, in.get<Scalar>("alpha"));
  }
};

struct ScatterAdd {
  static constexpr Signature signature{
      .name = "scatter_add",
      .inputs = {tensor("input"), indices("index"), tensor("src").like("input")},
      .outputs = {tensor("out").may_alias("input")},
      .attributes = {attribute::axis("dim")}};

  static Specs infer(const Arguments& in) {
    const Argument input = in.input("input");
    const ConstView& index = in.input("index").view;
    const int axis = indexed_axis(in);
    if (index.count() > 0) {  // as in PyTorch, an empty index may have any shape
      check_index_fits(in.where, index.shape(), in.input("src"));
      check_index_fits(in.where, index.shape(), input, axis);
    }
    return {{input.view.shape(), input.view.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    scatter(call, in, with_an_axis(in.input("index").view), with_an_axis(in.input("src").view), 1);
  }
};

/// PyTorch's accumulating `index_put`, for the drop-in. It adds slice i of "values" to the slice of
/// "input" along "dim" that the indices give for i.
///
/// There is an "index" for each indexed axis, whose negative values count from the back. "axes" and
/// "sizes" hold each one's axis and size as the user knows them, and "steps" what a step along it
/// adds to the position along "dim". If there are more sizes and steps than indices, the last index
/// is flat: it counts through all the remaining axes in row-major order. The indices broadcast to
/// the shape of "positions", which is dense scratch, and may stay unwritten. The slices that they
/// can reach must not overlap each other, which is not checked.
struct IndexPut {
  static constexpr Signature signature{
      .name = "index_put",
      .inputs = {tensor("values"), indices("index").repeated()},
      .outputs = {tensor("positions"), tensor("input").overlapping()},
      .attributes = {attribute::axis("dim"), attribute::axes("axes"), attribute::integers("sizes"),
                     attribute::integers("steps")}};

  /// Messages also name `index_add`, which is what the released drop-in reported.
  static std::string name(const Attributes&) { return "index_add for index_put"; }

  static Specs infer(const Arguments& in) {
    const View& positions = in.output("positions");
    const View& input = in.output("input");
    const int axis = in.axis("dim", input.rank());
    const std::size_t axes = in.get<Integers>("sizes").size();
    const std::size_t indices = in.inputs.size() - 1;
    if (axes < indices || axes >= indices + max_rank || in.get<Integers>("axes").size() != axes ||
        in.get<Integers>("steps").size() != axes)
      fail<ValueError>(in.where, "expected an axis, a size and a step for each indexed axis");
    check_shape(in.where, in.input("values"),
                shape_of_slices(in.where, input.shape(), axis, {positions.count()}));
    return {{positions.shape(), DType::int64}, {input.shape(), in.input("values").view.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView& values = in.input("values").view;
    if (values.count() == 0) return;
    const ConstView positions = in.output("positions");
    const auto indexed = in.inputs.subspan(1);
    const View& input = in.output("input");
    const int axis = in.axis("dim", input.rank());
    const auto scatter_at = [&](const ConstView& index) {
      return make_scatter(input, axis, expand_index(index, axis, values.shape()), values, input);
    };

    // A GPU's kernels take a single index as it is, which saves a launch.
    const std::optional<ConstView> single =
        call.device().is_cuda() ? single_index(in, input.shape()[axis]) : std::nullopt;
    if (single) {
      Scatter problem = scatter_at(*single);
      problem.wraps = true;
      problem.axis = static_cast<int>(in.get<Integers>("axes")[0]);
      return detail::run(call, problem, [] {});
    }

    // 1. Combine the indices into one position each. A bad index makes its position -1.
    for (std::size_t k = 0; k < indexed.size(); ++k) {
      const LoopNest nest = make_loop_nest(std::array{&positions, indexed[k].view});
      const LoopNest axes = axes_of(in, k);
      const std::int64_t size = axes.count();
      detail::run(call,
                  PositionPass{NestMap<2>(nest), reinterpret_cast<std::int64_t*>(nest.data[0]),
                               nest.data[1], indexed[k].view->dtype(),
                               static_cast<int>(in.get<Integers>("axes")[k]), size,
                               size > 0 ? NestMap<1>(axes) : NestMap<1>(), k == 0});
    }
    // 2. Add the slices at those positions. It is the same call, so a bad index is reported once.
    const ConstView flat(positions.data(), DType::int64, {positions.count()}, {1}, call.device());
    detail::run(call, scatter_at(flat), [] {});
  }

 private:
  /// The axes that index k counts through, with their steps as strides.
  static LoopNest axes_of(const Arguments& in, std::size_t k) {
    const auto& sizes = in.get<Integers>("sizes");
    LoopNest nest;
    for (std::size_t axis = k + 2 == in.inputs.size() ? sizes.size() : k + 1; axis-- > k;)
      nest.add_axis({sizes[axis], {in.get<Integers>("steps")[axis]}});
    return nest;
  }

  /// The index as a vector, if it is the only one, and its values are positions along an axis of
  /// `size`.
  static std::optional<ConstView> single_index(const Arguments& in, std::int64_t size) {
    if (in.get<Integers>("sizes").size() != 1 || size == 0 ||
        in.get<Integers>("sizes")[0] != size || in.get<Integers>("steps")[0] != 1)
      return std::nullopt;
    const ConstView& index = *in.inputs[1].view;
    if (index.shape() != in.output("positions").shape()) return std::nullopt;
    if (index.rank() == 1) return index;
    if (index.strides() != contiguous_strides(index.shape())) return std::nullopt;
    return ConstView(index.data(), index.dtype(), {index.count()}, {1}, index.device());
  }
};

/// PyTorch's `embedding_dense_backward`, for the drop-in. Row r of "out", which has "count" rows,
/// is the sum of the rows of "gradient" whose index is r. With "scale_by_frequency" it is the
/// `mean_of` that sum. The row "padding" is zero, if there is such a row.
struct EmbeddingBackward {
  static constexpr Signature signature{
      .name = "embedding_backward",
      .inputs = {floats("gradient"), indices("index")},
      .outputs = {tensor("out")},
      .attributes = {attribute::integer("count"), attribute::integer("padding"),
                     attribute::flag("scale_by_frequency")}};

  /// Messages also name `index_add`, which is what the released drop-in reported.
  static std::string name(const Attributes&) { return "index_add for embedding_backward"; }

  static Specs infer(const Arguments& in) {
    const ConstView& gradient = in.input("gradient").view;
    if (gradient.rank() != 2) {
      fail<ValueError>(in.where, "expected gradient to have two axes, got shape ",
                       gradient.shape());
    }
    check_shape(in.where, in.input("index"), {gradient.shape()[0]});
    const Dims shape{in.get<std::int64_t>("count"), gradient.shape()[1]};
    checked_count(in.where, "out", shape);
    return {{shape, gradient.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView& gradient = in.input("gradient").view;
    const ConstView index = expand_index(in.input("index").view, 0, gradient.shape());
    const View& out = in.output("out");
    check_index_values(in.where, index, 0, out.shape()[0]);
    const auto clear = [&] { fill(out, 0, call.stream()); };
    if (index.count() == 0) return clear();

    const ConstView zeros(nullptr, out.dtype(), out.shape(), {0, 0}, out.device());
    Scatter problem = make_scatter(zeros, 0, index, gradient, out);
    const std::int64_t padding = in.get<std::int64_t>("padding");
    const bool averages = in.get<bool>("scale_by_frequency");
    if (call.device().is_cuda()) {
      problem.padding = padding;
      problem.averages = averages;
      return detail::run(call, problem, clear);
    }
    if (averages) {
      scatter_means_cpu(call, in.input("index").view, gradient, out);
    } else {
      detail::run(call, problem, clear);
    }
    if (padding >= 0 && padding < out.shape()[0]) fill(out.slice(0, padding, 1), 0, call.stream());
  }
};

}  // namespace

Operators scatter_operators() {
  return operators_of<IndexAdd, ScatterAdd, IndexPut, EmbeddingBackward>();
}

}  // namespace detail

void index_add(const ConstView& input, int axis, const ConstView& index, const ConstView& source,
               const Scalar& alpha, const View& out, Stream stream) {
  detail::invoke<detail::IndexAdd>({input, index, source}, {out}, {std::int64_t{axis}, alpha},
                                   stream);
}

void scatter_add(const ConstView& input, int axis, const ConstView& index, const ConstView& src,
                 const View& out, Stream stream) {
  detail::invoke<detail::ScatterAdd>({input, index, src}, {out}, {std::int64_t{axis}}, stream);
}

}  // namespace gridstride
