/* Writes the dot product of two columns of numbers to a file. Each rank takes every nth row. */
#include <mpi.h>
#include <stdio.h>

static FILE *open_or_abort(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return file;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 4) {
        fputs("usage: dot LEFT RIGHT RESULT\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }

    FILE *left = open_or_abort(argv[1], "r"), *right = open_or_abort(argv[2], "r");
    long a, b, own = 0, all = 0;
    for (long row = 0; fscanf(left, "%ld", &a) == 1 && fscanf(right, "%ld", &b) == 1; row++)
        if (row % ranks == rank) own += a * b;
    fclose(left);
    fclose(right);

    MPI_Reduce(&own, &all, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        FILE *result = open_or_abort(argv[3], "w");
        fprintf(result, "%ld\n", all);
        fclose(result);
    }
    MPI_Finalize();
    return 0;
}
