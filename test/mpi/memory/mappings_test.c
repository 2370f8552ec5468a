/* The survey, in conditions that the MPI cases cannot arrange on every machine. */
#include "test/unit/unit.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "btl/mca/memory/mappings.h"

enum { SIZE = 512 * MIB /* a multiple of the usual sizes of huge pages */ };

static void retire(void *region UNUSED)
{
}

static struct cache cache = CACHE_INITIALIZER(cache, retire, mappings_survey);

/* No page is ever touched, so none need exist. */
static bool is_reused(int flags)
{
    void *memory = mmap(NULL, SIZE, PROT_READ, MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
    struct cache_request request = {(uintptr_t)memory, (uintptr_t)memory + SIZE, 0};

    if (memory == MAP_FAILED)
        skip();
    cache_put(&cache, cache_add(&cache, &request, NULL, true));

    bool is_found = cache_find(&cache, &request);
    cache_clear(&cache);
    munmap(memory, SIZE);
    return is_found;
}

static void huge_pages_are_cached_unless_shared(void **state UNUSED)
{
    assert_true(is_reused(MAP_PRIVATE | MAP_HUGETLB));
    assert_false(is_reused(MAP_SHARED | MAP_HUGETLB));
}

static void nothing_is_reused_while_the_mappings_cannot_be_read(void **state UNUSED)
{
    struct rlimit limit;

    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);
    bool was_reused = is_reused(MAP_PRIVATE);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_false(was_reused);
    assert_true(is_reused(MAP_PRIVATE));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(huge_pages_are_cached_unless_shared),
        cmocka_unit_test(nothing_is_reused_while_the_mappings_cannot_be_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
