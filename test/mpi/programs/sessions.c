/*
 * sessions: opens and closes an MPI session twice, which loads and starts the component twice.
 *
 * sessions group|leave: rank 0 sends a word into a broken fabric, and then blocks in the runtime to
 * make a communicator, or ends its session.
 *
 * sessions outlive: as `leave`, but the ranks first meet under MPI_Init, which ends before the
 * word.
 *
 * sessions early: a message on MPI_COMM_WORLD reaches a rank before that rank has called MPI_Init.
 * It needs the parameters that take both fences out of MPI_Init.
 */
#include <string.h>

#include "support.h"

enum ending { END_PLAINLY, END_WITH_GROUP, END_AT_ONCE, END_AFTER_WORLD, END_WITH_WORLD };

/* The second word follows the first on the same connection, so the first has come too. */
static void join_world_in_turn(MPI_Comm comm)
{
    if (rank == 0) {
        MPI_Init(NULL, NULL);
        send_checked(sizeof(uint64_t), 1, 1, MPI_COMM_WORLD);
        send_checked(sizeof(uint64_t), 2, 1, comm);
    } else {
        receive_checked(sizeof(uint64_t), 2, 0, comm);
        MPI_Init(NULL, NULL);
        receive_checked(sizeof(uint64_t), 1, 0, MPI_COMM_WORLD);
    }
    MPI_Finalize();
}

static void talk_in_session(int round, enum ending ending)
{
    MPI_Session session;
    MPI_Group everyone;
    MPI_Comm comm, second;

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &everyone);
    MPI_Comm_create_from_group(everyone, "btl-verbs", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    converse(partner(), rank < partner(), round, comm);
    if (ending == END_AFTER_WORLD)
        MPI_Finalize();
    if (ending == END_WITH_WORLD)
        join_world_in_turn(comm);
    else if (ending != END_PLAINLY)
        pass_word_through_fault(rank == 0, partner(), comm);
    if (ending == END_WITH_GROUP) {
        MPI_Comm_create_from_group(everyone, "second", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
                                   &second);
        MPI_Comm_free(&second);
    }
    MPI_Comm_free(&comm);
    MPI_Group_free(&everyone);
    MPI_Session_finalize(&session);
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        talk_in_session(0, END_PLAINLY);
        talk_in_session(1, END_PLAINLY);
        return 0;
    }

    if (strcmp(argv[1], "outlive") == 0) {
        start_mpi(MPI_THREAD_SINGLE);
        converse(partner(), rank < partner(), 1, MPI_COMM_WORLD);
        talk_in_session(0, END_AFTER_WORLD);
        return 0;
    }

    if (strcmp(argv[1], "early") == 0) {
        talk_in_session(0, END_WITH_WORLD);
        return 0;
    }

    bool makes_group = strcmp(argv[1], "group") == 0;
    REQUIRE(makes_group || strcmp(argv[1], "leave") == 0,
            "usage: sessions [group|leave|outlive|early]");
    talk_in_session(0, makes_group ? END_WITH_GROUP : END_AT_ONCE);
    return 0;
}
