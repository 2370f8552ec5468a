#include "btl/pingpong/measure/workload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "btl/pingpong/measure/pattern.h"
#include "common/assert.h"

/*
 * The warm-up is long enough for the peer to offer an eager ring. The other limits apply without
 * --iterations.
 */
enum { WARM_UP = 200, LEAST_ITERATIONS = 3, MOST_ITERATIONS = 10000, TIME_LIMIT_NS = 100000000 };

static const enum transfer_kind transfer_kinds[] = {
    [OPERATION_PUT] = TRANSFER_PUT,
    [OPERATION_GET] = TRANSFER_GET,
    [OPERATION_ATOMIC] = TRANSFER_FETCH_ADD,
};

static bool await_message(struct traffic *traffic)
{
    for (uint64_t before = traffic->messages; traffic->messages == before;)
        if (!traffic_step(traffic))
            return false;
    return true;
}

static bool await_transfers(struct traffic *traffic)
{
    while (traffic->transfers_done < traffic->transfers_started)
        if (!traffic_step(traffic))
            return false;
    return true;
}

void workload_serve(struct traffic *traffic)
{
    struct check_request *request = &traffic->check_request;

    for (uint64_t answered = 0; traffic_step(traffic) && !tool_is_interrupted();) {
        if (answered == traffic->messages)
            continue;
        answered = traffic->messages;
        if (traffic->last_tag == TAG_ECHO) {
            traffic_send(traffic, TAG_DATA, traffic->buffer, traffic->last_size);
        } else if (traffic->last_tag == TAG_CHECK) {
            size_t check_size = MIN(le64toh(request->check_size), traffic->size);

            request->checked =
                htole64(pattern_check(traffic->buffer, check_size, le64toh(request->seed)));
            pattern_fill(traffic->buffer, MIN(le64toh(request->fill_size), traffic->size),
                         le64toh(request->seed));
            traffic_send(traffic, TAG_CHECK, request, sizeof *request);
        }
    }
}

static bool is_all_right(struct traffic *traffic, enum side side, uint64_t right, size_t size)
{
    return right == size || traffic_fail(traffic, CAUSE_WRONG_DATA,
                                         "byte %" PRIu64 " of %zu was wrong when it reached the %s",
                                         right, size, side_name(side));
}

/*
 * Has the server check and fill its buffer. The reply also proves that all earlier messages
 * arrived.
 */
static bool request_check(struct traffic *traffic, size_t check_size, size_t fill_size)
{
    struct check_request request = {htole64(check_size), htole64(fill_size), htole64(traffic->seed),
                                    0};

    return traffic_send(traffic, TAG_CHECK, &request, sizeof request) && await_message(traffic) &&
           is_all_right(traffic, SIDE_SERVER, le64toh(traffic->check_request.checked), check_size);
}

static bool begin(struct traffic *traffic, enum operation operation, size_t size, enum tag tag)
{
    if (operation == OPERATION_SEND)
        return traffic_send(traffic, tag, traffic->buffer, size);
    traffic->atomics += operation == OPERATION_ATOMIC;
    return traffic_start_transfer(traffic, transfer_kinds[operation], size);
}

static bool finish(struct traffic *traffic, enum operation operation)
{
    return operation == OPERATION_SEND ? await_message(traffic) : await_transfers(traffic);
}

/* Fetches the total with one more addition. A lost or repeated atomic makes the total wrong. */
static bool check_total(struct traffic *traffic)
{
    const uint64_t *fetched = &traffic->words[traffic->transfers_started % TRAFFIC_WINDOW];
    uint64_t expected = traffic->atomics;

    return begin(traffic, OPERATION_ATOMIC, sizeof *fetched, 0) && await_transfers(traffic) &&
           (*fetched == expected ||
            traffic_fail(traffic, CAUSE_WRONG_DATA,
                         "%" PRIu64 " atomic additions of 1 came to %" PRIu64, expected, *fetched));
}

static bool check_buffers(struct traffic *traffic, enum operation operation, size_t size)
{
    if (operation == OPERATION_ATOMIC)
        return check_total(traffic);
    return request_check(traffic, size, 0) &&
           is_all_right(traffic, SIDE_CLIENT, pattern_check(traffic->buffer, size, traffic->seed),
                        size);
}

