/* Opens and closes an MPI session twice, which loads and starts the component twice. */
#include "support.h"

static void talk_in_session(int round)
{
    MPI_Session session;
    MPI_Group everyone;
    MPI_Comm comm;

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &everyone);
    MPI_Comm_create_from_group(everyone, "btl-verbs", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    converse(partner(), rank < partner(), round, comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&everyone);
    MPI_Session_finalize(&session);
}

int main(void)
{
    talk_in_session(0);
    talk_in_session(1);
    return 0;
}
