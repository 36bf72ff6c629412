// gridstride/mpi.hpp. Each rank draws all the data from one seed, and passes its own shard.
#include "gridstride/mpi.hpp"

#include <cmath>

#include "support/array.hpp"
#include "support/backend.hpp"
#include "support/exact.hpp"
#include "support/terms.hpp"

namespace {

int exchanges = 0;
int most_words = 0;

}  // namespace

/// Counts the traffic, through MPI's profiling interface.
extern "C" int MPI_Allreduce(const void* from, void* to, int count, MPI_Datatype type,
                             MPI_Op operation, MPI_Comm communicator) {
  ++exchanges;
  most_words = std::max(most_words, count);
  return PMPI_Allreduce(from, to, count, type, operation, communicator);
}

namespace gridstride::test {
namespace {

int rank = 0;
int ranks = 0;

/// No rank may leave early, so nothing here asserts fatally.
void check_splits(Device device) {
  for (int round = 0; round < 120; ++round) {
    Random random(round);
    const DType dtype = all_types[round % 6];
    const Data data = all_data[round / 6 % 5];
    const int operation = round / 30 % (is_float(dtype) ? 4 : 2);
    const Statistic statistic =
        std::array{Statistic::sum, Statistic::sum, Statistic::mean, Statistic::norm}[operation];
    const DType result =
        is_float(dtype) ? random.one_in(3) ? random.pick(float_types) : dtype : DType::int64;
    const std::int64_t count = random.pick(std::array{0, 3, 100, 100, 5001});
    const Values a = make_terms(data, count, dtype, random, statistic);
    const Values b = operation == 3 ? a : make_factors(data, count, dtype, random);
    std::vector<std::int64_t> cuts{0, count};
    while (std::ssize(cuts) <= ranks)
      cuts.push_back(random.one_in(4) ? random.pick(cuts) : random.integer(0, count));
    std::ranges::sort(cuts);

    Random own(round * ranks + rank);
    const auto shard = [&](const Values& all) {
      return Array(random_layout({cuts[rank + 1] - cuts[rank]}, own), dtype, device,
                   Values(all.begin() + cuts[rank], all.begin() + cuts[rank + 1]));
    };
    Array out(dense({}), result, own.one_in(2) ? device : Device::cpu());
    if (operation == 0) {
      mpi::dot(shard(a), shard(b), out, MPI_COMM_WORLD);
    } else {
      std::array{mpi::sum, mpi::mean, mpi::norm}[operation - 1](shard(a), out, MPI_COMM_WORLD, {});
    }
    const Values* const factors = operation == 0 || operation == 3 ? &b : nullptr;
    EXPECT_TRUE(same_values(
        out.read(), exact_along(a, factors, {count}, {0}, dtype, statistic, result), result))
        << "round " << round << " on rank " << rank;
  }
}

TEST(Mpi, AnySplitGivesTheBitsOfOneDevice) { check_splits(Device::cpu()); }

using MpiOnGpu = OnGpu;

TEST_F(MpiOnGpu, ShardsOnBothKindsOfDevice) { check_splits(rank == 1 ? Device::cpu() : device()); }

TEST(Mpi, ExactSumsAreExchangedOnlyWhenBoundsDoNotSettle) {
  const auto exchanges_for = [](const std::vector<float>& shard, float each) {
    float total = 0;
    exchanges = 0;
    mpi::sum(shard, View(&total, {}), MPI_COMM_WORLD);
    EXPECT_EQ(total, each * static_cast<float>(ranks));
    return exchanges;
  };
  EXPECT_EQ(exchanges_for(std::vector(1 << 20, 3.0F), 3 << 20), 1);
  std::vector<float> hard(5000, 0x1p-100F);
  for (int i = 0; i < 2498; ++i) {
    hard[i] = std::ldexp(1.1F, i % 200 - 80);
    hard[4999 - i] = -hard[i];
  }
  EXPECT_EQ(exchanges_for(hard, 0x1p-98F), 2);
  EXPECT_LE(most_words, partial_sum_words + 8);
}

TEST(Mpi, OneRanksBadArgumentsRaiseOnEveryRank) {
  const std::vector<float> x(3, 1);
  const std::vector<float> longer(4, 1);
  Array out(dense({}), DType::float32, Device::cpu());
  Array wide(dense({}), DType::float64, Device::cpu());
  const std::string message =
      message_of<ValueError>([&] { mpi::dot(x, rank == 0 ? longer : x, out, MPI_COMM_WORLD); });
  EXPECT_TRUE(message.starts_with("mpi::dot: ")) << message;
  EXPECT_TRUE(
      message.ends_with(rank == 0 ? "expected b to have shape (3,), got (4,)" : "on another rank"))
      << message;
  EXPECT_THROW(mpi::sum(x, rank == 0 ? Array(dense({2}), DType::float32, {}).view() : out.view(),
                        MPI_COMM_WORLD),
               ValueError);
  EXPECT_THROW(mpi::mean(std::vector{1}, Array(dense({}), DType::int64, {}), MPI_COMM_WORLD),
               TypeError);
  if (ranks > 1) {
    EXPECT_THROW(mpi::sum(x, rank == 0 ? wide : out, MPI_COMM_WORLD), ValueError);
  }
  EXPECT_TRUE(out.untouched() && wide.untouched());
  mpi::sum(x, out, MPI_COMM_SELF);
  EXPECT_EQ(out.read()[0], encode(3, DType::float32));
}

}  // namespace
}  // namespace gridstride::test

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &gridstride::test::rank);
  MPI_Comm_size(MPI_COMM_WORLD, &gridstride::test::ranks);
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
