// One norm, whatever the number of ranks. Run it with mpirun.
#include <cstdio>
#include <gridstride/mpi.hpp>
#include <vector>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  std::vector<float> shard;
  for (int i = rank; i < 100000; i += ranks) shard.push_back(1.0F / static_cast<float>(i + 1));
  float norm = 0;
  gridstride::mpi::norm(shard, gridstride::View(&norm, {}), MPI_COMM_WORLD);

  if (rank == 0) std::printf("%.9g\n", norm);
  MPI_Finalize();
}
