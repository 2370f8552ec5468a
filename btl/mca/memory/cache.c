/*
 * An entry is found again only after a survey has shown that we would hear of its pages' end. That
 * is put off until the second use: many buffers have none, and one survey serves all entries.
 */
#include "btl/mca/memory/cache.h"

#include <stdlib.h>

#include "common/util.h"

/*
 * A survey takes time for each mapping of the process, so one for each buffer could be quadratic.
 * Registrations therefore pay for surveys, at about what each costs. While too much is owed, an
 * entry that needs a survey is registered again instead.
 */
enum { MAPPINGS_PER_REGISTRATION = 64, BYTES_PER_MAPPING = 8 * KIB, MAX_SURVEY_DEBT = 32768 };

static struct cache_entry *entry_of(const struct interval *range)
{
    return range ? CONTAINER_OF(range, struct cache_entry, range) : NULL;
}

static bool has_rights(const struct interval *range, const void *request)
{
    return !(((const struct cache_request *)request)->rights & ~entry_of(range)->rights);
}

static bool has_same_pages(const struct interval *range, const void *argument)
{
    const struct cache_request *request = argument;

    return range->start == request->start && range->end == request->end;
}

static bool is_superseded(const struct interval *range, const void *argument)
{
    const struct cache_request *request = argument;

    return range->start >= request->start && range->end <= request->end &&
           !(entry_of(range)->rights & ~request->rights);
}

static void retire(struct cache *cache, struct cache_list *from, struct cache_entry *entry)
{
    TAILQ_REMOVE(from, entry, link);
    TAILQ_INSERT_HEAD(&cache->spare, entry, link);
    cache->client.retire(entry->region);
}

static void withdraw(struct cache *cache, struct cache_entry *entry)
{
    intervals_remove(&cache->findable, &entry->range);
    entry->is_findable = false;
    if (entry->users == 0)
        retire(cache, &cache->idle, entry);
}

static void withdraw_all(struct cache *cache, uintptr_t start, uintptr_t end,
                         interval_filter *filter, const void *argument)
{
    struct interval *range;

    while ((range = intervals_find_overlapping(cache->findable, start, end, filter, argument)))
        withdraw(cache, entry_of(range));
}

static struct cache_entry *find(const struct cache *cache, const struct cache_request *request,
                                interval_filter *filter)
{
    return entry_of(
        intervals_find_covering(cache->findable, request->start, request->end, filter, request));
}

/* Drops the lock meanwhile. */
static void survey(struct cache *cache)
{
    pthread_mutex_unlock(&cache->lock);
    long mappings = cache->client.survey(cache);
    pthread_mutex_lock(&cache->lock);

    if (mappings >= 0) {
        cache->surveys++;
        cache->survey_debt += mappings;
    }
}

static bool needs_survey(const struct cache *cache, const struct cache_entry *entry)
{
    return entry->surveys_before == cache->surveys;
}

static NOINLINE struct cache_entry *find_with_care(struct cache *cache,
                                                   struct cache_request *request)
{
    struct cache_entry *entry;

    if (find(cache, request, has_rights) && cache->survey_debt <= MAX_SURVEY_DEBT)
        survey(cache);
    if ((entry = find(cache, request, has_rights)) && !needs_survey(cache, entry))
        return entry;
    if ((entry = find(cache, request, has_same_pages)))
        request->rights |= entry->rights;
    return NULL;
}

struct cache_entry *cache_find(struct cache *cache, struct cache_request *request)
{
    pthread_mutex_lock(&cache->lock);

    struct cache_entry *entry = find(cache, request, has_rights);
    if (unlikely(!entry || needs_survey(cache, entry)))
        entry = find_with_care(cache, request);
    if (entry && entry->users++ == 0) {
        TAILQ_REMOVE(&cache->idle, entry, link);
        TAILQ_INSERT_HEAD(&cache->busy, entry, link);
    }
    pthread_mutex_unlock(&cache->lock);
    return entry;
}

