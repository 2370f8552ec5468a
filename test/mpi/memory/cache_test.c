/* The registration cache, with no transport and no Open MPI. */
#include "test/unit/unit.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "btl/mca/memory/cache.h"

enum { PAGE = 4 * KIB, PAGES = 64, READ = 1, WRITE = 2, MAX_REGIONS = 60000 };

/* The naive model: a region is right while none of its pages has been replaced. */
struct region {
    struct cache_request request;
    struct cache_entry *entry;
    unsigned users;
    bool is_shared, is_stale, is_condemned;
    atomic_bool is_retired;
    long idle_since;
};

static struct region regions[MAX_REGIONS];
static size_t region_count;
static bool is_file[PAGES];
static long surveys, mappings, clock_now;
static atomic_int wrong_retirements;

static uintptr_t address_of(size_t page)
{
    return (page + 1) * PAGE;
}

static bool overlaps(const struct region *region, uintptr_t start, uintptr_t end)
{
    return region->request.start < end && start < region->request.end;
}

static bool covers(const struct cache_request *outer, const struct cache_request *inner)
{
    return outer->start <= inner->start && inner->end <= outer->end &&
           !(inner->rights & ~outer->rights);
}

/* A failed assertion would leave the cache's lock held, so faults are only counted here. */
static void retire(void *argument)
{
    struct region *region = argument;

    wrong_retirements += atomic_exchange(&region->is_retired, true) || region->users > 0;
}

/* A condemned region must never be found again, and must be retired once it is idle. */
static void forget(struct cache *cache, uintptr_t start, uintptr_t end)
{
    for (size_t i = 0; i < region_count; i++)
        regions[i].is_condemned |= overlaps(&regions[i], start, end);
    cache_forget(cache, start, end);
}

static long survey(struct cache *cache)
{
    surveys++;
    for (size_t page = 0; mappings >= 0 && page < PAGES; page++)
        if (is_file[page])
            forget(cache, address_of(page), address_of(page + 1));
    return mappings;
}

static struct cache cache = CACHE_INITIALIZER(cache, retire, survey);

void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void __real_free(void *memory), __wrap_free(void *memory);

/* The allocator may run a release hook, which takes the cache's lock. */
static void act_as_hook(void)
{
    struct timespec deadline = {.tv_sec = time(NULL) + 30};

    if (pthread_mutex_timedlock(&cache.lock, &deadline) != 0) {
        fputs("the cache called the allocator under its lock\n", stderr);
        abort();
    }
    pthread_mutex_unlock(&cache.lock);
}

void *__wrap_malloc(size_t size)
{
    act_as_hook();
    return __real_malloc(size);
}

void __wrap_free(void *memory)
{
    act_as_hook();
    __real_free(memory);
}

static int reset(void **state UNUSED)
{
    cache_clear(&cache);
    cache.survey_debt = 0;
    memset(regions, 0, region_count * sizeof *regions);
    memset(is_file, 0, sizeof is_file);
    region_count = surveys = mappings = 0;
    return atomic_exchange(&wrong_retirements, 0);
}

static struct cache_request request_for(size_t first_page, size_t pages, unsigned rights)
{
    return (struct cache_request){address_of(first_page), address_of(first_page + pages), rights};
}

static struct region *acquire(struct cache_request request, bool is_shared)
{
    struct cache_entry *entry = cache_find(&cache, &request);
    struct region *region = entry ? entry->region : &regions[region_count++];

    assert_true(region_count <= MAX_REGIONS);
    region->users++;
    if (!entry) {
        region->request = request;
        region->is_shared = is_shared;
        region->entry = cache_add(&cache, &request, region, is_shared);
        assert_non_null(region->entry);
    }
    return region;
}

static struct region *release(struct region *region)
{
    region->users--;
    region->idle_since = ++clock_now;
    cache_put(&cache, region->entry);
    return region;
}

static struct region *use(size_t first_page, size_t pages, unsigned rights)
{
    return release(acquire(request_for(first_page, pages, rights), true));
}

static void a_region_serves_what_it_covers(void **state UNUSED)
{
    struct region *region = use(4, 4, READ | WRITE);

    assert_ptr_equal(use(4, 4, READ | WRITE), region);
    assert_ptr_equal(use(5, 2, READ), region);
    assert_ptr_not_equal(use(3, 2, READ), region);
    assert_ptr_not_equal(use(7, 2, READ), region);
    assert_false(region->is_retired);
}

