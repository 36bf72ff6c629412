// index_select and gather: their arguments, and the one gather that both of them are.
#include "core/indexing.hpp"
#include "core/table.hpp"
#include "gridstride/gather.hpp"
#include "ops/gather/problem.hpp"

namespace gridstride {
namespace detail {
namespace {

struct IndexSelect {
  static constexpr Signature signature{.name = "index_select",
                                       .inputs = {tensor("input"), indices("index")},
                                       .outputs = {tensor("out")},
                                       .attributes = {attribute::axis("dim")}};

  static Specs infer(const Arguments& in) {
    const ConstView& input = in.input("input").view;
    const Argument index = in.input("index");
    const Dims shape =
        shape_of_slices(in.where, input.shape(), indexed_axis(in), index.view.shape());
    if (input.rank() == 0) check_single(in.where, index);  // the result then has no axes either
    return {{input.rank() == 0 ? Dims() : shape, input.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    const View& out = in.output("out");
    const int axis = indexed_axis(in);
    run_gather(call, in.input("input").view, axis,
               expand_index(in.input("index").view, axis, with_an_axis(out.shape())), out);
  }
};

struct GatherElements {
  static constexpr Signature signature{.name = "gather",
                                       .inputs = {tensor("input"), indices("index")},
                                       .outputs = {tensor("out")},
                                       .attributes = {attribute::axis("dim")}};

  static Specs infer(const Arguments& in) {
    const Argument input = in.input("input");
    const ConstView& index = in.input("index").view;
    const int axis = indexed_axis(in);
    // As in PyTorch, an empty index may have any shape.
    if (index.count() > 0) check_index_fits(in.where, index.shape(), input, axis);
    return {{index.shape(), input.view.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    run_gather(call, in.input("input").view, indexed_axis(in), with_an_axis(in.input("index").view),
               in.output("out"));
  }
};

}  // namespace

Operators gather_operators() { return operators_of<IndexSelect, GatherElements>(); }

}  // namespace detail

void index_select(const ConstView& input, int axis, const ConstView& index, const View& out,
                  Stream stream) {
  detail::invoke<detail::IndexSelect>({input, index}, {out}, {std::int64_t{axis}}, stream);
}

void gather(const ConstView& input, int axis, const ConstView& index, const View& out,
            Stream stream) {
  detail::invoke<detail::GatherElements>({input, index}, {out}, {std::int64_t{axis}}, stream);
}

}  // namespace gridstride
