#include <string.h>

#include "common/pool.h"
#include "test/unit/unit.h"

enum { STRIDE = 2 * CACHE_LINE, AREAS = 3, COUNT = 3 * POOL_CHUNK_OBJECTS + 1 };

static struct pool pool;

static void areas_are_aligned_and_never_overlap(UNUSED void **state)
{
    uint8_t expected[STRIDE];
    void *objects[COUNT];

    pool_init(&pool, STRIDE, AREAS);
    for (unsigned i = 0; i < COUNT; i++) {
        objects[i] = pool_get(&pool);
        assert_non_null(objects[i]);
        assert_int_equal((uintptr_t)objects[i] % CACHE_LINE, 0);
        for (unsigned area = 0; area < AREAS; area++)
            memset(pool_area(objects[i], STRIDE, area), i + area * 85, STRIDE);
    }
    for (unsigned i = 0; i < COUNT; i++) {
        for (unsigned area = 0; area < AREAS; area++) {
            memset(expected, i + area * 85, STRIDE);
            assert_memory_equal(pool_area(objects[i], STRIDE, area), expected, STRIDE);
        }
        pool_put(&pool, objects[i]);
    }
    assert_int_equal(pool_fini(&pool), 0);
}

static void hot_areas_lie_side_by_side_and_leaks_are_counted(UNUSED void **state)
{
    pool_init(&pool, STRIDE, AREAS);

    char *first = pool_get(&pool);
    for (unsigned i = 1; i < POOL_CHUNK_OBJECTS; i++)
        assert_ptr_equal(pool_get(&pool), first + i * STRIDE);
    assert_int_equal(pool_fini(&pool), POOL_CHUNK_OBJECTS);
}

static void last_freed_is_first_reused(UNUSED void **state)
{
    pool_init(&pool, sizeof(void *), 1);

    void *first = pool_get(&pool), *second = pool_get(&pool);
    pool_put(&pool, first);
    pool_put(&pool, second);
    assert_ptr_equal(pool_get(&pool), second);
    assert_ptr_equal(pool_get(&pool), first);
    assert_int_equal(pool_fini(&pool), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(areas_are_aligned_and_never_overlap),
        cmocka_unit_test(hot_areas_lie_side_by_side_and_leaks_are_counted),
        cmocka_unit_test(last_freed_is_first_reused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