static void one_region_comes_to_serve_sends_and_receives(void **state UNUSED)
{
    struct region *sent = use(0, 4, READ), *both = use(0, 4, WRITE);

    assert_true(sent->is_retired);
    assert_ptr_equal(use(0, 4, READ), both);
    /* The further pages may be read-only. */
    assert_int_equal(use(0, 5, READ)->request.rights, READ);
    assert_false(both->is_retired);
}

static void a_region_in_use_outlives_the_release_of_its_head(void **state UNUSED)
{
    struct region *whole = use(0, 8, READ), *tail = acquire(request_for(4, 4, READ), true);

    assert_ptr_equal(tail, whole);
    cache_forget(&cache, address_of(0), address_of(0) + 1);
    assert_false(whole->is_retired);
    assert_ptr_not_equal(use(4, 4, READ), whole);
    assert_true(release(tail)->is_retired);
}

static void a_release_ends_the_sightings_within_it(void **state UNUSED)
{
    /* The release crosses the point where addresses wrap in the table. */
    const uintptr_t grain = SIGHTING_GRAIN, wrap = 3 * grain * SIGHTINGS;

    for (uintptr_t start = wrap - 3 * grain; start < wrap + 3 * grain; start += grain)
        assert_false(cache_sight(&cache, start));
    cache_forget(&cache, wrap - 2 * grain, wrap + 2 * grain);
    cache_forget(&cache, wrap + 2 * grain + PAGE, wrap + 2 * grain + PAGE);
    for (uintptr_t start = wrap - 3 * grain; start < wrap + 3 * grain; start += grain)
        assert_int_equal(cache_sight(&cache, start),
                         start < wrap - 2 * grain || start >= wrap + 2 * grain);
    cache_forget(&cache, wrap + grain, UINTPTR_MAX);
    assert_true(cache_sight(&cache, wrap));
    cache_forget(&cache, 0, UINTPTR_MAX);
    assert_false(cache_sight(&cache, wrap));
}

static void neighbouring_and_empty_releases_are_ignored(void **state UNUSED)
{
    struct region *region = use(4, 4, READ);

    cache_forget(&cache, 0, address_of(4));
    cache_forget(&cache, address_of(8), UINTPTR_MAX);
    cache_forget(&cache, address_of(5), address_of(5));
    assert_false(region->is_retired);
}

static void nothing_is_reused_while_surveys_fail(void **state UNUSED)
{
    struct region *first = use(0, 1, READ);

    mappings = -1;
    struct region *second = use(0, 1, READ);
    assert_ptr_not_equal(second, first);
    assert_true(first->is_retired);
    mappings = 0;
    assert_ptr_equal(use(0, 1, READ), second);
}

static void one_survey_serves_all_buffers(void **state UNUSED)
{
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < 1000; i++)
            use(i, 1, READ);
        assert_int_equal(surveys, round > 0);
    }
    assert_int_equal(region_count, 1000);
}

/* Each new buffer is a mapping of its own, and is used twice at once: the worst case. */
static long mappings_surveyed_for(long buffers)
{
    long total = 0;

    reset(NULL);
    for (mappings = 0; mappings < buffers; mappings++) {
        long before = surveys;

        use(mappings, 1, READ);
        use(mappings, 1, READ);
        total += (surveys - before) * mappings;
    }
    return total;
}

static void surveys_stay_in_proportion_to_registrations(void **state UNUSED)
{
    long few = mappings_surveyed_for(2500);

    assert_in_range(mappings_surveyed_for(25000), few, 12 * few);
    /* A buffer that stays in use is still cached in the end. */
    for (int i = 0; i < 1000; i++)
        use(25000, 1, READ);
    assert_ptr_equal(use(25000, 1, READ), use(25000, 1, READ));
}

static unsigned depth_of(const struct interval *tree)
{
    unsigned left = tree ? depth_of(tree->left) : 0, right = tree ? depth_of(tree->right) : 0;

    return tree ? 1 + MAX(left, right) : 0;
}

static void buffers_in_order_leave_the_tree_shallow(void **state UNUSED)
{
    /* The second round reuses the first one's entries, in the order in which they left. */
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < MAX_REGIONS / 2; i++)
            use(i, 1, READ);
        assert_in_range(depth_of(cache.findable), 15, 64);
        cache_forget(&cache, 0, UINTPTR_MAX);
    }
}

static bool is_live(const struct region *region)
{
    return region->is_shared && !region->is_condemned;
}

static bool touches_file(const struct region *region)
{
    for (size_t page = 0; page < PAGES; page++)
        if (is_file[page] && overlaps(region, address_of(page), address_of(page + 1)))
            return true;
    return false;
}