bool workload_check(struct traffic *traffic, enum operation operation, size_t size)
{
    if (operation == OPERATION_ATOMIC)
        return check_total(traffic);

    ASSERT(size <= traffic->size);
    traffic->seed++;
    if (operation != OPERATION_GET)
        pattern_fill(traffic->buffer, size, traffic->seed);
    else if (!request_check(traffic, 0, size))
        return false;
    if (!begin(traffic, operation, size, TAG_ECHO))
        return false;
    /*
     * The transport has copied the message. Overwrite the buffer, so that only a correct echo
     * passes.
     */
    if (operation == OPERATION_SEND)
        pattern_fill(traffic->buffer, size, traffic->seed - 1);
    return finish(traffic, operation) && check_buffers(traffic, operation, size);
}

static uint64_t nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

struct trial {
    struct traffic *traffic;
    enum operation operation;
    size_t size;
};

/*
 * Takes `most` samples, or stops after `least` once `time` is up. Returns their number, or 0 if the
 * traffic stopped. The clock is read while an operation is in flight, so that reading it adds no
 * latency.
 */
static size_t sample_latency(const struct trial *trial, uint64_t *samples, size_t least,
                             size_t most, uint64_t time)
{
    uint64_t first = 0, previous = 0;

    for (size_t count = 0; begin(trial->traffic, trial->operation, trial->size, TAG_ECHO);
         count++) {
        uint64_t now = nanoseconds();

        if (count)
            samples[count - 1] = now - previous;
        else
            first = now;
        previous = now;
        if (!finish(trial->traffic, trial->operation) || tool_is_interrupted())
            break;
        if (count == most || (count >= least && now - first > time))
            return count;
    }
    return 0;
}

static int compare_samples(const void *left, const void *right)
{
    uint64_t left_value = *(const uint64_t *)left, right_value = *(const uint64_t *)right;

    return (left_value > right_value) - (left_value < right_value);
}

static bool measure_latency(const struct trial *trial, struct result *result)
{
    uint32_t asked = trial->traffic->tool->options.iterations;
    size_t most = asked ? asked : MOST_ITERATIONS, count = 0;
    uint64_t *samples = malloc(MAX(most, (size_t)WARM_UP) * sizeof *samples);

    if (!samples)
        return traffic_fail(trial->traffic, CAUSE_SYSTEM_ERROR, "no memory for the samples");
    if (sample_latency(trial, samples, 1, WARM_UP, TIME_LIMIT_NS / 4))
        count =
            sample_latency(trial, samples, asked ? asked : LEAST_ITERATIONS, most, TIME_LIMIT_NS);
    if (count) {
        /* A send's latency is half its round trip. */
        double scale = trial->operation == OPERATION_SEND ? 0.5e-3 : 1e-3;

        qsort(samples, count, sizeof *samples, compare_samples);
        size_t middle = count / 2, high = (count * 99 - 1) / 100;
        result->median = scale * (double)samples[middle];
        result->percentile_99 = scale * (double)samples[high];
        result->maximum = scale * (double)samples[count - 1];
    }
    result->iterations = count;
    free(samples);
    return count;
}

static bool measure_rate(const struct trial *trial, struct result *result)
{
    struct traffic *traffic = trial->traffic;
    uint64_t start = nanoseconds();

    for (uint64_t i = 0; i < result->iterations; i++)
        if (!begin(traffic, trial->operation, trial->size, TAG_DATA) || tool_is_interrupted())
            return false;
    if (!(trial->operation == OPERATION_SEND ? request_check(traffic, 0, 0)
                                             : await_transfers(traffic)))
        return false;
    result->per_second = 1e9 * (double)result->iterations / (double)(nanoseconds() - start);
    return true;
}

bool workload_measure(struct traffic *traffic, enum operation operation, size_t size,
                      struct result *result)
{
    const struct trial trial = {traffic, operation, size};

    *result = (struct result){.operation = operation, .size = size};
    return workload_check(traffic, operation, size) && measure_latency(&trial, result) &&
           measure_rate(&trial, result) && check_buffers(traffic, operation, size);
}

bool workload_each(const struct options *options,
                   bool (*visit)(void *context, enum operation operation, size_t size),
                   void *context)
{
    for (enum operation operation = 0; operation < OPERATION_ATOMIC; operation++) {
        if (!(options->operations >> operation & 1))
            continue;
        for (uint64_t size = options->smallest; size < options->largest;
             size *= options->size_factor)
            if (!visit(context, operation, size))
                return false;
        if (!visit(context, operation, options->largest))
            return false;
    }
    return !(options->operations >> OPERATION_ATOMIC & 1) ||
           visit(context, OPERATION_ATOMIC, sizeof(uint64_t));
}
