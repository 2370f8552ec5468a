/*
 * One record of a state file: a header line and a JSON object. docs/state-files.md has the format,
 * which later releases must go on reading.
 */
#ifndef BTL_STATUS_RECORD_H
#define BTL_STATUS_RECORD_H

#include <stdbool.h>

#include "common/util.h"

enum { RECORD_VERSION = 1, RECORD_SIZE = 32 * KIB, RECORD_HEADER_SIZE = 64 };

struct record {
    size_t length; /* with the header */
    bool has_sibling;
    char bytes[RECORD_SIZE];
};

void record_start(struct record *record);
/* Writes the header, after which the record is complete. */
void record_seal(struct record *record, uint64_t serial);
/* Whether another item of a list is sure to fit. What follows the lists must be short. */
bool record_has_room(const struct record *record);

/* An item of a list has a NULL `name`. `bracket` is { or [ to open, and } or ] to close. */
void record_open(struct record *record, const char *name, char bracket);
void record_close(struct record *record, char bracket);
void record_number(struct record *record, const char *name, uint64_t value);
/* A byte that is not printable ASCII becomes a question mark. */
void record_text(struct record *record, const char *name, const char *value);

#endif
