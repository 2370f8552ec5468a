#include "common/parse.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

static const char padding[] = " \t\r\n\"'";

/* Open MPI hands over the rest of a file's line. Only in a path can a # be a part of the value. */
static size_t length_before_comment(const char *text, bool is_path)
{
    const char *at = text;

    for (; *at; at++) {
        bool follows_space = at > text && isspace((unsigned char)at[-1]);

        if (*at == '#' ? follows_space || !is_path
                       : follows_space && *at == '/' && (at[1] == '/' || at[1] == '*'))
            break;
    }
    return at - text;
}

/* Copies `length` bytes without the padding around them. Returns false if they do not fit. */
static bool trim_to(const char *text, size_t length, char *word, size_t size)
{
    while (length > 0 && strchr(padding, *text))
        text++, length--;
    while (length > 0 && strchr(padding, text[length - 1]))
        length--;
    if (length >= size)
        return false;
    memcpy(word, text, length);
    word[length] = '\0';
    return true;
}

static bool trim(const char *text, size_t length, char word[PARSE_MAX_ITEM])
{
    return trim_to(text, length, word, PARSE_MAX_ITEM);
}

const char *parse_path(const char *text, char *path, size_t size)
{
    return trim_to(text, length_before_comment(text, true), path, size) ? NULL : "it is too long";
}

bool parse_word(const char *text, char word[PARSE_MAX_ITEM])
{
    return trim(text, length_before_comment(text, false), word);
}

bool parse_is_blank(const char *text)
{
    return !text || strspn(text, padding) >= length_before_comment(text, false);
}

const char *parse_number(const char *text, uint32_t *result)
{
    char word[PARSE_MAX_ITEM], *end;

    if (!parse_word(text, word) || !isdigit((unsigned char)word[0]))
        return "it is not a number from 0 up";

    unsigned long long value = strtoull(word, &end, strncasecmp(word, "0x", 2) ? 10 : 16);
    if (*end)
        return "it is not a whole number";
    if (value > UINT32_MAX)
        return "it is too large";
    *result = value;
    return NULL;
}

const char *parse_choice(const char *text, const char *choices, uint32_t *result)
{
    char word[PARSE_MAX_ITEM];
    bool fits = parse_word(text, word);

    for (uint32_t position = 0; fits && *choices; position++) {
        size_t length = strcspn(choices, "|");

        if (length == strlen(word) && strncasecmp(word, choices, length) == 0) {
            *result = position;
            return NULL;
        }
        choices += length + (choices[length] == '|');
    }
    return "it is not one of the choices";
}

const char *parse_boolean(const char *text, bool *result)
{
    uint32_t value;

    if (!parse_choice(text, "false|true|no|yes|off|on|disabled|enabled|f|t|n|y", &value))
        *result = value % 2;
    else if (!parse_number(text, &value))
        *result = value != 0;
    else
        return "it is neither true nor false";
    return NULL;
}

const char *parse_list(const char *text, const char *separators,
                       const char *(*parse)(char *item, void *result), void *result)
{
    unsigned count = 0;

    if (strnlen(text, PARSE_MAX_TEXT + 1) > PARSE_MAX_TEXT)
        return "it is longer than 4096 characters";
    for (const char *end = text + length_before_comment(text, false); text < end;) {
        size_t length = MIN(strcspn(text, separators), (size_t)(end - text));
        char item[PARSE_MAX_ITEM];

        if (!trim(text, length, item))
            return "an item is longer than 63 characters";
        text += length + (text[length] != '\0');
        if (!item[0])
            continue;
        if (++count > PARSE_MAX_ITEMS)
            return "it has more than 32 items";

        const char *problem = parse(item, result);
        if (problem)
            return problem;
    }
    return count ? NULL : "the list is empty";
}

static const char *parse_interface(char *item, void *result)
{
    struct interface_list *list = result;
    struct interface_name *interface = &list->items[list->count++];
    size_t length = strcspn(item, ":");
    uint32_t port = 0;

    if (item[length] && (parse_number(item + length + 1, &port) || port < 1 || port > UINT8_MAX))
        return "a port is a number from 1 to 255";
    interface->port = port;
    if (!trim(item, length, interface->name) || !interface->name[0])
        return "a port has no device before it";
    for (const char *at = interface->name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_-.", *at))
            return "a name holds only letters, digits, '_', '-' and '.', and commas separate names";
    return NULL;
}

const char *parse_interfaces(const char *text, struct interface_list *result)
{
    struct interface_list list = {0};
    const char *problem = parse_list(text, ",", parse_interface, &list);

    if (!problem)
        *result = list;
    return problem;
}

static const char *parse_subnet(char *item, void *result)
{
    struct subnet_list *list = result;
    struct subnet *subnet = &list->items[list->count++];
    char *slash = strchr(item, '/');
    uint32_t most = 128, bits;

    if (slash)
        *slash = '\0';
    if (inet_pton(AF_INET, item, &subnet->address.s6_addr[12]) == 1) {
        subnet->address.s6_addr[10] = subnet->address.s6_addr[11] = 0xff;
        most = 32;
    } else if (inet_pton(AF_INET6, item, &subnet->address) != 1) {
        return "an item is not an IPv4 or IPv6 address";
    }
    bits = most;
    if (slash && (parse_number(slash + 1, &bits) || bits > most))
        return "a prefix length is 0 to 32, or 0 to 128 for IPv6";
    subnet->prefix_length = 128 - most + bits;
    return NULL;
}

const char *parse_subnets(const char *text, struct subnet_list *result)
{
    struct subnet_list list = {0};
    const char *problem = parse_list(text, ",;", parse_subnet, &list);

    if (!problem)
        *result = list;
    return problem;
}

bool same_prefix(const void *address, const void *other, unsigned bits)
{
    const uint8_t *left = address, *right = other;
    unsigned bytes = bits / 8, rest = bits % 8;

    return memcmp(left, right, bytes) == 0 &&
           (rest == 0 || (left[bytes] ^ right[bytes]) >> (8 - rest) == 0);
}

unsigned edit_distance(const char *name, const char *other)
{
    unsigned row[PARSE_MAX_NAME] = {0};
    size_t length = strnlen(name, PARSE_MAX_NAME - 1);

    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *other; other++) {
        unsigned diagonal = row[0]++;

        for (size_t i = 1; i <= length; i++) {
            unsigned replaced = diagonal + (name[i - 1] != *other);

            diagonal = row[i];
            row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}
