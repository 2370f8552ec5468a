/*
 * site absent-targets: rank 2 locks and reads every rank's window, while all others are outside
 * MPI. site variable NAME: prints the type, choices and value that MPI_T gives a control variable.
 */
#include <stdio.h>
#include <string.h>

#include "support.h"

enum { READER = 2 };

static const char *flag_name(const char *what, int owner)
{
    static char name[32];

    snprintf(name, sizeof name, "%s.%d", what, owner);
    return name;
}

static void read_from_all(MPI_Win win)
{
    for (int target = 0; target < ranks; target++)
        if (target != READER)
            await_flag(flag_name("absent", target));
    for (int target = 0; target < ranks; target++) {
        int value = -1;

        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
        MPI_Get(&value, 1, MPI_INT, target, 0, 1, MPI_INT, win);
        MPI_Win_unlock(target, win);
        REQUIRE(value == target, "rank %d's window holds %d", target, value);
    }
    for (int target = 0; target < ranks; target++)
        if (target != READER)
            raise_flag(flag_name("read", target));
}

static void read_from_absent_targets(void)
{
    MPI_Win win;
    int *cell;

    MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &win);
    *cell = rank;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == READER) {
        read_from_all(win);
    } else {
        raise_flag(flag_name("absent", rank));
        await_flag(flag_name("read", rank));
    }
    MPI_Win_free(&win);
}

static void print_variable(const char *name)
{
    int index, count = 0, value, level, none = 0;
    MPI_T_cvar_handle handle;
    MPI_Datatype type;
    MPI_T_enum choices;

    MPI_T_init_thread(MPI_THREAD_SINGLE, &level);
    REQUIRE(MPI_T_cvar_get_index(name, &index) == MPI_SUCCESS, "MPI_T has no %s", name);
    MPI_T_cvar_get_info(index, NULL, &none, &level, &type, &choices, NULL, &none, &level, &level);
    REQUIRE(type == MPI_INT || type == MPI_UNSIGNED, "%s is not a number", name);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    MPI_T_cvar_read(handle, &value);
    MPI_T_cvar_handle_free(&handle);
    printf("%s=%d", name, value);
    count = 0;
    if (choices != MPI_T_ENUM_NULL)
        MPI_T_enum_get_info(choices, &count, NULL, &none);
    for (int i = 0; i < count; i++) {
        char choice[32];
        int length = sizeof choice;

        MPI_T_enum_get_item(choices, i, &value, choice, &length);
        printf(" %d:%s", value, choice);
    }
    putchar('\n');
    MPI_T_finalize();
}

int main(int argc, char **argv)
{
    start_mpi(MPI_THREAD_SINGLE);
    if (argc == 2 && strcmp(argv[1], "absent-targets") == 0 && ranks > READER)
        read_from_absent_targets();
    else if (argc > 2 && strcmp(argv[1], "variable") == 0)
        for (int i = 2; i < argc; i++)
            print_variable(argv[i]);
    else
        fail("usage: site absent-targets | variable NAME...");
    return finish_mpi();
}
