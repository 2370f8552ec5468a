/* Streams over loopback, with their deadlines in virtual time. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "async/base.h"
#include "common/tcp_stream.h"
#include "test/unit/unit.h"
#include "test/unit/virtual_clock.h"

#define PATIENCE (5 * SECOND)

struct end {
    struct tcp_stream_owner owner;
    struct tcp_stream *stream; /* that the last message came on */
    unsigned messages, returns, closes;
    int error;
    char text[64];
    void (*act)(struct tcp_stream *stream);
};

static struct async_base base;
static struct tcp_stream_listener *listener;
static struct addrinfo *address;
static struct end server, client;

static void on_message(void *argument, struct tcp_stream *stream,
                       const struct tcp_stream_message *message)
{
    struct end *end = argument;

    end->messages++;
    end->stream = stream;
    snprintf(end->text, sizeof(end->text), "%u:%.*s", message->type, (int)message->length,
             (const char *)message->body);
    if (end->act)
        end->act(stream);
}

static void on_return(void *argument, UNUSED struct tcp_stream *stream)
{
    ((struct end *)argument)->returns++;
}

static void on_close(void *argument, UNUSED struct tcp_stream *stream, int error)
{
    struct end *end = argument;

    end->closes++;
    end->error = error;
}

static void run_until(const unsigned *counter, unsigned value)
{
    for (int i = 0; i < 20000 && *counter < value; i++) {
        async_run(&base);
        usleep(100);
    }
    assert_int_equal(*counter, value);
}

static void aim_at(const char *host, uint16_t port)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST};
    char service[8];

    if (address)
        freeaddrinfo(address);
    snprintf(service, sizeof(service), "%u", port);
    assert_int_equal(getaddrinfo(host, service, &hints, &address), 0);
}

static bool listen_on(const char *host)
{
    if (listener)
        tcp_stream_listener_free(listener);
    aim_at(host, 0);
    listener = tcp_stream_listen(async_event_base(&base), address, &server.owner);
    if (listener)
        aim_at(host, tcp_stream_listener_port(listener));
    return listener;
}

static struct tcp_stream *connect_and_greet(void)
{
    struct tcp_stream *stream = tcp_stream_connect(async_event_base(&base), address, &client.owner);

    assert_non_null(stream);
    assert_int_equal(tcp_stream_send(stream, 7, "hello", 5), 0);
    run_until(&server.messages, server.messages + 1);
    assert_string_equal(server.text, "7:hello");
    return stream;
}

static int connect_raw(const char *bytes, size_t length)
{
    int fd = socket(address->ai_family, SOCK_STREAM, 0);

    assert_int_equal(connect(fd, address->ai_addr, address->ai_addrlen), 0);
    assert_int_equal(write(fd, bytes, length), length);
    return fd;
}

static int setup(UNUSED void **state)
{
    server = (struct end){.owner = {on_message, NULL, on_close, &server, PATIENCE}};
    client = (struct end){.owner = {on_message, on_return, on_close, &client, 0}};
    return async_init(&base, NULL) || !listen_on("127.0.0.1");
}

static int teardown(UNUSED void **state)
{
    if (listener)
        tcp_stream_listener_free(listener);
    freeaddrinfo(address);
    listener = NULL;
    address = NULL;
    async_fini(&base);
    return 0;
}

static void reply_and_finish(struct tcp_stream *stream)
{
    tcp_stream_send(stream, 8, "bye", 3);
    tcp_stream_done(stream);
}

static void one_shot_closes_itself_after_its_reply(UNUSED void **state)
{
    server.act = reply_and_finish;
    connect_and_greet();
    run_until(&client.closes, 1);
    assert_string_equal(client.text, "8:bye");
    assert_true(client.error == 0 && server.closes == 1 && server.error == 0);
}

static void persistent_returns_to_its_owner_and_carries_on(UNUSED void **state)
{
    struct tcp_stream *stream = connect_and_greet();

    tcp_stream_done(stream);
    run_until(&client.returns, 1);
    tcp_stream_send(stream, 9, NULL, 0);
    tcp_stream_done(stream);
    run_until(&server.messages, 2);
    assert_string_equal(server.text, "9:");
    assert_true(client.returns == 2 && client.closes == 0);
    tcp_stream_free(stream);
    run_until(&server.closes, 1);
}