static void check_acquire(struct cache_request request, bool is_shared)
{
    size_t count = region_count;
    bool must_hit = false;

    for (size_t i = 0; i < count; i++)
        must_hit |= is_live(&regions[i]) && !touches_file(&regions[i]) &&
                    covers(&regions[i].request, &request);

    struct region *region = acquire(request, is_shared);
    assert_int_equal(region_count == count, must_hit);
    assert_true(covers(&region->request, &request));
    assert_false(region->is_stale || region->is_retired || region->is_condemned);
    if (must_hit) {
        assert_true(region->is_shared);
        return;
    }
    assert_int_equal(region->request.end - region->request.start, request.end - request.start);
    for (size_t i = 0; is_shared && i < count; i++)
        regions[i].is_condemned |= covers(&region->request, &regions[i].request);
}

static void check_evict(void)
{
    struct region *oldest = NULL;

    for (struct region *region = regions; region < regions + region_count; region++)
        if (is_live(region) && !region->users &&
            (!oldest || region->idle_since < oldest->idle_since))
            oldest = region;
    assert_int_equal(cache_evict(&cache), oldest != NULL);
    if (oldest)
        oldest->is_condemned = true;
}

static void replace_page(size_t page)
{
    for (size_t i = 0; i < region_count; i++)
        regions[i].is_stale |= overlaps(&regions[i], address_of(page), address_of(page + 1));
}

static void take_random_step(unsigned *seed)
{
    size_t first = rand_r(seed) % PAGES, pages = 1 + rand_r(seed) % 6;
    int choice = rand_r(seed) % 100;

    pages = MIN(pages, PAGES - first);
    if (choice < 40) {
        check_acquire(request_for(first, pages, rand_r(seed) % 4), rand_r(seed) % 10 > 0);
    } else if (choice < 85) {
        for (size_t i = 0, from = rand_r(seed); i < region_count; i++) {
            if (regions[(from + i) % region_count].users > 0) {
                release(&regions[(from + i) % region_count]);
                break;
            }
        }
    } else if (choice < 90) {
        bool maps_file = rand_r(seed) % 5 == 0;

        forget(&cache, address_of(first), address_of(first + pages) - rand_r(seed) % PAGE);
        for (size_t page = first; page < first + pages; page++) {
            replace_page(page);
            is_file[page] = maps_file;
        }
    } else if (choice < 95) {
        check_evict();
    } else if (is_file[first]) {
        replace_page(first); /* and the cache is not told */
    }
}

static void random_use_agrees_with_the_model(void **state UNUSED)
{
    for (unsigned first_seed = 1; first_seed <= 100; first_seed++) {
        unsigned seed = first_seed;

        assert_int_equal(reset(NULL), 0);
        for (int step = 0; step < 1500; step++) {
            take_random_step(&seed);
            for (const struct region *region = regions; region < regions + region_count; region++)
                if (region->is_retired != (!region->users && !is_live(region)))
                    fail_msg("seed %u, step %d: region %td", first_seed, step, region - regions);
        }
    }
}

static void *forget_at_random(void *is_over)
{
    for (unsigned seed = 1; !atomic_load((atomic_bool *)is_over);) {
        size_t page = rand_r(&seed) % PAGES;

        cache_forget(&cache, address_of(page), address_of(page + 1));
    }
    return NULL;
}

static void other_threads_may_forget_at_any_time(void **state UNUSED)
{
    atomic_bool is_over = false;
    pthread_t thread;
    unsigned seed = 2, found_retired = 0;

    assert_int_equal(pthread_create(&thread, NULL, forget_at_random, &is_over), 0);
    for (int i = 0; i < MAX_REGIONS; i++) {
        struct region *region = acquire(request_for(rand_r(&seed) % PAGES, 2, READ), true);

        found_retired += region->is_retired;
        release(region);
        if (i % 16 == 0)
            cache_evict(&cache);
    }
    is_over = true;
    pthread_join(thread, NULL);
    cache_clear(&cache);
    assert_int_equal(found_retired, 0);
    for (size_t i = 0; i < region_count; i++)
        assert_true(regions[i].is_retired);
}

#define TEST(name) cmocka_unit_test_teardown(name, reset)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_region_serves_what_it_covers),
        TEST(one_region_comes_to_serve_sends_and_receives),
        TEST(a_region_in_use_outlives_the_release_of_its_head),
        TEST(neighbouring_and_empty_releases_are_ignored),
        TEST(a_release_ends_the_sightings_within_it),
        TEST(nothing_is_reused_while_surveys_fail),
        TEST(one_survey_serves_all_buffers),
        TEST(surveys_stay_in_proportion_to_registrations),
        TEST(buffers_in_order_leave_the_tree_shallow),
        TEST(random_use_agrees_with_the_model),
        TEST(other_threads_may_forget_at_any_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
