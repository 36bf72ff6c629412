// The two passes of PyTorch's per-pixel `nll_loss`, for the drop-in. The scores have their classes
// on axis 1, and "target" has a class for each position along the other axes.
#include "core/table.hpp"
#include "gridstride/elementwise.hpp"
#include "ops/loss/problem.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {
namespace {

constexpr int class_axis = 1;

std::string describe_class(const BadData& data) {
  return "expected each of target to be ignore_index, or at least 0 and less than " +
         std::to_string(data.high) + ", the number of classes, got " + std::to_string(data.value);
}

Dims without_classes(const Dims& all) {
  Dims rest;
  for (int axis = 0; axis < all.size(); ++axis) {
    if (axis != class_axis) rest.push_back(all[axis]);
  }
  return rest;
}

void check_classes(const Arguments& in, const Dims& scores) {
  if (scores.size() <= class_axis) {
    fail<ValueError>(in.where, "expected scores with a batch and classes, got shape ", scores);
  }
  check_shape(in.where, in.input("target"), without_classes(scores));
  if (in.find_input("weight").view != nullptr)
    check_shape(in.where, in.input("weight"), {scores[class_axis]});
}

Pixels pixels_of(const Arguments& in, const ConstView& scores) {
  const ConstView& target = in.input("target").view;
  // With no classes, the scores have no memory for their strides to point into.
  const ConstView first(scores.data(), scores.dtype(), scores.count() > 0 ? target.shape() : Dims(),
                        scores.count() > 0 ? without_classes(scores.strides()) : Dims(),
                        scores.device());
  Classes classes{.count = scores.shape()[class_axis],
                  .ignored = in.get<std::int64_t>("ignore_index"),
                  .score_stride = scores.strides()[class_axis]};
  if (const ConstView* const weight = in.find_input("weight").view) {
    classes.weight_stride = weight->strides()[0];
    classes.weights = weight->data();
  }
  return {make_loop_nest(std::array{&target, &first}), classes, scores.dtype()};
}

/// "loss" and "total_weight" are the exact sums of each pixel's `pixel_loss` and of its weight,
/// rounded to "dtype". With "mean", the loss is their quotient, as `LossResults` defines it.
struct NllLoss {
  static constexpr Signature signature{
      .name = "nll_loss",
      .inputs = {floats("input"), tensor("target", Types::int64),
                 tensor("weight").like("input").optional()},
      .outputs = {tensor("loss"), tensor("total_weight")},
      .attributes = {attribute::integer("ignore_index"), attribute::flag("mean"),
                     attribute::dtype("dtype")}};

  static Specs infer(const Arguments& in) {
    check_classes(in, in.input("input").view.shape());
    const DType dtype = in.get<DType>("dtype");
    if (!is_float(dtype)) refuse_type(in.where, "dtype", Types::floats, to_string(dtype));
    return {{{}, dtype}, {{}, dtype}};
  }

  static void run(const Call& call, const Arguments& in) {
    const Pixels pixels = pixels_of(in, in.input("input").view);
    const LossResults results{in.output("loss").data(), in.output("total_weight").data(),
                              in.get<DType>("dtype"), in.get<bool>("mean")};
    if (call.device().is_cpu()) {
      loss_cpu(call, pixels, results);
    } else if constexpr (cuda::built) {
      loss_cuda(call, pixels, results);
    }
  }
};

/// The gradient of a mean loss for scores of "shape": a `ScoreGradient` at each pixel's class, and
/// zeros elsewhere. "total_weight" is the result of the forward pass.
struct NllLossBackward {
  static constexpr Signature signature{
      .name = "nll_loss_backward",
      .inputs = {floats("gradient"), tensor("target", Types::int64),
                 tensor("weight").like("gradient").optional(),
                 tensor("total_weight").like("gradient")},
      .outputs = {tensor("out")},
      .attributes = {attribute::integer("ignore_index"), attribute::integers("shape")}};

  static Specs infer(const Arguments& in) {
    const Integers sizes = in.get<Integers>("shape");
    if (sizes.size() > max_rank) {
      fail<ValueError>(in.where, "expected at most ", max_rank, " axes, got ", sizes.size());
    }
    const Dims shape(sizes);
    checked_count(in.where, "out", shape);
    check_classes(in, shape);
    check_single(in.where, in.input("gradient"));
    check_single(in.where, in.input("total_weight"));
    return {{shape, in.input("gradient").view.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    const View& out = in.output("out");
    const Pixels pixels = pixels_of(in, out);
    const MeanGradient mean{in.input("gradient").view.data(), in.input("total_weight").view.data()};
    const auto clear = [&] { fill(out, 0, call.stream()); };
    if (pixels.nest.count() == 0) return;
    if (call.device().is_cpu()) {
      loss_gradient_cpu(call, pixels, mean, clear);
    } else if constexpr (cuda::built) {
      loss_gradient_cuda(call, pixels, mean, clear);
    }
  }
};

}  // namespace

const FaultKind bad_class{FaultKind::index_error, describe_class};

Operators loss_operators() { return operators_of<NllLoss, NllLossBackward>(); }

}  // namespace gridstride::detail
