#include <unistd.h>

#include "peer.h"

void let_time_pass(uint64_t microseconds)
{
    usleep(microseconds);
}
