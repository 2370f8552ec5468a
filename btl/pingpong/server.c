#include "btl/pingpong/server.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "btl/pingpong/base/text.h"
#include "btl/pingpong/control/client_queue.h"
#include "btl/pingpong/control/exchange.h"
#include "btl/pingpong/measure/soak.h"
#include "btl/pingpong/measure/workload.h"

static const char serving[] = "serving the client";

struct server {
    struct tool *tool;
    struct tcp_stream_listener *listener;
    bool is_busy;
    struct client_queue queue;
    struct traffic traffic;
};

static void log_dropped_connection(const struct tcp_stream *stream, const char *reason)
{
    print_folded(stderr, "btl-verbs-pingpong: ", "dropped a caller from %s: %s.",
                 tcp_stream_peer(stream), reason);
}

static void on_new_connection_close(UNUSED void *argument, struct tcp_stream *stream, int error)
{
    if (error)
        log_dropped_connection(stream, tcp_stream_strerror(error));
}

/* Queues the client. If it must wait, BUSY tells it for how many others. */
static void admit_client(struct server *server, struct tcp_stream *stream,
                         const struct tcp_stream_message *hello)
{
    uint32_t ahead = server->is_busy + client_queue_length(&server->queue);
    struct control_msg busy;

    /* A server that exits after one client has no turn to offer a second. */
    if (ahead >= (server->tool->options.keep_serving ? CLIENT_QUEUE_CAPACITY : 1)) {
        tcp_stream_send(stream, CONTROL_MSG_BUSY, NULL, 0);
        tcp_stream_done(stream);
        return;
    }

    struct side_channel *client = client_queue_add(&server->queue, stream, hello);
    if (!client || !ahead)
        return;
    control_msg_start(&busy, CONTROL_MSG_BUSY);
    control_msg_clients_ahead(&busy, &ahead);
    side_channel_send(client, &busy);
}

/* A connection becomes a client only by sending HELLO, so a port scan cannot use up the server. */
static void on_new_connection_message(void *argument, struct tcp_stream *stream,
                                      const struct tcp_stream_message *message)
{
    if (message->type == CONTROL_MSG_HELLO) {
        admit_client(argument, stream, message);
        return;
    }
    log_dropped_connection(stream, "it did not begin with a greeting");
    tcp_stream_free(stream);
}

static bool listen_on(struct server *server, const char *step, const struct addrinfo *addresses)
{
    struct tool *tool = server->tool;
    struct tcp_stream_owner owner = {on_new_connection_message, NULL, on_new_connection_close,
                                     server, tool_side_channel_timeout(tool)};

    /* The IPv6 wildcard accepts IPv4 too, so IPv6 addresses are tried first. */
    for (int pass = tool->options.bind ? 1 : 0; pass < 2; pass++) {
        for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
            if (pass == 0 && address->ai_family != AF_INET6)
                continue;
            if ((server->listener =
                     tcp_stream_listen(async_event_base(&tool->base), address, &owner)))
                return true;
        }
    }
    verdict_fail(&tool->verdict, CAUSE_SYSTEM_ERROR, step, SIDE_SERVER, "%s", strerror(errno));
    return false;
}

static bool start_listening(struct server *server)
{
    const struct options *options = &server->tool->options;
    char step[sizeof server->tool->verdict.findings->step] = "";
    struct addrinfo *addresses;

    text_append(step, sizeof step, "opening TCP port %u on %s", options->port,
                options->bind ? options->bind : "every address");
    if (!tool_resolve(server->tool, options->bind, step, &addresses))
        return false;

    bool is_listening = listen_on(server, step, addresses);
    freeaddrinfo(addresses);
    return is_listening;
}

static void open_traffic(struct server *server, const struct open_request *request,
                         struct peer_info *peer_info)
{
    struct traffic *traffic = &server->traffic;
    struct tool *tool = server->tool;

    *traffic = (struct traffic){.tool = tool};
    if (request->size > tool->options.size_limit)
        traffic_fail(traffic, CAUSE_OVER_LIMIT, "a request for %s, over the limit of %s",
                     bytes_word(request->size).text, bytes_word(tool->options.size_limit).text);
    else if (traffic_open(traffic, tool, request) && traffic_add_peer(traffic, peer_info))
        traffic_peer_info(traffic, peer_info);
}

