#include "btl/pingpong/output/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/assert.h"

static void begin_value(struct json *json, const char *name)
{
    if (json->depth)
        printf("%s\n%*s", json->has_sibling ? "," : "", 2 * json->depth, "");
    if (name)
        printf("\"%s\": ", name);
    json->has_sibling = true;
}

void json_open(struct json *json, const char *name, char bracket)
{
    ASSERT(bracket == '{' || bracket == '[');
    begin_value(json, name);
    putchar(bracket);
    json->depth++;
    json->has_sibling = false;
}

void json_close(struct json *json, char bracket)
{
    ASSERT(json->depth > 0 && (bracket == '}' || bracket == ']'));
    json->depth--;
    if (json->has_sibling)
        printf("\n%*s", 2 * json->depth, "");
    printf("%c%s", bracket, json->depth ? "" : "\n");
    json->has_sibling = true;
}

void json_null(struct json *json, const char *name)
{
    begin_value(json, name);
    fputs("null", stdout);
}

void json_string(struct json *json, const char *name, const char *value)
{
    if (!value) {
        json_null(json, name);
        return;
    }
    begin_value(json, name);
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)value; *at; at++) {
        if (*at < ' ' || *at > '~')
            printf("\\u%04x", *at);
        else
            printf("%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    }
    putchar('"');
}

void json_integer(struct json *json, const char *name, uint64_t value)
{
    begin_value(json, name);
    printf("%" PRIu64, value);
}

void json_integer_if(struct json *json, const char *name, bool is_known, uint64_t value)
{
    if (is_known)
        json_integer(json, name, value);
    else
        json_null(json, name);
}

void json_real(struct json *json, const char *name, double value)
{
    if (!isfinite(value)) {
        json_null(json, name);
        return;
    }
    begin_value(json, name);
    printf("%.3f", value);
}

void json_boolean(struct json *json, const char *name, bool value)
{
    begin_value(json, name);
    fputs(value ? "true" : "false", stdout);
}