static struct cache_entry *take_spare(struct cache *cache)
{
    pthread_mutex_lock(&cache->lock);

    struct cache_entry *entry = TAILQ_FIRST(&cache->spare);
    if (entry)
        TAILQ_REMOVE(&cache->spare, entry, link);
    pthread_mutex_unlock(&cache->lock);
    return entry;
}

struct cache_entry *cache_add(struct cache *cache, const struct cache_request *request,
                              void *region, bool is_findable)
{
    long payment = MAPPINGS_PER_REGISTRATION + (request->end - request->start) / BYTES_PER_MAPPING;
    struct cache_entry *entry = take_spare(cache);

    if (!entry && !(entry = malloc(sizeof *entry)))
        return NULL;
    *entry = (struct cache_entry){.range = {.start = request->start, .end = request->end},
                                  .region = region,
                                  .rights = request->rights,
                                  .users = 1,
                                  .is_findable = is_findable,
                                  .surveys_before = cache->surveys};
    cache->survey_debt = MAX(cache->survey_debt - payment, 0);

    pthread_mutex_lock(&cache->lock);
    TAILQ_INSERT_HEAD(&cache->busy, entry, link);
    if (is_findable) {
        withdraw_all(cache, request->start, request->end, is_superseded, request);
        intervals_insert(&cache->findable, &entry->range);
    }
    pthread_mutex_unlock(&cache->lock);
    return entry;
}

void cache_put(struct cache *cache, struct cache_entry *entry)
{
    pthread_mutex_lock(&cache->lock);
    if (--entry->users == 0 && entry->is_findable) {
        TAILQ_REMOVE(&cache->busy, entry, link);
        TAILQ_INSERT_TAIL(&cache->idle, entry, link);
    } else if (entry->users == 0) {
        retire(cache, &cache->busy, entry);
    }
    pthread_mutex_unlock(&cache->lock);
}

bool cache_sight(struct cache *cache, uintptr_t start)
{
    uintptr_t grain = start / SIGHTING_GRAIN, *sighted = &cache->sighted[grain % SIGHTINGS];

    pthread_mutex_lock(&cache->lock);

    bool was_sighted = *sighted;
    *sighted = grain + 1;
    pthread_mutex_unlock(&cache->lock);
    return was_sighted;
}

static void forget_sightings(struct cache *cache, uintptr_t start, uintptr_t end)
{
    uintptr_t first = start / SIGHTING_GRAIN, last = (end - 1) / SIGHTING_GRAIN;

    for (uintptr_t grain = first; grain <= MIN(last, first + SIGHTINGS - 1); grain++) {
        uintptr_t *sighted = &cache->sighted[grain % SIGHTINGS];

        if (*sighted > first && *sighted <= last + 1)
            *sighted = 0;
    }
}

void cache_forget(struct cache *cache, uintptr_t start, uintptr_t end)
{
    pthread_mutex_lock(&cache->lock);
    if (start < end)
        forget_sightings(cache, start, end);
    withdraw_all(cache, start, end, NULL, NULL);
    pthread_mutex_unlock(&cache->lock);
}

bool cache_evict(struct cache *cache)
{
    pthread_mutex_lock(&cache->lock);

    struct cache_entry *entry = TAILQ_FIRST(&cache->idle);
    if (entry)
        withdraw(cache, entry);
    pthread_mutex_unlock(&cache->lock);
    return entry;
}

void cache_clear(struct cache *cache)
{
    struct cache_entry *entry;

    pthread_mutex_lock(&cache->lock);
    withdraw_all(cache, 0, UINTPTR_MAX, NULL, NULL);
    TAILQ_CONCAT(&cache->spare, &cache->busy, link);
    pthread_mutex_unlock(&cache->lock);
    while ((entry = take_spare(cache)))
        free(entry);
}
