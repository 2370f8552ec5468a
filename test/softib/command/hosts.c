/*
 * Hosts that Open MPI takes for separate machines. mpirun runs on host0, and starts its daemon on
 * each other host through `softib on`, which gives the daemon a host name of its own.
 *
 * All hosts share one private network. Open MPI's TCP transport and 5.0's daemons refuse to reach
 * another host over loopback, so that network has a second interface.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"

#define SEPARATE_VARIABLE "SOFTIB_SEPARATE_HOSTS"
#define HOST_PREFIX "host"
#define INTERFACE "softib"
#define INTERFACE_ADDRESS "198.51.100.1" /* reserved for documentation */

/* Each function that returns a bool here leaves the cause of a failure in errno. */

static bool write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool written = fd >= 0 && write(fd, text, strlen(text)) >= 0;

    if (fd >= 0)
        close(fd);
    return written;
}

static bool map_to_itself(const char *path, unsigned id)
{
    char line[32];

    snprintf(line, sizeof(line), "%u %u 1", id, id);
    return write_file(path, line);
}

/*
 * `softib on` needs CAP_SYS_ADMIN to name its host, and only an ambient capability outlives exec.
 * This process keeps no more than its children get, or they could not open its hostfile.
 */
static bool hand_down_capability(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    uint32_t kept = CAP_TO_MASK(CAP_SYS_ADMIN);

    /* Root's children get every capability anyway. */
    if (geteuid() == 0)
        return true;
    sets[CAP_TO_INDEX(CAP_SYS_ADMIN)] = (struct __user_cap_data_struct){kept, kept, kept};
    return syscall(SYS_capset, &header, sets) == 0 &&
           prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, (long)CAP_SYS_ADMIN, 0L, 0L) == 0;
}

/* One for the whole run: process_vm_writev() does not reach into a sibling user namespace. */
static bool enter_user_namespace(void)
{
    unsigned user = geteuid(), group = getegid();

    return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
           map_to_itself("/proc/self/uid_map", user) && map_to_itself("/proc/self/gid_map", group);
}

/* A veth device, as every kernel that runs containers has that kind. Its other end stays down. */
static bool create_interface(void)
{
    const struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
        struct rtattr name_header;
        char name[IFNAMSIZ];
        struct rtattr info_header, kind_header;
        char kind[8];
    } request = {
        .header = {.nlmsg_len = sizeof(request),
                   .nlmsg_type = RTM_NEWLINK,
                   .nlmsg_flags = NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK},
        .name_header = {RTA_LENGTH(sizeof(request.name)), IFLA_IFNAME},
        .name = INTERFACE,
        .info_header = {RTA_LENGTH(RTA_LENGTH(sizeof(request.kind))), IFLA_LINKINFO},
        .kind_header = {RTA_LENGTH(sizeof(request.kind)), IFLA_INFO_KIND},
        .kind = "veth",
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } reply;
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    bool answered = fd >= 0 && send(fd, &request, sizeof(request), 0) >= 0 &&
                    recv(fd, &reply, sizeof(reply), 0) == sizeof(reply);

    if (fd >= 0)
        close(fd);
    if (answered)
        errno = -reply.result.error;
    return answered && !errno;
}

/*
 * The kernel takes up to a second to show that the interface has no carrier. Until then, the
 * btl/tcp of Open MPI 6 would take it, find no way between the hosts, and complain.
 */
static void await_no_carrier(int fd)
{
    struct ifreq now = {.ifr_name = INTERFACE};

    for (int ms = 0; ms < 3000 && ioctl(fd, SIOCGIFFLAGS, &now) == 0 && now.ifr_flags & IFF_RUNNING;
         ms++)
        usleep(1000);
}

static bool bring_up_interfaces(void)
{
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = inet_addr(INTERFACE_ADDRESS)};
    struct ifreq loopback_up = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    struct ifreq up = {.ifr_name = INTERFACE, .ifr_flags = IFF_UP};
    struct ifreq addressed = {.ifr_name = INTERFACE};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool done;

    if (fd < 0)
        return false;
    memcpy(&addressed.ifr_addr, &address, sizeof(address));
    done = ioctl(fd, SIOCSIFFLAGS, &loopback_up) == 0 && ioctl(fd, SIOCSIFADDR, &addressed) == 0 &&
           ioctl(fd, SIOCSIFFLAGS, &up) == 0;
    if (done && OPENMPI_MAJOR >= 6)
        await_no_carrier(fd);
    close(fd);
    return done;
}