/* Answers an OPEN, and then its CLOSE. Returns false if the client is lost. */
static bool serve_traffic(struct server *server, struct control_msg *open)
{
    struct traffic *traffic = &server->traffic;
    struct tool *tool = server->tool;
    struct peer_info peer_info = {0};
    struct open_request request = {0};
    struct status_report status;
    struct control_msg reply;

    control_msg_open_request(open, &request);
    control_msg_peer_info(open, &peer_info);
    if (!exchange_check(tool, open, CONTROL_MSG_OPEN, serving))
        return false;
    open_traffic(server, &request, &peer_info);
    control_msg_start(&reply, CONTROL_MSG_OPENED);
    control_msg_status_report(&reply, &traffic->fault);
    control_msg_status_report(&reply, &traffic->warning);
    control_msg_peer_info(&reply, &peer_info);
    side_channel_send(&tool->channel, &reply);
    if (traffic->is_stopped) {
        traffic_close(traffic);
        return true;
    }

    tool->shows_notices = request.is_soak && tool->options.mode == MODE_SERVER;
    side_channel_set_timeout(&tool->channel, request.is_soak ? SOAK_SIDE_CHANNEL_TIMEOUT
                                                             : tool_side_channel_timeout(tool));
    workload_serve(traffic);
    traffic_status_report(traffic, &status);
    traffic_close(traffic);
    side_channel_set_timeout(&tool->channel, tool_side_channel_timeout(tool));

    struct control_msg *close = exchange_await(tool, serving);
    if (!close || !exchange_check(tool, close, CONTROL_MSG_CLOSE, serving)) {
        if (status.cause)
            verdict_fail(&tool->verdict, status.cause, serving, SIDE_SERVER, "%s", status.text);
        return false;
    }
    control_msg_start(&reply, CONTROL_MSG_CLOSED);
    control_msg_status_report(&reply, &status);
    side_channel_send(&tool->channel, &reply);
    return true;
}

static void serve_client(struct server *server)
{
    struct tool *tool = server->tool;
    struct verdict verdict = {0};
    struct control_msg *msg;

    tool->shows_notices = false;
    if (!tool_survey(tool))
        return;
    exchange_send_hello(tool);
    if (!exchange_read_hello(tool, side_channel_take(&tool->channel)))
        return;
    while ((msg = exchange_await(tool, serving)) && msg->type != CONTROL_MSG_VERDICT)
        if (!serve_traffic(server, msg))
            return;
    if (!msg)
        return;
    control_msg_verdict(msg, &verdict);
    if (exchange_check(tool, msg, CONTROL_MSG_VERDICT, serving))
        tool->verdict = verdict;
}

static void announce(struct server *server)
{
    const struct host *host = &server->tool->hosts[SIDE_SERVER];

    for (const struct host_port *port = host->ports; port < host->ports + host->port_count; port++)
        if (port->cause)
            log_notice(&server->tool->log, "%s: %s (%s).", port->name[0] ? port->name : host->name,
                       cause_text(port->cause)->name, port->state);
    fprintf(stderr, "Waiting for a client on TCP port %u.\n",
            tcp_stream_listener_port(server->listener));
}

static bool await_client(struct server *server)
{
    server->is_busy = false;
    while (!server->is_busy && !tool_is_interrupted()) {
        tool_poll_and_sleep(server->tool);
        server->is_busy = client_queue_take(&server->queue, &server->tool->channel);
    }
    return server->is_busy;
}

/* Prints each client's verdict and then forgets it: the final verdict is about the server alone. */
static void keep_serving(struct server *server)
{
    struct tool *tool = server->tool;

    while (await_client(server)) {
        serve_client(server);
        side_channel_fini(&tool->channel);
        if (!tool->report.is_json) {
            report_verdict(&tool->report, &tool->verdict, "the client found nothing wrong");
            putchar('\n');
        }
        report_forget_hosts(&tool->report);
        tool->verdict.status = STATUS_HEALTHY;
        tool->verdict.count = 0;
    }
}

void server_run(struct tool *tool, int port_fd)
{
    struct server server = {
        .tool = tool, .queue = {.base = &tool->base, .timeout = tool_side_channel_timeout(tool)}};

    tool->side = SIDE_SERVER;
    if (!tool_survey(tool) || !start_listening(&server))
        return;
    if (port_fd < 0) {
        announce(&server);
    } else {
        dprintf(port_fd, "%u", tcp_stream_listener_port(server.listener));
        close(port_fd);
    }

    if (tool->options.keep_serving)
        keep_serving(&server);
    else if (await_client(&server))
        serve_client(&server);
    else
        verdict_fail(&tool->verdict, CAUSE_INTERRUPTED, "waiting for a client", SIDE_SERVER,
                     "a signal");
    side_channel_fini(&tool->channel);
    client_queue_clear(&server.queue);
    tcp_stream_listener_free(server.listener);
}
