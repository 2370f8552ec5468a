/* Device events. The two verbs are replaced here; a pipe stands in for the kernel's queue. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "async/device.h"
#include "test/unit/unit.h"

struct fake {
    struct ibv_context context;
    int queue;
    struct async_device *device;
    unsigned handled;
    struct async_event last;
    void (*act)(struct fake *fake);
};

static struct async_base base;
static unsigned fetched, acknowledged;
static struct async_qp mark;
static struct ibv_qp qp, *qp_to_free_when_acknowledged;

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    if (read(context->async_fd, event, sizeof(*event)) != sizeof(*event))
        return -1;
    fetched++;
    return 0;
}

void ibv_ack_async_event(UNUSED struct ibv_async_event *event)
{
    acknowledged++;
    free(qp_to_free_when_acknowledged);
    qp_to_free_when_acknowledged = NULL;
}

static void on_event(void *argument, const struct async_event *event)
{
    struct fake *fake = argument;

    /* Otherwise a handler that destroyed the object would sleep for ever. */
    assert_int_equal(acknowledged, fetched);
    assert_true(async_in_callback(&base));
    fake->handled++;
    fake->last = *event;
    if (fake->act)
        fake->act(fake);
}

static struct fake *fake_open(void)
{
    struct fake *fake = calloc(1, sizeof(*fake));
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    fake->context.async_fd = ends[0];
    fake->queue = ends[1];
    fake->device = async_device_add(&base, &fake->context, on_event, fake);
    assert_non_null(fake->device);
    return fake;
}

static void fake_close(struct fake *fake)
{
    async_device_remove(fake->device);
    close(fake->context.async_fd);
    close(fake->queue);
    free(fake);
}

static void raise_event(struct fake *fake, struct ibv_async_event event)
{
    assert_int_equal(write(fake->queue, &event, sizeof(event)), sizeof(event));
}

static void raise_on_port(struct fake *fake, enum ibv_event_type type, int port)
{
    raise_event(fake, (struct ibv_async_event){.event_type = type, .element.port_num = port});
}

static void raise_on_qp(struct fake *fake, enum ibv_event_type type, struct ibv_qp *subject)
{
    raise_event(fake, (struct ibv_async_event){.event_type = type, .element.qp = subject});
}

static int setup(void **state)
{
    fetched = acknowledged = 0;
    mark = (struct async_qp){0};
    qp = (struct ibv_qp){.qp_context = &mark};
    assert_int_equal(async_init(&base, NULL), 0);
    *state = fake_open();
    return 0;
}

static int teardown(void **state)
{
    fake_close(*state);
    async_fini(&base);
    return acknowledged == fetched ? 0 : -1;
}

static void assert_action(struct fake *fake, enum ibv_event_type type, enum async_action action)
{
    fake->handled = 0;
    async_run(&base);
    assert_int_equal(fake->handled, 1);
    assert_int_equal(fake->last.type, type);
    assert_int_equal(fake->last.action, action);
}

static void port_events_name_their_port(void **state)
{
    static const enum ibv_event_type types[] = {
        IBV_EVENT_PORT_ACTIVE,       IBV_EVENT_PORT_ERR,    IBV_EVENT_LID_CHANGE,
        IBV_EVENT_GID_CHANGE,        IBV_EVENT_PKEY_CHANGE, IBV_EVENT_SM_CHANGE,
        IBV_EVENT_CLIENT_REREGISTER,
    };
    struct fake *fake = *state;

    for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
        raise_on_port(fake, types[i], i + 1);
        assert_action(fake, types[i], ASYNC_PORT_CHANGED);
        assert_int_equal(fake->last.port, i + 1);
        assert_null(fake->last.qp);
    }
}

struct expectation {
    enum ibv_event_type type;
    enum async_action action;
};

static const struct expectation qp_events[] = {
    {IBV_EVENT_QP_FATAL, ASYNC_QP_FAILED},      {IBV_EVENT_QP_REQ_ERR, ASYNC_QP_FAILED},
    {IBV_EVENT_QP_ACCESS_ERR, ASYNC_QP_FAILED}, {IBV_EVENT_PATH_MIG_ERR, ASYNC_QP_FAILED},
    {IBV_EVENT_PATH_MIG, ASYNC_QP_MIGRATED},    {IBV_EVENT_QP_LAST_WQE_REACHED, ASYNC_QP_DRAINED},
};

static void qp_events_name_their_qp_or_are_notices(void **state)
{
    struct fake *fake = *state;
    struct ibv_qp anonymous = {0};

    for (size_t i = 0; i < ARRAY_LENGTH(qp_events); i++) {
        raise_on_qp(fake, qp_events[i].type, &qp);
        assert_action(fake, qp_events[i].type, qp_events[i].action);
        assert_ptr_equal(fake->last.qp, &mark);
        assert_int_equal(fake->last.port, 0);

        raise_on_qp(fake, qp_events[i].type, &anonymous);
        assert_action(fake, qp_events[i].type, ASYNC_NOTICE);
    }
}

static void other_events_are_never_taken_for_a_port_or_qp(void **state)
{
    static const struct expectation others[] = {
        {IBV_EVENT_SRQ_LIMIT_REACHED, ASYNC_SRQ_LOW},
        {IBV_EVENT_SRQ_ERR, ASYNC_DEVICE_FAILED},
        {IBV_EVENT_CQ_ERR, ASYNC_DEVICE_FAILED},
        {IBV_EVENT_DEVICE_FATAL, ASYNC_DEVICE_FAILED},
        {IBV_EVENT_COMM_EST, ASYNC_NOTICE},
        {IBV_EVENT_SQ_DRAINED, ASYNC_NOTICE},
        {IBV_EVENT_WQ_FATAL, ASYNC_NOTICE},
        {IBV_EVENT_WQ_FATAL + 1, ASYNC_NOTICE},
        {1000, ASYNC_NOTICE},
        {-1, ASYNC_NOTICE},
    };
    struct fake *fake = *state;

    for (size_t i = 0; i < ARRAY_LENGTH(others); i++) {
        /* As a pointer, this element would fault. */
        raise_on_port(fake, others[i].type, 1);
        assert_action(fake, others[i].type, others[i].action);
        assert_null(fake->last.qp);
        assert_int_equal(fake->last.port, 0);
    }
}

