// The scatters that only the drop-in for PyTorch calls: embedding_backward and index_put.
#include "ops/scatter/embedding.hpp"
#include "ops/scatter/strategies.hpp"
#include "support/allocator.hpp"
#include "support/array.hpp"
#include "support/backend.hpp"
#include "support/terms.hpp"

namespace gridstride::test {
namespace {

ON_EVERY_BACKEND(DropInScatter);

TEST_P(DropInScatter, EmbeddingGradients) {
  struct Sizes {
    std::int64_t entries, count, width;
  };
  for (const auto& [entries, count, width] :
       {Sizes{256, 1000, 64}, {3000, 40, 8}, {700, 9, 35}, {5000, 300, 1}, {66000, 256, 1}}) {
    for (const DType dtype : float_types) {
      for (const bool scales : {false, true}) {
        if (!takes_next()) continue;
        Random random = case_random();
        Values indices(entries);  // row 1 gets about half of them
        for (Bits& index : indices) index = random.one_in(2) ? 1 : random.integer(0, count - 1);
        const Embedding embedding{count, random.pick(std::array{-1L, 1L, count - 1, count}),
                                  scales};
        const Values terms = make_terms(random.pick(all_data), entries * width, dtype, random);
        const Values wanted = embedding.expected(terms, indices, width, dtype);
        const Array gradient(dense({entries, width}), dtype, device(), terms);
        const Array index(dense({entries}), DType::int64, device(), indices);
        on_every_scatter_path(device(), [&] {
          Array out(dense({embedding.count, ConstView(gradient).shape()[1]}), dtype, device());
          embedding.backward(gradient, index, out);
          EXPECT_TRUE(same_values(out.read(), wanted, dtype)) << "padding " << embedding.padding;
        });
        synchronize(device());
      }
    }
  }
}

TEST_P(DropInScatter, AMeanIsFiniteWhereItsSumWouldOverflowFloat16) {
  const DType dtype = DType::float16;
  const Array gradient(dense({3, 1}), dtype, device(), encode({60000, 60000, 3}, dtype));
  const Array index(dense({3}), DType::int32, device(), {2, 2, 0});
  with_every_strategy(device(), [&] {
    Array out(dense({3, 1}), dtype, device());
    Embedding{3, -1, true}.backward(gradient, index, out);
    EXPECT_EQ(out.read(), encode({3, 0, 60000}, dtype));
  });
}

/// Adds the rows of `values` to those of `input`. The user knows that axis as axis 5.
void put_rows(const View& input, const ConstView& index, const ConstView& values,
              Stream stream = {}) {
  Tensor positions(index.shape(), DType::int64, input.device());
  const std::array<std::int64_t, 1> axes{5};
  const std::array<std::int64_t, 1> sizes{input.shape()[0]};
  const std::array<std::int64_t, 1> steps{1};
  using detail::Integers;
  detail::invoke(detail::find_operator("index_put"), {values, index}, {View(positions), input},
                 {std::int64_t{0}, Integers(axes), Integers(sizes), Integers(steps)}, stream);
  synchronize(input.device());
}

TEST_P(DropInScatter, IndexPutCountsNegativeIndicesFromTheBack) {
  const DType dtype = DType::float32;
  const Array values(dense({4, 1}), dtype, device(), encode({1, 2, 4, 8}, dtype));
  for (const Layout& layout : {dense({4}), dense({2, 2}), ordered({2, 2}, {1, 0})}) {
    const Array index(layout, DType::int64, device(), encode({-1, 2, -3, 1}, DType::int64));
    with_every_strategy(device(), [&] {
      Array input(dense({3, 1}), dtype, device(), encode({16, 32, 64}, dtype));
      put_rows(input, index, values);
      EXPECT_EQ(input.read(), encode({20, 40, 67}, dtype));
    });
  }
}

TEST_P(DropInScatter, IndexPutTakesSlicesThatOverlapWhereNoIndexGoes) {
  const DType dtype = DType::float32;
  const Array values(dense({2, 2}), dtype, device(), encode({1, 2, 4, 8}, dtype));
  const Array index(dense({2}), DType::int64, device(), {0, 2});
  with_every_strategy(device(), [&] {
    Array memory(dense({4}), dtype, device(), encode({16, 32, 64, 128}, dtype));
    put_rows(View(memory.view().data(), dtype, {3, 2}, {1, 1}, device()), index, values);
    EXPECT_EQ(memory.read(), encode({17, 34, 68, 136}, dtype));
  });
}

TEST_P(DropInScatter, IndexPutReportsTheUsersAxisAndBounds) {
  const DType dtype = DType::int32;
  const Array values(dense({2, 1}), dtype, device(), {1, 2});
  for (const int bad : {-4, 3}) {
    const Array index(dense({2}), dtype, device(), encode({1, static_cast<double>(bad)}, dtype));
    with_every_strategy(device(), [&] {
      Array input(dense({3, 1}), dtype, device(), Values(3));
      EXPECT_EQ(message_of<IndexError>([&] { put_rows(input, index, values); }),
                "index_add for index_put: expected each of index to be at least -3 and less than "
                "3, the size of axis 5, got " +
                    std::to_string(bad) +
                    (device().is_cuda() ? " (found on the GPU, in an earlier call)" : ""));
      EXPECT_EQ(input.read(), (Values{0, device().is_cuda() ? 1U : 0U, 0}));
    });
  }
}

using SmallScatter = OnGpu;

TEST_F(SmallScatter, TakesNoScratch) {
  const DType dtype = DType::float32;
  const Array values(dense({256, 64}), dtype, device());
  const Array index(dense({256}), DType::int64, device(), Values(256, 7));
  Array table(dense({1000, 64}), dtype, device());
  CountingAllocator allocator;
  Embedding{1000, 0, true}.backward(values, index, table, {nullptr, &allocator});
  index_add(table, 0, index, values, 1, table, {nullptr, &allocator});
  put_rows(table, index, values, {nullptr, &allocator});
  EXPECT_EQ(allocator.peak_bytes, 0U);
}

}  // namespace
}  // namespace gridstride::test
