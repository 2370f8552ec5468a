/* softib run: builds a fabric, starts the command on it, and clears up after it. */
#include <dirent.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "test/softib/model/chaos.h"

struct options {
    struct softib_config config;
    bool separate_hosts, mlx5, chaos;
    const char *promise_order;
    unsigned chaos_rate;
    const char *chaos_faults;
    char **command;
};

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"hosts", required_argument, NULL, 'h'},
        {"separate-hosts", no_argument, NULL, 's'},
        {"adapters", required_argument, NULL, 'a'},
        {"ports", required_argument, NULL, 'p'},
        {"lmc", required_argument, NULL, 'l'},
        {"profile", required_argument, NULL, 'P'},
        {"provider", required_argument, NULL, 'v'},
        {"promise-order", required_argument, NULL, 'o'},
        {"chaos", required_argument, NULL, 'c'},
        {"chaos-rate", required_argument, NULL, 'r'},
        {"chaos-faults", required_argument, NULL, 'f'},
        {0},
    };
    struct options options = {0};

    for (int word = optind, code; (code = getopt_long(argc, argv, "+:", known, NULL)) != -1;
         word = optind) {
        switch (code) {
        case 'h':
            options.config.hosts = parse_number("--hosts", optarg, 1, MAX_HOSTS);
            break;
        case 's':
            options.separate_hosts = true;
            break;
        case 'a':
            options.config.adapters = parse_number("--adapters", optarg, 1, MAX_ADAPTERS);
            break;
        case 'p':
            options.config.ports = parse_number("--ports", optarg, 1, MAX_PORTS);
            break;
        case 'l':
            options.config.lmc = parse_number("--lmc", optarg, 0, MAX_LMC);
            break;
        case 'P':
            options.config.profile = optarg;
            break;
        case 'v':
            options.mlx5 = choose(optarg, "softib|mlx5");
            break;
        case 'o':
            options.promise_order = optarg;
            break;
        case 'c':
            options.chaos = true;
            options.config.seed = parse_number("--chaos", optarg, 0, UINT64_MAX);
            break;
        case 'r':
            options.chaos_rate = parse_number("--chaos-rate", optarg, 1, MAX_CHAOS_RATE);
            break;
        case 'f':
            options.chaos_faults = optarg;
            break;
        case ':':
            usage_error("%s needs a value", argv[word]);
        default:
            usage_error("there is no option %s; see 'softib --help'", argv[word]);
        }
    }
    if (!options.chaos && (options.chaos_rate || options.chaos_faults))
        usage_error("--chaos-rate and --chaos-faults need --chaos SEED");
    if (optind == argc)
        usage_error("run needs a command, as in 'softib run -- ibv_devinfo'");
    options.command = argv + optind;
    return options;
}

static int create_fabric(const struct options *options)
{
    int fd = memfd_create("softib", MFD_CLOEXEC);
    void *memory;

    require(fd >= 0 && ftruncate(fd, ARENA_SIZE) == 0, "create the fabric's memory");
    memory = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    require(memory != MAP_FAILED, "map the fabric's memory");
    madvise(memory, ARENA_SIZE, MADV_DONTDUMP);
    if (fabric_init(memory, &options->config, false) != 0)
        exit(EXIT_USAGE);
    if (options->mlx5 && fabric->profile.own_provider)
        usage_error("the profile '%s' is not a ConnectX, so it cannot have --provider mlx5",
                    options->config.profile);
    if (options->mlx5)
        profile_make_connectx(&fabric->profile);
    if (options->promise_order)
        fabric->profile.promises_order = choose(options->promise_order, "no|yes");
    if (fabric->profile.promises_order && fabric->profile.places_tail_first)
        usage_error("the profile '%s' cannot promise order", options->config.profile);
    if (options->chaos && softib_start_chaos(MAX(options->chaos_rate, 1), options->chaos_faults))
        usage_error("--chaos-faults takes a comma-separated choice of: %s",
                    list_names(softib_chaos_name));
    return fd;
}

static int listen_for_processes(void)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address;
    uint64_t unique;
    socklen_t length;
    char name[32];

    require(getrandom(&unique, sizeof(unique), 0) == sizeof(unique), "name the run");
    snprintf(name, sizeof(name), "softib-%016" PRIx64, unique);
    length = control_address(name, &address);
    require(fd >= 0 && bind(fd, (struct sockaddr *)&address, length) == 0 &&
                listen(fd, SOMAXCONN) == 0,
            "open the run's socket");
    setenv(CONTROL_VARIABLE, name, 1);
    return fd;
}

