#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

void usage_error(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("softib: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_USAGE);
}

uint64_t parse_number(const char *what, const char *text, uint64_t least, uint64_t most)
{
    uint64_t value;
    char *end;

    errno = 0;
    value = strtoull(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
    if (!isdigit((unsigned char)text[0]) || *end || errno || value < least || value > most)
        usage_error("%s must be a number from %" PRIu64 " to %" PRIu64 ", not '%s'", what, least,
                    most, text);
    return value;
}

int choose(const char *word, const char *choices)
{
    const char *choice = choices;

    for (int index = 0; *choice; index++) {
        size_t length = strcspn(choice, "|");

        if (strlen(word) == length && strncmp(word, choice, length) == 0)
            return index;
        choice += length + (choice[length] == '|');
    }
    usage_error("expected %s, not '%s'", choices, word);
}

const char *list_names(const char *(*name_at)(unsigned index))
{
    static char list[1024];
    size_t length = 0;

    for (unsigned i = 0; name_at(i) && length < sizeof(list); i++)
        length += snprintf(list + length, sizeof(list) - length, "%s%s", i ? ", " : "", name_at(i));
    return list;
}

static void print_names(const char *(*name_at)(unsigned index))
{
    for (unsigned i = 0; name_at(i); i++)
        puts(name_at(i));
}

static void print_usage(FILE *stream)
{
    fputs("A software InfiniBand fabric for unchanged libibverbs programs.\n\n"
          "  softib run [--hosts N] [--separate-hosts] [--adapters N] [--ports N] [--lmc N]\n"
          "             [--profile NAME] [--provider softib|mlx5] [--promise-order yes|no]\n"
          "             [--chaos SEED] [--chaos-rate N] [--chaos-faults LIST] -- COMMAND...\n"
          "  softib profiles\n"
          "  softib drivers\n\n"
          "Inside a run, where PORT is like 0/softib0:1 and ADAPTER like 0/softib0:\n\n"
          "  softib on hostN COMMAND...\n",
          stream);
    inside_print_usage(stream);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "run") == 0)
        return run_main(argc - 1, argv + 1);
    if (strcmp(argv[1], "on") == 0)
        return on_main(argc - 1, argv + 1);
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_usage(stdout);
    } else if (strcmp(argv[1], "--version") == 0) {
        puts("softib " PROJECT_VERSION);
    } else if (strcmp(argv[1], "profiles") == 0) {
        print_names(softib_profile_name);
    } else if (strcmp(argv[1], "drivers") == 0) {
        print_names(softib_driver_name);
    } else {
        return inside_main(argc - 1, argv + 1);
    }
    return 0;
}
