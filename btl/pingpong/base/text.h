/* Text for an 80-column terminal. */
#ifndef BTL_PINGPONG_BASE_TEXT_H
#define BTL_PINGPONG_BASE_TEXT_H

#include <stdint.h>
#include <stdio.h>

#include "common/util.h"

/* Returned by value, so that a call can be an argument of printf. */
struct word {
    char text[24];
};

/* Formats a size as --sizes takes it: 512, 32K, 2M. */
struct word size_word(uint64_t bytes);
/* Formats a size for a sentence: 64 KiB, or "unlimited" for UINT64_MAX. */
struct word bytes_word(uint64_t bytes);

/* Prints the label, and to its right the text, wrapped at spaces. */
void print_folded(FILE *file, const char *label, const char *format, ...) PRINTF_LIKE(3);
/* Copies text, with \xNN for each byte that is not printable ASCII. Drops what does not fit. */
void copy_escaped(char *to, size_t size, const char *from, size_t length);

#endif
