/* Counts the primes below a limit. Each rank takes every nth number. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int is_prime(long number) {
    for (long factor = 2; factor * factor <= number; factor++)
        if (number % factor == 0) return 0;
    return number > 1;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    long limit = argc > 1 ? atol(argv[1]) : 1000000, own = 0, all = 0;
    for (long number = rank; number < limit; number += ranks) own += is_prime(number);
    fprintf(stderr, "rank %d of %d found %ld on %s\n", rank, ranks, own, getenv("SORD_NODE"));

    MPI_Reduce(&own, &all, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%ld primes below %ld\n", all, limit);
    MPI_Finalize();
    return 0;
}
