/* Streams one JSON value to standard output. A member of an array has a NULL `name`. */
#ifndef BTL_PINGPONG_OUTPUT_JSON_H
#define BTL_PINGPONG_OUTPUT_JSON_H

#include <stdbool.h>
#include <stdint.h>

struct json {
    unsigned depth;
    bool has_sibling;
};

/* `bracket` is { or [ to open, and } or ] to close. */
void json_open(struct json *json, const char *name, char bracket);
void json_close(struct json *json, char bracket);

/* NULL is written as null, and bytes outside printable ASCII are escaped. */
void json_string(struct json *json, const char *name, const char *value);
void json_integer(struct json *json, const char *name, uint64_t value);
/* Writes null unless the value `is_known`. */
void json_integer_if(struct json *json, const char *name, bool is_known, uint64_t value);
/* NaN and the infinities are written as null. */
void json_real(struct json *json, const char *name, double value);
void json_boolean(struct json *json, const char *name, bool value);
void json_null(struct json *json, const char *name);

#endif
