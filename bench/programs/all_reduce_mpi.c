// all_reduce.cpp's twin on Open MPI. Arguments: pairs of FLOATS and REPEATS.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void sum(float* values, int count) {
  MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int word = 1; word + 1 < argc; word += 2) {
    const int count = atoi(argv[word]);
    const int repeats = atoi(argv[word + 1]);
    float* values = malloc(sizeof(float) * count);
    for (int i = 0; i < count; ++i) values[i] = 1;
    sum(values, count);
    for (int i = 0; i < count; ++i) {
      if (values[i] != (float)ranks) MPI_Abort(MPI_COMM_WORLD, 1);
      values[i] = 0;
    }
    for (int i = 0; i <= repeats / 10; ++i) sum(values, count);
    const double began = MPI_Wtime();
    for (int i = 0; i < repeats; ++i) sum(values, count);
    if (rank == 0) printf("figure %d %f\n", count, 1e6 * (MPI_Wtime() - began) / repeats);
    free(values);
  }
  MPI_Finalize();
  return 0;
}
