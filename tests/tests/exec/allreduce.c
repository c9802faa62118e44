/*
 * An allreduce over all ranks. Then rank 0 runs the command in argv[1], if there is one, and every
 * pair of ranks does an allreduce of its own. The pair 0 and 2 is last.
 */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 4096 };

static int rank;

/* Each rank adds its own bit, so the sum shows who took part. */
static const char *allreduce(MPI_Comm ranks, int expected)
{
	static int input[COUNT], sum[COUNT];

	for (int n = 0; n < COUNT; n++)
		input[n] = (n + 1) << rank;
	if (MPI_Allreduce(input, sum, COUNT, MPI_INT, MPI_SUM, ranks))
		return "failed";
	for (int n = 0; n < COUNT; n++)
		if (sum[n] != (n + 1) * expected)
			return "wrong";
	return "right";
}

int main(int argc, char **argv)
{
	static const int pairs[6][2] = { { 0, 1 }, { 0, 3 }, { 2, 3 }, { 1, 2 }, { 1, 3 }, { 0, 2 } };
	MPI_Comm of_pair[6];

	setlinebuf(stdout);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int n = 0; n < 6; n++) {
		int is_member = rank == pairs[n][0] || rank == pairs[n][1];

		MPI_Comm_split(MPI_COMM_WORLD, is_member ? 0 : MPI_UNDEFINED, rank, &of_pair[n]);
		if (is_member)
			MPI_Comm_set_errhandler(of_pair[n], MPI_ERRORS_RETURN);
	}
	printf("rank %d at %s: all %s\n", rank, getenv("ROCKFALL_IP1"), allreduce(MPI_COMM_WORLD, 15));
	/* Once rank 0 has heard from every rank, none still needs the path that the command cuts. */
	MPI_Gather(&rank, 1, MPI_INT, (int[4]){}, 1, MPI_INT, 0, MPI_COMM_WORLD);
	if (rank == 0 && argc > 1 && system(argv[1]))
		MPI_Abort(MPI_COMM_WORLD, 2);
	for (int n = 0; n < 6; n++) {
		int low = pairs[n][0], high = pairs[n][1];

		if (of_pair[n] != MPI_COMM_NULL)
			printf("rank %d: pair %d-%d %s\n", rank, low, high, allreduce(of_pair[n], 1 << low | 1 << high));
	}
	return MPI_Finalize();
}
