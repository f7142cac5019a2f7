// Estimates pi from random points. Every rank takes samples, and the ranks add up their counts after each round.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 20, SAMPLES = 50000000 };

static long count_hits(void) {
    long hits = 0;
    for (long sample = 0; sample < SAMPLES; sample++) {
        double x = drand48();
        double y = drand48();
        hits += x * x + y * y < 1;
    }
    return hits;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    srand48(rank);

    long own_hits = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        long all_hits;
        own_hits += count_hits();
        MPI_Allreduce(&own_hits, &all_hits, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) {
            printf("round %d on %d ranks: pi is about %.6f\n", round, ranks, 4.0 * all_hits / SAMPLES / ranks / round);
            fflush(stdout);
        }
    }

    MPI_Finalize();
    return 0;
}
