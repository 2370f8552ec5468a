#include "progress.h"

#include <dlfcn.h>
#include <limits.h>
#include <valgrind/valgrind.h>

#include "async/base.h"
#include "support.h"

enum { USUAL_EVENT_MICROSECONDS = 10000 };

union opal_function {
    void *symbol;
    bool (*set_yield)(bool);
    void (*set_rate)(int microseconds);
};

static struct async_base *component_base;
static uint64_t usual_period;

static union opal_function find_in_opal(const char *name)
{
    union opal_function found = {dlsym(RTLD_DEFAULT, name)};

    REQUIRE(found.symbol, "this MPI has no %s", name);
    return found;
}

void yield_when_idle(bool yields)
{
    find_in_opal("opal_progress_set_yield_when_idle").set_yield(yields);
}

/* valgrind calls this in place of async_run(), in whichever library has that function. */
void I_WRAP_SONAME_FNNAME_ZU(Za, async_run)(struct async_base *base);
void I_WRAP_SONAME_FNNAME_ZU(Za, async_run)(struct async_base *base)
{
    OrigFn original;

    VALGRIND_GET_ORIG_FN(original);
    component_base = base;
    CALL_FN_v_W(original, base);
}

void hold_timers(void)
{
    find_in_opal("opal_progress_set_event_poll_rate").set_rate(INT_MAX);
    if (component_base) {
        usual_period = component_base->period;
        component_base->period = UINT64_MAX;
    }
}

void release_timers(void)
{
    find_in_opal("opal_progress_set_event_poll_rate").set_rate(USUAL_EVENT_MICROSECONDS);
    if (component_base)
        component_base->period = usual_period;
}
