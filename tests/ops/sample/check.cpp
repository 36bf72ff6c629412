#include "ops/sample/check.hpp"

#include <cmath>
#include <deque>
#include <numeric>

#include "ops/sample/cuda/layout.hpp"
#include "support/allocator.hpp"
#include "support/code_paths.hpp"

namespace gridstride::test {
namespace {

using Part = SamplePass::Part;

Part points_of(const GridCase& grid) { return {grid.grid_shape(), grid.dtype, grid.grid, false}; }

Part fields_of(const BoxCase& boxes) {
  return {{boxes.count(), 5}, boxes.box_type, boxes.boxes, false};
}

std::vector<Part> indices_of(const SparseCase& matrix) {
  return {{{matrix.count()}, matrix.row_type, matrix.rows, false},
          {{matrix.count()}, matrix.column_type, matrix.columns, false}};
}

enum class Storage : std::uint8_t { dense, turned, awkward };

Layout layout_for(const Part& part, Storage storage, Random& random) {
  if (storage != Storage::awkward)
    return dense_or_turned(part.shape, part.has_channels && storage == Storage::turned);
  if (random.one_in(4)) return random_layout(part.shape, random);
  // Each tensor goes its own way: perhaps a slice of a longer one, and perhaps misaligned.
  Dims whole = part.shape;
  if (random.one_in(3))
    whole[static_cast<int>(random.integer(0, whole.size() - 1))] += random.one_in(2) ? 1 : 8;
  if (count_of(whole) > 2 * count_of(part.shape) + 1000) whole = part.shape;
  return {part.shape, dense_or_turned(whole, random.one_in(2)).strides,
          random.pick(std::array{0, 0, 0, 1, 2, 4})};
}

/// How many results are wrong, and the box that holds them, which points at a tile or an edge.
std::string where_wrong(const Part& wanted, const Values& got) {
  Dims lowest = wanted.shape;
  Dims highest = wanted.shape;
  std::ranges::fill(highest, 0);
  std::int64_t wrong = 0;
  for (std::int64_t i = 0; i < std::ssize(got); ++i) {
    if (got[i] == wanted.values[i] || same_values({got[i]}, {wanted.values[i]}, wanted.dtype))
      continue;
    ++wrong;
    std::int64_t rest = i;
    for (int axis = wanted.shape.size() - 1; axis >= 0; rest /= wanted.shape[axis--]) {
      lowest[axis] = std::min(lowest[axis], rest % wanted.shape[axis]);
      highest[axis] = std::max(highest[axis], rest % wanted.shape[axis]);
    }
  }
  return std::to_string(wrong) + " are wrong, from " + to_string(lowest) + " to " +
         to_string(highest);
}

/// A pass's inputs in memory.
class PlacedPass {
 public:
  PlacedPass(const SamplePass& pass, Storage storage, Device device, Random& random)
      : story(pass.story), pass_(pass), device_(device) {
    for (const Part& part : pass.parts) {
      layout_ = layout_for(part, storage, random);
      story += "\n  " + to_string(layout_);
      if (&part != &pass.result()) inputs_.emplace_back(layout_, part.dtype, device, part.values);
    }
  }

  Array new_result() const { return {layout_, pass_.result().dtype, device_}; }

  void run(Array& result) {
    std::vector<View> views(inputs_.begin(), inputs_.end());
    views.push_back(result);
    CountingAllocator allocator;
    pass_.call(views, {nullptr, &allocator});
    synchronize(device_);
  }

  /// Does nothing after a wrong result, which other code paths would only repeat.
  void check(const std::string& fault) {
    if (was_wrong_) return;
    Array result = new_result();
    if (fault.empty()) {
      ASSERT_NO_THROW(run(result));
    } else {
      const std::string message = message_of<IndexError>([&] { run(result); });
      EXPECT_EQ(message.substr(0, message.find(" (found on the GPU")), fault);
      EXPECT_NO_THROW(synchronize(device_)) << "it was raised twice";
      if (device_.is_cpu()) {
        EXPECT_TRUE(result.untouched());
        return;
      }
    }
    const Values got = result.read();
    const Part& wanted = pass_.result();
    const testing::AssertionResult is_right = same_values(got, wanted.values, wanted.dtype);
    EXPECT_TRUE(is_right) << where_wrong(wanted, got);
    was_wrong_ = !is_right;
  }

  bool has_its_inputs() const { return std::ranges::all_of(inputs_, &Array::untouched); }

  std::string story;

