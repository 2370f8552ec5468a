#include "btl/pingpong/base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "common/assert.h"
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

/* A line ends at the last space that fits. A word that is longer than a line is split. */
static size_t line_length(const char *text, size_t width)
{
    size_t length = strnlen(text, width + 1);

    if (length <= width)
        return length;
    for (length = width; length > 0; length--)
        if (text[length] == ' ')
            return length;
    return width;
}

void print_folded(FILE *file, const char *label, const char *format, ...)
{
    int indent = (int)strlen(label);
    char text[2 * LOG_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    ASSERT(indent < COLUMNS);
    size_t start = 0;
    do {
        size_t length = line_length(text + start, COLUMNS - indent);

        fprintf(file, "%-*s%.*s\n", indent, start ? "" : label, (int)length, text + start);
        start += length + (text[start + length] == ' ');
    } while (text[start]);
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
