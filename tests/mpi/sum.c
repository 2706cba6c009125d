/* Adds up ranks and steps until a limit. SIGUSR1 makes all ranks save at the same step.
 * usage: sum STEPS [RANK_THAT_FAILS] */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t signalled;

static void note_signal(int number) { signalled = number; }

static void write_file(const char *path, long step, long total) {
    FILE *file = fopen(path, "w");
    if (!file) exit(1);
    fprintf(file, "%ld %ld\n", step, total);
    fclose(file);
}

int main(int argc, char **argv) {
    int rank;
    signal(SIGUSR1, note_signal);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    char path[32];
    long step = 0, total = 0;
    snprintf(path, sizeof path, "state.%d", rank);
    FILE *saved = fopen(path, "r");
    if (saved) {
        if (fscanf(saved, "%ld %ld", &step, &total) != 2) exit(1);
        fclose(saved);
    }
    if (rank == 0) printf("from step %ld\n", step);
    fflush(stdout);

    while (step < atol(argv[1])) {
        if (argc > 2 && rank == atoi(argv[2]) && step == 3) {
            fputs("the matrix is singular\n", stderr);
            return 7;
        }
        long own[2] = {rank + step, signalled != 0}, all[2];
        int ranks;
        MPI_Comm_size(MPI_COMM_WORLD, &ranks);
        MPI_Allreduce(own, all, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        total += all[0];
        step++;
        if (all[1] == ranks) {
            signalled = 0;
            write_file(path, step, total);
            write_file(getenv("SORD_CHECKPOINT_DONE"), step, total);
        }
        usleep(20000);
    }
    if (rank == 0) printf("total %ld\n", total);
    MPI_Finalize();
    return 0;
}
