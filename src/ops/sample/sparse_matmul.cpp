// sparse_matmul, its operators for compressed rows, and the gradient of its values: their
// arguments.
#include "core/indexing.hpp"
#include "core/table.hpp"
#include "gridstride/elementwise.hpp"
#include "ops/sample/problem.hpp"
#include "ops/sample/strides.hpp"

namespace gridstride {
namespace detail {
namespace {

/// Checks what all operators share, and returns the shape of the vector called `rows`.
const Dims& check_arguments(const Arguments& in, const char* rows = "rows") {
  const Dims& shape = in.input(rows).view.shape();
  if (shape.size() != 1) {
    fail<ValueError>(in.where, "expected ", rows, " to have one axis, got shape ", shape);
  }
  check_shape(in.where, in.input("columns"), shape);
  const Dims& dense = in.input("dense").view.shape();
  if (dense.size() != 1 && dense.size() != 2) {
    fail<ValueError>(in.where, "expected dense to have one axis or two, got shape ", dense);
  }
  return shape;
}

void check_indices(const Arguments& in, std::int64_t rows) {
  const std::int64_t columns = in.input("dense").view.shape()[0];
  check_index_values(in.where, in.input("rows").view, 0, rows, bad_sparse_index);
  check_index_values(in.where, in.input("columns").view, 1, columns, bad_sparse_index);
}

/// The number of rows that the offsets describe.
std::int64_t checked_height(const Arguments& in) {
  const Dims& offsets = in.input("offsets").view.shape();
  if (offsets.size() != 1 || offsets[0] == 0) {
    fail<ValueError>(in.where, "expected offsets to have one axis that is not empty, got shape ",
                     offsets);
  }
  return offsets[0] - 1;
}

/// A vector counts as a matrix of one column.
template <class Void>
BasicView<Void> as_matrix(const BasicView<Void>& view) {
  const BasicView<Void> tame = with_tame_strides(view);
  if (tame.rank() == 2) return tame;
  return {tame.data(), tame.dtype(), {tame.shape()[0], 1}, {tame.strides()[0], 1}, tame.device()};
}

struct SparseMatmul {
  static constexpr Signature signature{
      .name = "sparse_matmul",
      .inputs = {indices("rows"), indices("columns"), floats("values").like("dense").optional(),
                 floats("dense")},
      .outputs = {tensor("out")},
      .attributes = {attribute::integer("num_rows")}};

  static Specs infer(const Arguments& in) {
    const Dims& terms = check_arguments(in);
    if (in.find_input("values").view != nullptr) check_shape(in.where, in.input("values"), terms);
    const ConstView& dense = in.input("dense").view;
    Dims shape = dense.shape();
    shape[0] = in.get<std::int64_t>("num_rows");
    if (shape[0] < 0) fail<ValueError>(in.where, "expected num_rows of at least 0, got ", shape[0]);
    checked_count(in.where, "the result", shape);
    return {{shape, dense.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView& rows = in.input("rows").view;
    const View out = as_matrix(in.output("out"));
    if (rows.count() == 0 || out.shape()[1] == 0) return fill(out, 0, call.stream());
    check_indices(in, out.shape()[0]);
    const ConstView* const values = in.find_input("values").view;
    run_sampling(call, SparseProduct{rows, in.input("columns").view,
                                     values != nullptr ? std::optional(*values) : std::nullopt,
                                     as_matrix(in.input("dense").view), out});
  }
};

/// For the drop-in's CSR matrices, whose rows it would otherwise expand only to have them counted.
struct CompressedSparseMatmul {
  static constexpr Signature signature{.name = "compressed_sparse_matmul",
                                       .inputs = {indices("offsets"), indices("columns"),
                                                  floats("values").like("dense"), floats("dense")},
                                       .outputs = {tensor("out")},
                                       .attributes = {}};

  static Specs infer(const Arguments& in) {
    check_shape(in.where, in.input("values"), check_arguments(in, "columns"));
    const ConstView& dense = in.input("dense").view;
    Dims shape = dense.shape();
    shape[0] = checked_height(in);
    checked_count(in.where, "the result", shape);
    return {{shape, dense.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView& columns = in.input("columns").view;
    const ConstView dense = as_matrix(in.input("dense").view);
    const View out = as_matrix(in.output("out"));
    if (columns.count() == 0 || out.count() == 0) return fill(out, 0, call.stream());
    check_index_values(in.where, columns, 1, dense.shape()[0], bad_sparse_index);
    run_sampling(call, SparseProduct{in.input("offsets").view, columns, in.input("values").view,
                                     dense, out, true});
  }
};

/// The row of each of a compressed matrix's "terms", for the drop-in's other sparse products.
struct ExpandOffsets {
  static constexpr Signature signature{.name = "expand_offsets",
                                       .inputs = {indices("offsets")},
                                       .outputs = {tensor("rows")},
                                       .attributes = {attribute::integer("terms")}};

  static std::string name(const Attributes&) { return "expand_offsets for sparse_matmul"; }

  static Specs infer(const Arguments& in) {
    checked_height(in);
    const Dims shape{in.get<std::int64_t>("terms")};
    checked_count(in.where, "rows", shape);
    return {{shape, DType::int64}};
  }

  static void run(const Call& call, const Arguments& in) {
    const View& rows = in.output("rows");
    if (rows.count() > 0) run_sampling(call, RowExpansion{in.input("offsets").view, rows});
  }
};

struct SparseMatmulValuesBackward {
  static constexpr Signature signature{
      .name = "sparse_matmul_values_backward",
      .inputs = {indices("rows"), indices("columns"), floats("grad_output").like("dense"),
                 floats("dense")},
      .outputs = {tensor("grad_values")},
      .attributes = {}};

  static Specs infer(const Arguments& in) {
    const Dims& terms = check_arguments(in);
    const ConstView& dense = in.input("dense").view;
    const Argument gradient = in.input("grad_output");
    Dims shape = dense.shape();
    if (gradient.view.rank() > 0) shape[0] = gradient.view.shape()[0];
    check_shape(in.where, gradient, shape);
    return {{terms, dense.dtype()}};
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView gradient = as_matrix(in.input("grad_output").view);
    const View& result = in.output("grad_values");
    if (result.count() == 0 || gradient.shape()[1] == 0) return fill(result, 0, call.stream());
    check_indices(in, gradient.shape()[0]);
    run_sampling(call, SparseDots{in.input("rows").view, in.input("columns").view, gradient,
                                  as_matrix(in.input("dense").view), with_tame_strides(result)});
  }
};

}  // namespace

Operators sparse_operators() {
  return operators_of<SparseMatmul, CompressedSparseMatmul, ExpandOffsets,
                      SparseMatmulValuesBackward>();
}

}  // namespace detail

void sparse_matmul(const ConstView& rows, const ConstView& columns,
                   const std::optional<ConstView>& values, const ConstView& dense, const View& out,
                   Stream stream) {
  const std::int64_t num_rows = out.rank() > 0 ? out.shape()[0] : 1;
  detail::invoke<detail::SparseMatmul>({rows, columns, values, dense}, {out}, {num_rows}, stream);
}

void sparse_matmul_values_backward(const ConstView& rows, const ConstView& columns,
                                   const ConstView& grad_output, const ConstView& dense,
                                   const View& grad_values, Stream stream) {
  detail::invoke<detail::SparseMatmulValuesBackward>({rows, columns, grad_output, dense},
                                                     {grad_values}, {}, stream);
}

}  // namespace gridstride
