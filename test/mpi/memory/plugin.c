/* A library with a static array, for the tests to load and unload. */
#include "ways.h"

_Alignas(64 * KIB) char plugin_table[AREA_SIZE];
