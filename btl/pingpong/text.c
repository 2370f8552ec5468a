#include "btl/pingpong/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "common/log.h"

enum { COLUMNS = 79 };

struct word size_word(uint64_t bytes)
{
    static const char *const units[] = {"", "K", "M", "G"};
    struct word word;
    size_t unit = 0;

    for (; bytes && bytes % KIB == 0 && unit + 1 < ARRAY_LENGTH(units); unit++)
        bytes /= KIB;
    snprintf(word.text, sizeof word.text, "%" PRIu64 "%s", bytes, units[unit]);
    return word;
}

struct word bytes_word(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct word word = {"unlimited"};
    double amount = (double)bytes;
    size_t unit = 0;

    for (; amount >= KIB; unit++)
        amount /= KIB;
    if (bytes != UINT64_MAX)
        snprintf(word.text, sizeof word.text, "%.4g %s", amount, units[unit]);
    return word;
}

void print_folded(FILE *file, const char *label, const char *format, ...)
{
    int indent = (int)strlen(label);
    size_t width = COLUMNS - indent;
    char text[2 * LOG_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    const char *rest = text;
    do {
        const char *space = strlen(rest) > width ? memrchr(rest, ' ', width + 1) : NULL;
        size_t length = space ? (size_t)(space - rest) : strnlen(rest, width);

        fprintf(file, "%-*s%.*s\n", indent, rest == text ? label : "", (int)length, rest);
        rest += length + (space != NULL);
    } while (*rest);
}

void copy_escaped(char *to, size_t size, const char *from, size_t length)
{
    to[0] = '\0';
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = from[i];

        if (byte >= ' ' && byte <= '~')
            text_append(to, size, "%c", byte);
        else
            text_append(to, size, "\\x%02x", byte);
    }
}