 private:
  const SamplePass& pass_;
  Device device_;
  std::deque<Array> inputs_;
  /// The result's.
  Layout layout_;
  bool was_wrong_ = false;
};

}  // namespace

SamplePass forward_pass(const GridCase& grid, const Values& input) {
  return {"grid_sample of " + to_string(grid),
          {{grid.input_shape, grid.dtype, input},
           points_of(grid),
           {grid.output_shape(), grid.dtype, defined_output(grid, input)}},
          [sampling = grid.sampling](auto v, Stream stream) {
            grid_sample(v[0], v[1], sampling, v[2], stream);
          },
          false};
}

SamplePass backward_pass(const GridCase& grid, const Values& grad_output) {
  return {"grid_sample_backward of " + to_string(grid),
          {{grid.output_shape(), grid.dtype, grad_output},
           points_of(grid),
           {grid.input_shape, grid.dtype, defined_input_gradient(grid, grad_output)}},
          [sampling = grid.sampling](auto v, Stream stream) {
            grid_sample_backward(v[0], v[1], sampling, v[2], stream);
          }};
}

SamplePass grid_backward_pass(const GridCase& grid, const Values& grad_output,
                              const Values& input) {
  return {"grid_sample_grid_backward of " + to_string(grid),
          {{grid.output_shape(), grid.dtype, grad_output},
           {grid.input_shape, grid.dtype, input},
           points_of(grid),
           {grid.grid_shape(), grid.dtype, defined_grid_gradient(grid, grad_output, input), false}},
          [sampling = grid.sampling](auto v, Stream stream) {
            grid_sample_grid_backward(v[0], v[1], v[2], sampling, v[3], stream);
          },
          false};
}

SamplePass forward_pass(const BoxCase& boxes, const Values& input) {
  return {"roi_align of " + to_string(boxes),
          {{boxes.input_shape, boxes.dtype, input},
           fields_of(boxes),
           {boxes.output_shape(), boxes.dtype, defined_output(boxes, input)}},
          [sampling = boxes.sampling](auto v, Stream stream) {
            roi_align(v[0], v[1], sampling, v[2], stream);
          }};
}

SamplePass backward_pass(const BoxCase& boxes, const Values& grad_output) {
  return {"roi_align_backward of " + to_string(boxes),
          {{boxes.output_shape(), boxes.dtype, grad_output},
           fields_of(boxes),
           {boxes.input_shape, boxes.dtype, defined_input_gradient(boxes, grad_output)}},
          [sampling = boxes.sampling](auto v, Stream stream) {
            roi_align_backward(v[0], v[1], sampling, v[2], stream);
          }};
}

SamplePass forward_pass(const SparseCase& matrix, const Values& dense) {
  std::vector<Part> parts = indices_of(matrix);
  if (matrix.values) parts.push_back({{matrix.count()}, matrix.dtype, *matrix.values, false});
  parts.push_back({matrix.dense_shape, matrix.dtype, dense});
  parts.push_back({matrix.output_shape(), matrix.dtype, defined_output(matrix, dense)});
  return {"sparse_matmul of " + to_string(matrix), std::move(parts), [](auto v, Stream stream) {
            const auto values = v.size() == 5 ? std::optional<ConstView>(v[2]) : std::nullopt;
            sparse_matmul(v[0], v[1], values, v[v.size() - 2], v.back(), stream);
          }};
}

SamplePass compressed_pass(const SparseCase& matrix, const Values& dense) {
  SamplePass pass = forward_pass(matrix, dense);
  pass.story.insert(0, "compressed_");
  pass.parts[0].values = offsets_of_rows(matrix);
  pass.parts[0].shape = {std::ssize(pass.parts[0].values)};
  pass.call = [](auto v, Stream stream) {
    compressed_sparse_matmul(v[0], v[1], v[2], v[3], v[4], stream);
  };
  return pass;
}

SamplePass values_backward_pass(const SparseCase& matrix, const Values& grad_output,
                                const Values& dense) {
  std::vector<Part> parts = indices_of(matrix);
  parts.push_back({matrix.output_shape(), matrix.dtype, grad_output});
  parts.push_back({matrix.dense_shape, matrix.dtype, dense});
  parts.push_back(
      {{matrix.count()}, matrix.dtype, defined_values_gradient(matrix, grad_output, dense), false});
  return {"sparse_matmul_values_backward of " + to_string(matrix), std::move(parts),
          [](auto v, Stream stream) {
            sparse_matmul_values_backward(v[0], v[1], v[2], v[3], v[4], stream);
          }};
}

Values ordinary_values(const Dims& shape, DType dtype, Random& random) {
  return random.ordinary(count_of(shape), dtype);
}

Values varied_values(const Dims& shape, DType dtype, Random& random) {
  const std::int64_t count = count_of(shape);
  const Range range = range_of(dtype);
  const std::int64_t kind = count == 0 ? 0 : random.integer(0, 11);
  if (kind == 1) return random.spread(count, dtype, range.lowest, range.highest);
  if (kind == 2) return random.spread(count, dtype, range.lowest, range.lowest + range.precision);
  Values values = random.ordinary(count, dtype);
  if (kind == 3) {
    for (Bits& value : values) value = encode(std::round(3 * decode(value, dtype)), dtype);
  } else if (kind == 4) {
    const Bits sign = encode(-0.0, dtype);
    for (Bits& value : values) value &= value % 16 == 0 ? ~Bits{0} : sign;
  } else if (kind == 5 || kind == 6) {  // the ends are where kernels overrun
    for (const std::int64_t at :
         {std::int64_t{0}, count - 1, random.integer(0, count - 1), random.integer(0, count - 1)})
      values[at] = encode(random.pick(std::array{NAN, INFINITY, -INFINITY}), dtype);
  }
  return values;
}

std::vector<SamplePass> passes_of(const GridCase& grid, Filler filler, Random& random) {
  const Values input = filler(grid.input_shape, grid.dtype, random);
  const Values gradient = filler(grid.output_shape(), grid.dtype, random);
  return {forward_pass(grid, input), backward_pass(grid, gradient),
          grid_backward_pass(grid, gradient, input)};
}

std::vector<SamplePass> passes_of(const BoxCase& boxes, Filler filler, Random& random) {
  return {forward_pass(boxes, filler(boxes.input_shape, boxes.dtype, random)),
          backward_pass(boxes, filler(boxes.output_shape(), boxes.dtype, random))};
}

std::vector<SamplePass> passes_of(SparseCase matrix, Filler filler, Random& random) {
  if (!random.one_in(4)) matrix.values = filler({matrix.count()}, matrix.dtype, random);
  const Values dense = filler(matrix.dense_shape, matrix.dtype, random);
  std::vector passes{
      forward_pass(matrix, dense),
      values_backward_pass(matrix, filler(matrix.output_shape(), matrix.dtype, random), dense)};
  const bool can_be_compressed = matrix.count() > 0 && std::ranges::is_sorted(matrix.rows) &&
                                 matrix.rows.back() < static_cast<Bits>(matrix.output_shape()[0]);
  if (matrix.values && can_be_compressed) passes.push_back(compressed_pass(matrix, dense));
  return passes;
}

Layout dense_or_turned(const Dims& shape, bool is_turned) {
  if (!is_turned || shape.size() < 2) return dense(shape);
  Dims order = shape;
  std::iota(order.begin(), order.end(), 0);
  auto* const moved = order.begin() + (shape.size() == 2 ? 0 : 1);
  std::rotate(moved, moved + 1, order.end());
  return ordered(shape, order);
}

Values result_of(const SamplePass& pass, Device device) {
  Random unused(0);
  PlacedPass placed(pass, Storage::dense, device, unused);
  Array result = placed.new_result();
  placed.run(result);
  return result.read();
}

void check_pass(const SamplePass& pass, Device device, Random& random, const std::string& fault) {
  set_num_threads(random.pick(std::array{1, 2, 5}));
  std::vector storages{Storage::dense, Storage::turned, Storage::awkward};
  const auto is_large = [](const Part& part) { return part.values.size() > 10000; };
  if (device.is_cpu() && std::ranges::any_of(pass.parts, is_large))
    storages = {random.pick(storages)};
  for (const Storage storage : storages) {
    PlacedPass placed(pass, storage, device, random);
    SCOPED_TRACE(placed.story);
    // A GPU's calls take long, so an awkward layout gets the usual path and a few of the others.
    const bool takes_few = device.is_cuda() && storage == Storage::awkward;
    int paths = 0;
    const auto check = [&] {
      if (detail::ForceExactPass::current() && !pass.is_exact) return;
      if (paths++ == 0 || !takes_few || random.one_in(4)) placed.check(fault);
    };
    on_every_code_path(device, check);
    if (device.is_cuda()) {
      SCOPED_TRACE("the usual passes on one multiprocessor, which makes the smallest slices");
      const PretendedGpu pretended(kit::DeviceLimits{1});
      check();
    }
    if (device.is_cuda()) {
      SCOPED_TRACE("with the 64-bit indices of very large tensors");
      const detail::sample::ForceWideIndices wide;
      check();
    }
    EXPECT_TRUE(placed.has_its_inputs());
  }
}

}  // namespace gridstride::test
