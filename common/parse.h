/*
 * Parsers for values as people type them: in either letter case, with spaces or quotes around, with
 * a comment after, and with stray commas in lists. Each parser returns NULL on success. On failure
 * it returns a phrase that says what is wrong, and leaves the result unchanged.
 */
#ifndef COMMON_PARSE_H
#define COMMON_PARSE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PARSE_MAX_TEXT = 4096, PARSE_MAX_ITEMS = 32, PARSE_MAX_ITEM = 64, PARSE_MAX_NAME = 128 };

/* A device, a device's port, or a network interface. */
struct interface_name {
    char name[PARSE_MAX_ITEM];
    uint8_t port; /* 0: every port */
};

struct interface_list {
    unsigned count;
    struct interface_name items[PARSE_MAX_ITEMS];
};

/* An IPv4 subnet is stored mapped into IPv6 (::ffff:a.b.c.d), as in a RoCE GID. */
struct subnet {
    struct in6_addr address;
    uint8_t prefix_length;
};

struct subnet_list {
    unsigned count;
    struct subnet items[PARSE_MAX_ITEMS];
};

bool parse_is_blank(const char *text);
/* Copies the value alone. Returns false if it is too long. */
bool parse_word(const char *text, char word[PARSE_MAX_ITEM]);
/* As in Open MPI: true, yes, on and the like, their opposites, or a number, where 0 is false. */
const char *parse_boolean(const char *text, bool *result);
/* A number is decimal, or hexadecimal after 0x. */
const char *parse_number(const char *text, uint32_t *result);
/* `choices` is "a|b|c"; the result is the position of the choice that `text` names. */
const char *parse_choice(const char *text, const char *choices, uint32_t *result);
const char *parse_path(const char *text, char *path, size_t size);
const char *parse_interfaces(const char *text, struct interface_list *result);
const char *parse_subnets(const char *text, struct subnet_list *result);

/* Calls `parse` on each trimmed item of a list, until a call fails. Empty items are skipped. */
const char *parse_list(const char *text, const char *separators,
                       const char *(*parse)(char *item, void *result), void *result);

/* Returns whether the two addresses agree in their first `bits` bits. */
bool same_prefix(const void *address, const void *other, unsigned bits);
/* How many characters must be added, removed or replaced to make one name of the other. */
unsigned edit_distance(const char *name, const char *other);

#endif