static void ipv6_works(UNUSED void **state)
{
    if (!listen_on("::1"))
        skip();
    tcp_stream_free(connect_and_greet());
    assert_string_equal(tcp_stream_peer(server.stream), "::1");

    /* Only a listener that takes both families can be bound to a mapped address. */
    assert_true(listen_on("::ffff:127.0.0.1"));
    aim_at("127.0.0.1", tcp_stream_listener_port(listener));
    tcp_stream_free(connect_and_greet());
    assert_string_equal(tcp_stream_peer(server.stream), "127.0.0.1");
}

static void bad_input_is_named_and_the_next_client_is_served(UNUSED void **state)
{
    static const struct {
        const char *bytes;
        size_t length;
        int error;
    } cases[] = {
        {"GET /", 5, EPROTO},
        {"BVSC\0\1\xff\xff", 8, EMSGSIZE},
        {"BVSC\0", 5, EBADMSG},
        {"BVSC\0\1\0\5he", 10, EBADMSG},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        close(connect_raw(cases[i].bytes, cases[i].length));
        run_until(&server.closes, i + 1);
        assert_int_equal(server.error, cases[i].error);
    }
    assert_int_equal(server.messages, 0);
    tcp_stream_free(connect_and_greet());
}

static void only_whole_messages_renew_the_deadline(UNUSED void **state)
{
    int fd = connect_raw("BVSC\0\1\0\0", 8);

    run_until(&server.messages, 1);
    virtual_clock_advance(PATIENCE - 1);
    assert_int_equal(write(fd, "BVSC\0\1\0\0", 8), 8);
    run_until(&server.messages, 2);

    virtual_clock_advance(PATIENCE - 1);
    assert_int_equal(write(fd, "BV", 2), 2);
    async_run(&base);
    assert_int_equal(server.closes, 0);
    virtual_clock_advance(1);
    run_until(&server.closes, 1);
    assert_int_equal(server.error, ETIMEDOUT);
    close(fd);
}

static void refusal_is_reported(UNUSED void **state)
{
    tcp_stream_listener_free(listener);
    listener = NULL;
    assert_non_null(tcp_stream_connect(async_event_base(&base), address, &client.owner));
    run_until(&client.closes, 1);
    assert_int_equal(client.error, ECONNREFUSED);
}

static void busy_port_is_reported(UNUSED void **state)
{
    assert_null(tcp_stream_listen(async_event_base(&base), address, &server.owner));
    assert_int_equal(errno, EADDRINUSE);
}

static void free_listener(UNUSED struct tcp_stream *stream)
{
    tcp_stream_listener_free(listener);
    listener = NULL;
}

static void listener_freed_in_a_callback_reaps_all_but_the_adopted(UNUSED void **state)
{
    struct tcp_stream *kept = connect_and_greet();

    tcp_stream_adopt(server.stream, &server.owner);
    connect_and_greet();
    server.act = free_listener;
    int fd = connect_raw("BVSC\0\1\0\0BVSC\0\1\0\0", 16);
    run_until(&client.closes, 1);
    assert_int_equal(server.messages, 3);

    server.act = tcp_stream_free;
    tcp_stream_send(kept, 1, NULL, 0);
    run_until(&client.closes, 2);
    assert_true(server.messages == 4 && server.closes == 0);
    close(fd);
}

static void crowd_of_idlers_does_not_keep_a_client_out(UNUSED void **state)
{
    int fds[100];

    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        fds[i] = connect_raw("", 0);
    tcp_stream_free(connect_and_greet());
    assert_int_equal(server.error, EUSERS);
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        close(fds[i]);
}

static void queue_is_bounded(UNUSED void **state)
{
    static char body[TCP_STREAM_MAX_BODY];
    struct tcp_stream *stream = connect_and_greet();

    for (int i = 0; i < TCP_STREAM_MAX_QUEUED / TCP_STREAM_MAX_BODY; i++)
        assert_int_equal(tcp_stream_send(stream, 1, body, sizeof(body)), 0);
    assert_int_equal(tcp_stream_send(stream, 1, body, sizeof(body)), ENOBUFS);
    run_until(&server.messages, 1 + TCP_STREAM_MAX_QUEUED / TCP_STREAM_MAX_BODY);
    tcp_stream_free(stream);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(one_shot_closes_itself_after_its_reply),
        TEST(persistent_returns_to_its_owner_and_carries_on),
        TEST(ipv6_works),
        TEST(bad_input_is_named_and_the_next_client_is_served),
        TEST(only_whole_messages_renew_the_deadline),
        TEST(refusal_is_reported),
        TEST(busy_port_is_reported),
        TEST(listener_freed_in_a_callback_reaps_all_but_the_adopted),
        TEST(crowd_of_idlers_does_not_keep_a_client_out),
        TEST(queue_is_bounded),
    };

    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
