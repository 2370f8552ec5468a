#include "common/idmap.h"
#include "test/unit/unit.h"

static struct idmap map;
static int objects[2];

static void keys_find_their_own_object(UNUSED void **state)
{
    static uint64_t keys[3 * IDMAP_CHUNK_SLOTS];

    idmap_init(&map, UINT32_MAX);
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        keys[i] = idmap_insert(&map, &keys[i]);
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        assert_in_range(keys[i], 1, UINT32_MAX);
        assert_ptr_equal(idmap_find(&map, keys[i]), &keys[i]);
        assert_ptr_equal(idmap_remove(&map, keys[i]), &keys[i]);
    }
    assert_int_equal(idmap_fini(&map), 0);
}

static void stale_and_damaged_keys_find_nothing(UNUSED void **state)
{
    idmap_init(&map, UINT64_MAX);
    assert_null(idmap_find(&map, 0));

    uint64_t stale = idmap_insert(&map, &objects[0]);
    idmap_remove(&map, stale);
    assert_null(idmap_find(&map, stale));

    uint64_t key = idmap_insert(&map, &objects[1]);
    assert_null(idmap_find(&map, stale));
    assert_null(idmap_remove(&map, stale));
    for (int bit = 0; bit < 64; bit++)
        assert_null(idmap_find(&map, key ^ UINT64_C(1) << bit));
    assert_int_equal(idmap_fini(&map), 1);
}

static void worn_slot_is_retired_and_no_key_repeats(UNUSED void **state)
{
    const uint64_t largest = 4 * IDMAP_SLOTS - 1;
    uint64_t keys[50];

    idmap_init(&map, largest);
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        keys[i] = idmap_insert(&map, &objects[0]);
        assert_in_range(keys[i], 1, largest);
        assert_not_in_set(keys[i], keys, i);
        idmap_remove(&map, keys[i]);
    }
    assert_int_equal(idmap_fini(&map), 0);
}

static void full_map_refuses_and_recovers(UNUSED void **state)
{
    uint64_t key = 0;

    idmap_init(&map, UINT32_MAX);
    for (int i = 0; i < IDMAP_SLOTS; i++)
        key = idmap_insert(&map, &objects[0]);
    assert_int_equal(idmap_insert(&map, &objects[1]), 0);
    assert_non_null(idmap_remove(&map, key));
    assert_int_not_equal(idmap_insert(&map, &objects[1]), 0);
    assert_int_equal(idmap_fini(&map), IDMAP_SLOTS);
}

enum { INSERTERS = 3, KEYS_EACH = 5000 };
static _Atomic uint64_t issued[INSERTERS][KEYS_EACH];

static void *insert_keys(void *argument)
{
    _Atomic uint64_t *keys = argument;

    for (int i = 0; i < KEYS_EACH; i++)
        keys[i] = idmap_insert(&map, (void *)&keys[i]);
    return NULL;
}

/* Removes those issued so far, whose slots the inserters then reuse. */
static void remove_issued(int removed[INSERTERS])
{
    for (int thread = 0; thread < INSERTERS; thread++) {
        for (; removed[thread] < KEYS_EACH && issued[thread][removed[thread]]; removed[thread]++) {
            _Atomic uint64_t *key = &issued[thread][removed[thread]];

            assert_ptr_equal(idmap_find(&map, *key), key);
            idmap_remove(&map, *key);
            assert_null(idmap_find(&map, *key));
        }
    }
}

static void owner_looks_up_while_others_insert(UNUSED void **state)
{
    pthread_t threads[INSERTERS];
    int removed[INSERTERS] = {0};

    idmap_init(&map, UINT64_MAX);
    for (int i = 0; i < INSERTERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, insert_keys, (void *)issued[i]), 0);
    for (int i = 0; i < INSERTERS; i++) {
        for (int pass = 0; pass < KEYS_EACH; pass++)
            remove_issued(removed);
        pthread_join(threads[i], NULL);
    }
    remove_issued(removed);
    for (int i = 0; i < INSERTERS; i++)
        assert_int_equal(removed[i], KEYS_EACH);
    assert_int_equal(idmap_fini(&map), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_find_their_own_object),
        cmocka_unit_test(stale_and_damaged_keys_find_nothing),
        cmocka_unit_test(worn_slot_is_retired_and_no_key_repeats),
        cmocka_unit_test(full_map_refuses_and_recovers),
        cmocka_unit_test(owner_looks_up_while_others_insert),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