static bool become_host(unsigned host)
{
    char name[16];

    snprintf(name, sizeof(name), HOST_PREFIX "%u", host);
    return unshare(CLONE_NEWUTS) == 0 && sethostname(name, strlen(name)) == 0 &&
           setenv("SOFTIB_HOST", name + strlen(HOST_PREFIX), 1) == 0;
}

/* Returns NULL, or the step that failed. */
static const char *enter_namespaces(void)
{
    bool privileged = unshare(CLONE_NEWNET) == 0;

    if (!privileged && !(enter_user_namespace() && unshare(CLONE_NEWNET) == 0))
        return "make namespaces";
    if (!create_interface() || !bring_up_interfaces())
        return "set up a private network";
    if (!privileged && !hand_down_capability())
        return "hand down a capability";
    return become_host(0) ? NULL : "name a host";
}

/* There is no way back out of a half-made network, so a child tries every step first. */
static bool namespaces_are_allowed(void)
{
    pid_t child;
    int status;

    signal(SIGCHLD, SIG_DFL);
    child = fork();
    require(child >= 0, "start a process");
    if (child == 0) {
        const char *step = enter_namespaces();

        if (step)
            complain("cannot %s (%s), so Open MPI will see one host", step, strerror(errno));
        _exit(step != NULL);
    }
    return waitpid(child, &status, 0) == child && status == 0;
}

/* Sets a parameter under the names that it has in 4.1 and later, unless the user has. */
static void set_default(const char *in_openmpi4, const char *in_openmpi5, const char *value)
{
    setenv(in_openmpi4, value, 0);
    setenv(in_openmpi5, value, 0);
}

/* The hostfile lives in this process's memory, so that no file is left behind. */
static void describe_hosts(int hosts, const char *program)
{
    int hostfile = memfd_create("hostfile", MFD_CLOEXEC);
    char path[64], *shell;

    require(hostfile >= 0, "create the hostfile");
    for (int host = 0; host < hosts; host++)
        require(dprintf(hostfile, HOST_PREFIX "%d slots=1\n", host) > 0, "write the hostfile");
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), hostfile);
    set_default("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile", path);
    require(asprintf(&shell, "%s on", program) >= 0, "set the environment");
    set_default("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent", shell);
    free(shell);
    /* The hosts have one address, to which the kernel's routes show btl/tcp no way. */
    setenv("OMPI_MCA_reachable", "^netlink", 0);
    setenv("OMPI_MCA_btl_tcp_if_include", INTERFACE, 0);
    setenv(SEPARATE_VARIABLE, "1", 1);
}

void hosts_separate(int hosts, const char *program)
{
    /* Each host believes that it has all the cores, so ranks must neither bind to them nor spin. */
    set_default("OMPI_MCA_rmaps_base_mapping_policy",
                OPENMPI_MAJOR < 6 ? "PRTE_MCA_rmaps_default_mapping_policy" : "PRTE_MCA_mapby",
                "node:oversubscribe");
    set_default("OMPI_MCA_hwloc_base_binding_policy",
                OPENMPI_MAJOR < 6 ? "PRTE_MCA_hwloc_default_binding_policy" : "PRTE_MCA_bindto",
                "none");
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);

    if (namespaces_are_allowed()) {
        const char *step = enter_namespaces();

        require(!step, step);
        describe_hosts(hosts, program);
    }
}

static unsigned parse_host(const char *name)
{
    if (strncmp(name, HOST_PREFIX, strlen(HOST_PREFIX)) != 0)
        usage_error("'%s' is not a host; write it as in " HOST_PREFIX "1", name);
    return parse_number("the host", name + strlen(HOST_PREFIX), 0, fabric->hosts - 1);
}

int on_main(int argc, char **argv)
{
    char *command = NULL;
    size_t size;
    FILE *words;

    if (argc < 3)
        usage_error("usage: softib on HOST COMMAND...");
    if (!getenv(SEPARATE_VARIABLE))
        usage_error("'softib on' works only where 'softib run --separate-hosts' has made hosts");
    if (control_connect() < 0)
        return EXIT_FAILURE;
    require(become_host(parse_host(argv[1])), "name the host");

    /* As ssh does, and as mpirun expects, this joins the words and gives them to a shell. */
    words = open_memstream(&command, &size);
    require(words, "join the command's words");
    for (int i = 2; i < argc; i++)
        fprintf(words, "%s ", argv[i]);
    require(fclose(words) == 0, "join the command's words");
    execl("/bin/sh", "sh", "-c", command, NULL);
    complain("cannot run /bin/sh: %s", strerror(errno));
    free(command);
    return EXIT_CANNOT_RUN;
}