static void mark_drops_only_errors(void **state)
{
    struct fake *fake = *state;

    mark.ignore_errors = true;
    for (size_t i = 0; i < ARRAY_LENGTH(qp_events); i++) {
        fake->handled = 0;
        raise_on_qp(fake, qp_events[i].type, &qp);
        async_run(&base);
        assert_int_equal(acknowledged, i + 1);
        assert_int_equal(fake->handled, qp_events[i].action != ASYNC_QP_FAILED);
    }
}

static void mark_does_not_pass_to_a_qp_at_the_same_address(void **state)
{
    struct fake *fake = *state;
    struct async_qp successor = {0};

    mark.ignore_errors = true;
    raise_on_qp(fake, IBV_EVENT_QP_FATAL, &qp);
    async_run(&base);
    assert_int_equal(fake->handled, 0);

    qp.qp_context = &successor;
    raise_on_qp(fake, IBV_EVENT_QP_FATAL, &qp);
    assert_action(fake, IBV_EVENT_QP_FATAL, ASYNC_QP_FAILED);
    assert_ptr_equal(fake->last.qp, &successor);
}

/* ibv_destroy_qp, waiting on another thread, frees the QP the moment its event is acknowledged. */
static void qp_being_destroyed_is_not_read_after_the_acknowledgement(void **state)
{
    struct fake *fake = *state;

    qp_to_free_when_acknowledged = malloc(sizeof(qp));
    *qp_to_free_when_acknowledged = qp;
    raise_on_qp(fake, IBV_EVENT_QP_LAST_WQE_REACHED, qp_to_free_when_acknowledged);
    assert_action(fake, IBV_EVENT_QP_LAST_WQE_REACHED, ASYNC_QP_DRAINED);
    assert_ptr_equal(fake->last.qp, &mark);
}

static void check_order(struct fake *fake)
{
    assert_int_equal(fake->last.port, fake->handled % 200);
}

static void burst_is_spread_over_runs_and_starves_no_device(void **state)
{
    enum { BURST = 4000 }; /* what a pipe holds */
    struct fake *stormy = *state, *quiet = fake_open();

    stormy->act = check_order;
    for (int i = 1; i <= BURST; i++)
        raise_on_port(stormy, IBV_EVENT_PORT_ERR, i % 200);
    raise_on_port(quiet, IBV_EVENT_PORT_ERR, 1);
    async_run(&base);
    assert_in_range(stormy->handled, 1, BURST / 4);
    assert_int_equal(quiet->handled, 1);

    for (int run = 0; run < 100; run++)
        async_run(&base);
    assert_int_equal(stormy->handled, BURST);
    fake_close(quiet);
}

static struct fake *replacement;

static void replace(struct fake *fake)
{
    replacement = fake_open();
    fake_close(fake);
}

static void device_is_replaced_inside_its_own_callback(void **state)
{
    struct fake *fake = *state;

    fake->act = replace;
    raise_on_port(fake, IBV_EVENT_DEVICE_FATAL, 0);
    raise_on_port(fake, IBV_EVENT_PORT_ERR, 1);
    async_run(&base);
    assert_int_equal(fetched, 1);

    *state = replacement;
    raise_on_port(replacement, IBV_EVENT_PORT_ACTIVE, 1);
    assert_action(replacement, IBV_EVENT_PORT_ACTIVE, ASYNC_PORT_CHANGED);
}

static void close_replacement(UNUSED struct fake *fake)
{
    fake_close(replacement);
}

static void ready_device_is_removed_by_the_callback_of_another(void **state)
{
    struct fake *fake = *state;

    replacement = fake_open();
    fake->act = close_replacement;
    raise_on_port(fake, IBV_EVENT_PORT_ERR, 1);
    raise_on_port(replacement, IBV_EVENT_PORT_ERR, 1);
    async_run(&base);
    async_run(&base);
    assert_int_equal(fetched, 1);
}

static void broken_descriptor_is_reported_once(void **state)
{
    struct fake *fake = *state;

    close(fake->queue);
    fake->queue = -1;
    errno = EAGAIN;
    assert_action(fake, IBV_EVENT_DEVICE_FATAL, ASYNC_DEVICE_FAILED);
    async_run(&base);
    assert_int_equal(fake->handled, 1);

    assert_null(async_device_add(&base, &(struct ibv_context){.async_fd = -1}, on_event, NULL));
    assert_int_equal(errno, EBADF);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(port_events_name_their_port),
        TEST(qp_events_name_their_qp_or_are_notices),
        TEST(other_events_are_never_taken_for_a_port_or_qp),
        TEST(mark_drops_only_errors),
        TEST(mark_does_not_pass_to_a_qp_at_the_same_address),
        TEST(qp_being_destroyed_is_not_read_after_the_acknowledgement),
        TEST(burst_is_spread_over_runs_and_starves_no_device),
        TEST(device_is_replaced_inside_its_own_callback),
        TEST(ready_device_is_removed_by_the_callback_of_another),
        TEST(broken_descriptor_is_reported_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
