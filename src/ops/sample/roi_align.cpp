// roi_align and its gradient: their arguments.
#include "core/table.hpp"
#include "gridstride/elementwise.hpp"
#include "ops/sample/problem.hpp"
#include "ops/sample/strides.hpp"
#include "runtime/threads.hpp"

namespace gridstride {
namespace detail {
namespace {

/// A weight visits the samples that are near its pixel, so this bounds the time that it takes.
constexpr std::int64_t max_sampling_ratio = 65536;

constexpr AttributeParameter spatial_scale = attribute::scalar("spatial_scale");
constexpr AttributeParameter sampling_ratio = attribute::integer("sampling_ratio");
constexpr AttributeParameter aligned = attribute::flag("aligned");

double scale_of(const Arguments& in) {
  return checked_scalar<double>(in.where, "spatial_scale", in.get<Scalar>("spatial_scale"));
}

/// Checks what both passes share, and returns the shape of `source`.
const Dims& check_arguments(const Arguments& in, Argument source) {
  const Dims& shape = source.view.shape();
  if (shape.size() != 4) {
    fail<ValueError>(in.where, "expected ", source.name, " to have 4 axes, got shape ", shape);
  }
  const Dims& boxes = in.input("boxes").view.shape();
  if (boxes.size() != 2 || boxes[1] != 5) {
    fail<ValueError>(in.where, "expected boxes to be (K, 5), got shape ", boxes);
  }
  if (!std::isfinite(scale_of(in))) {
    fail<ValueError>(in.where, "expected a finite spatial_scale, got ", scale_of(in));
  }
  const auto ratio = in.get<std::int64_t>("sampling_ratio");
  if (ratio > max_sampling_ratio) {
    fail<ValueError>(in.where, "expected a sampling_ratio of at most ", max_sampling_ratio,
                     ", got ", ratio);
  }
  return shape;
}

void check_image_size(const Arguments& in, const Dims& input) {
  if (input[2] >= 1 && input[3] >= 1) return;
  fail<ValueError>(in.where, "expected the input's spatial sizes to be at least 1, got shape ",
                   input);
}

void align(const Call& call, const Arguments& in, bool is_transposed, const ConstView& source,
           const View& destination) {
  const Dims& input = is_transposed ? destination.shape() : source.shape();
  const Dims& bins = is_transposed ? source.shape() : destination.shape();
  if (std::ranges::count(bins, 0) > 0) return fill(destination, 0, call.stream());
  const ConstView& view = in.input("boxes").view;
  const Boxes boxes{.data = view.data(),
                    .dtype = view.dtype(),
                    .count = bins[0],
                    .strides = {view.strides()[0], view.strides()[1]},
                    .images = input[0],
                    .sizes = {input[3], input[2]},
                    .bins = {bins[3], bins[2]},
                    .spatial_scale = scale_of(in),
                    .sampling_ratio = static_cast<int>(
                        std::max<std::int64_t>(in.get<std::int64_t>("sampling_ratio"), 0)),
                    .aligned = in.get<bool>("aligned")};
  if (boxes.images == 0) {
    fail<IndexError>(in.where, "expected no boxes, since there are no images, got ", boxes.count);
  }
  if (!call.device().is_cuda()) {
    in_default_float_environment([&] {
      for (std::int64_t box = 0; box < boxes.count; ++box) {
        if (boxes.image_of(box) < 0) raise_fault(in.where, bad_batch_index, bad_box(boxes, box));
      }
    });
  }
  run_sampling(call, BinSampling{boxes, is_transposed, with_tame_strides(source),
                                 with_tame_strides(destination)});
}

struct RoiAlign {
  static constexpr Signature signature{
      .name = "roi_align",
      .inputs = {floats("input"), floats("boxes")},
      .outputs = {tensor("output")},
      .attributes = {attribute::integers("output_size"), spatial_scale, sampling_ratio, aligned}};

  static Specs infer(const Arguments& in) {
    const Dims& input = check_arguments(in, in.input("input"));
    check_image_size(in, input);
    const auto size = in.get<Integers>("output_size");
    if (size.size() != 2) {
      fail<ValueError>(in.where, "expected output_size to be a height and a width, got ",
                       size.size(), " sizes");
    }
    const Dims output{in.input("boxes").view.shape()[0], input[1], size[0], size[1]};
    checked_count(in.where, "the result", output);
    return {{output, in.input("input").view.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    align(call, in, false, in.input("input").view, in.output("output"));
  }
};

/// "input_size" holds the input's N, H and W.
struct RoiAlignBackward {
  static constexpr Signature signature{
      .name = "roi_align_backward",
      .inputs = {floats("grad_output"), floats("boxes")},
      .outputs = {tensor("grad_input")},
      .attributes = {attribute::integers("input_size"), spatial_scale, sampling_ratio, aligned}};

  static Specs infer(const Arguments& in) {
    const Argument gradient = in.input("grad_output");
    Dims bins = check_arguments(in, gradient);
    bins[0] = in.input("boxes").view.shape()[0];
    check_shape(in.where, gradient, bins);
    const auto size = in.get<Integers>("input_size");
    if (size.size() != 3) {
      fail<ValueError>(in.where, "expected the input's N, H and W, got ", size.size(), " sizes");
    }
    const Dims input{size[0], bins[1], size[1], size[2]};
    check_image_size(in, input);
    checked_count(in.where, "the result", input);
    return {{input, gradient.view.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    align(call, in, true, in.input("grad_output").view, in.output("grad_input"));
  }
};

/// `size` comes from the shape of `destination`, which `invoke` then checks as a whole.
template <class Definition>
void invoke_alignment(const ConstView& source, const ConstView& boxes, const BoxSampling& sampling,
                      Dims size, const View& destination, Stream stream) {
  const Dims& shape = destination.shape();
  for (int axis = 2; axis < shape.size(); ++axis) size.push_back(shape[axis]);
  invoke<Definition>({source, boxes}, {destination},
                     {Integers(size.begin(), size.end()), Scalar(sampling.spatial_scale),
                      sampling.sampling_ratio, sampling.aligned},
                     stream);
}

}  // namespace

Operators roi_align_operators() { return operators_of<RoiAlign, RoiAlignBackward>(); }

}  // namespace detail

void roi_align(const ConstView& input, const ConstView& boxes, const BoxSampling& sampling,
               const View& output, Stream stream) {
  detail::invoke_alignment<detail::RoiAlign>(input, boxes, sampling, {}, output, stream);
}

void roi_align_backward(const ConstView& grad_output, const ConstView& boxes,
                        const BoxSampling& sampling, const View& grad_input, Stream stream) {
  const Dims images = grad_input.rank() > 0 ? Dims{grad_input.shape()[0]} : Dims{};
  detail::invoke_alignment<detail::RoiAlignBackward>(grad_output, boxes, sampling, images,
                                                     grad_input, stream);
}

}  // namespace gridstride
