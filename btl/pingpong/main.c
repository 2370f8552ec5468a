/* btl-verbs-pingpong: tests a fabric with the transport that an MPI job would use. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "btl/pingpong/client.h"
#include "btl/pingpong/diagnose/list.h"
#include "btl/pingpong/server.h"

static const char loopback[] = "127.0.0.1";

static void fail_to_start(struct tool *tool, int error)
{
    verdict_fail(&tool->verdict, CAUSE_SYSTEM_ERROR, "starting", tool->side, "%s", strerror(error));
}

static void run_as(struct tool *tool, enum mode mode, int port_fd)
{
    int error = async_init(&tool->base, NULL);

    if (error) {
        fail_to_start(tool, error);
        return;
    }
    if (mode == MODE_SERVER)
        server_run(tool, port_fd);
    else if (mode == MODE_CLIENT)
        client_run(tool);
    else
        list_ports(tool);
    survey_free(&tool->survey);
    async_fini(&tool->base);
}

/*
 * The child that serves for --local. The client does all printing and handles Ctrl-C, and the child
 * is killed when the client exits.
 */
static void become_local_server(struct tool *tool, pid_t client, int port_fd)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != client || !freopen("/dev/null", "w", stdout))
        _exit(STATUS_FAILED);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    tool->options.bind = loopback;
    tool->options.port = 0;
    tool->options.size_limit = LARGEST_SIZE;
    tool->shows_notices = false;
    run_as(tool, MODE_SERVER, port_fd);
    exit(tool->verdict.status);
}

static void reap(pid_t server)
{
    for (int i = 0; i < 1000; i++) {
        if (waitpid(server, NULL, WNOHANG))
            return;
        usleep(MILLISECOND);
    }
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
}

/* Forks before any device is opened, so that the two ends share no verbs object. */
static void run_both_ends(struct tool *tool)
{
    pid_t client = getpid(), server;
    char port[8] = "";
    int ends[2];

    fflush(stdout);
    if (pipe2(ends, O_CLOEXEC) != 0 || (server = fork()) < 0) {
        fail_to_start(tool, errno);
        return;
    }
    if (server == 0)
        become_local_server(tool, client, ends[1]);
    close(ends[1]);

    tool->options.server = loopback;
    if (read(ends[0], port, sizeof port - 1) > 0 && !parse_number(port, &tool->options.port))
        run_as(tool, MODE_CLIENT, -1);
    else
        verdict_fail(&tool->verdict, CAUSE_SYSTEM_ERROR, "starting the local server", SIDE_CLIENT,
                     "it could not listen on %s", loopback);
    close(ends[0]);
    reap(server);
}

static const char *healthy_summary(const struct options *options)
{
    if (options->mode == MODE_LIST)
        return "every wanted port is ready. Run a server and a client to try them";
    if (options->mode == MODE_SERVER)
        return options->keep_serving ? "the server was asked to stop"
                                     : "the client found nothing wrong";
    return "every rail works, and all data was right";
}

int main(int argc, char **argv)
{
    static struct tool tool;
    const struct options *options = &tool.options;

    setvbuf(stdout, NULL, _IOLBF, 0);
    tool_init(&tool);

    bool is_valid = options_parse(&tool.options, argc, argv, &tool.log);
    if (!is_valid && !options->json) {
        fputs("Try btl-verbs-pingpong --help.\n", stderr);
        return STATUS_MISUSE;
    }
    if (is_valid && options->mode == MODE_HELP) {
        options_print_help();
        return 0;
    }
    if (is_valid && options->mode == MODE_VERSION) {
        printf("btl-verbs-pingpong %s, wire version %d\n", PROJECT_VERSION, WIRE_VERSION);
        return 0;
    }

    tool_catch_signals();
    report_init(&tool.report, options->json, memlock_raise());
    if (!is_valid)
        verdict_fail(&tool.verdict, CAUSE_USAGE, "reading the settings", SIDE_CLIENT, "%s",
                     tool.notice);
    else if (options->mode == MODE_LOCAL)
        run_both_ends(&tool);
    else
        run_as(&tool, options->mode, -1);
    report_verdict(&tool.report, &tool.verdict, healthy_summary(options));

    if (fflush(stdout) == 0 && !ferror(stdout))
        return tool.verdict.status;
    fputs("btl-verbs-pingpong: cannot write to standard output.\n", stderr);
    return STATUS_FAILED;
}