static void append_to_variable(const char *name, const char *value)
{
    const char *old = getenv(name);
    char *joined;

    if (!old || !*old) {
        setenv(name, value, 1);
        return;
    }
    require(asprintf(&joined, "%s:%s", old, value) >= 0, "set the environment");
    setenv(name, joined, 1);
    free(joined);
}

/* The library lies beside the program in a build tree, and in a folder of its own once installed.
 */
static void find_library(const char *directory, char *library)
{
    static const char *const places[] = {".", INSTALLED_LIBRARY_DIRECTORY};
    const char *name = fabric->profile.connectx ? MLX5_LIBRARY_NAME : LIBRARY_NAME;

    for (size_t i = 0; i < ARRAY_LENGTH(places); i++) {
        char candidate[2 * PATH_MAX];

        snprintf(candidate, sizeof(candidate), "%s/%s/%s", directory, places[i], name);
        if (realpath(candidate, library))
            return;
    }
    complain("%s is neither in %s nor in %s/%s", name, directory, directory, places[1]);
    exit(EXIT_CANNOT_RUN);
}

static void prepare_environment(const char *directory)
{
    char library[PATH_MAX];

    find_library(directory, library);
    if (strpbrk(library, " :")) {
        complain("LD_PRELOAD cannot name '%s', as it has a space or a colon", library);
        exit(EXIT_CANNOT_RUN);
    }
    append_to_variable("LD_PRELOAD", library);
    if (fabric->profile.connectx || fabric->profile.bonded)
        sysfs_create();
    if (getenv("PATH"))
        append_to_variable("PATH", directory);
    /* AddressSanitizer otherwise refuses to start behind a preloaded library. */
    append_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
}

static int catch_signals(sigset_t *original)
{
    static const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t caught;
    int fd;

    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&caught);
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
        sigaddset(&caught, numbers[i]);
    sigprocmask(SIG_BLOCK, &caught, original);
    fd = signalfd(-1, &caught, SFD_CLOEXEC);
    require(fd >= 0, "catch signals");
    return fd;
}

static pid_t start_command(char **command, const sigset_t *signal_mask)
{
    pid_t child = fork();
    int error;

    require(child >= 0, "start the command");
    if (child)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, signal_mask, NULL);
    execvp(command[0], command);
    error = errno;
    complain("cannot run '%s': %s", command[0], strerror(error));
    _exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

/* Each process of the run costs the supervisor a few descriptors. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* Returns whether there was any child to end. */
static bool end_children(void)
{
    DIR *processes = opendir("/proc");
    bool found = false;

    if (!processes)
        return false;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = strtol(entry->d_name, NULL, 10);
        siginfo_t state;

        /* This succeeds only for a child of ours, whose id cannot be reused until we reap it. */
        if (pid > 0 && waitid(P_PID, pid, &state, WEXITED | WNOHANG | WNOWAIT) == 0 &&
            kill(pid, SIGKILL) == 0) {
            waitpid(pid, NULL, 0);
            found = true;
        }
    }
    closedir(processes);
    return found;
}

int run_main(int argc, char **argv)
{
    struct options options = parse_options(argc, argv);
    struct supervisor_fds fds;
    char program[PATH_MAX];
    sigset_t signal_mask;
    pid_t command;
    int status;

    require(realpath("/proc/self/exe", program), "find the softib program");
    fds.memory = create_fabric(&options);
    /* This comes before the socket, whose abstract name belongs to one network namespace. */
    if (options.separate_hosts)
        hosts_separate(fabric->hosts, program);
    fds.listener = listen_for_processes();
    fds.signals = catch_signals(&signal_mask);
    prepare_environment(dirname(program));
    /* Orphans come to us, so that they stay inside the run and end with it. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    command = start_command(options.command, &signal_mask);
    signal(SIGPIPE, SIG_IGN);
    raise_descriptor_limit();

    status = supervise(fds, command);
    while (end_children())
        continue;
    if (options.chaos)
        complain("faults=%" PRIu64 " seed=%" PRIu64, softib_stats().faults, options.config.seed);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
