#include "btl/core/context.h"

#include <stdarg.h>
#include <stdio.h>

enum { NOTICES_IN_PERIOD = 12 };

void context_init(struct transport *transport, const struct transport_options *options,
                  const struct transport_layers *layers)
{
    *transport = (struct transport){.tries_other_subnets = options->tries_other_subnets,
                                    .base = options->base,
                                    .client = options->client,
                                    .layers = *layers,
                                    .name = options->name,
                                    .memlock_limit = options->survey->memlock_is_waived
                                                         ? UINT64_MAX
                                                         : options->survey->memlock_limit,
                                    .peer_count = options->peer_count,
                                    .log = options->log,
                                    .config = *options->config};
}

bool transport_report(struct transport *transport, const char *format, ...)
{
    uint64_t now = transport_now(transport);
    char text[LOG_TEXT_SIZE];
    va_list arguments;

    if (transport->notice_count == 0 || now - transport->notices_since > NOTICE_PERIOD) {
        transport->notices_since = now;
        transport->notice_count = 0;
    }
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    unsigned count = ++transport->notice_count;
    if (count > NOTICES_IN_PERIOD) {
        log_verbose(&transport->log, "%s", text);
        return transport->log.level >= LOG_LEVEL_VERBOSE;
    }
    log_notice(&transport->log, "%s%s", text,
               count < NOTICES_IN_PERIOD ? "" : " (More such notices are held back for a minute.)");
    return true;
}

bool transport_report_for_host(struct transport *transport, const char *subject, bool begins,
                               const char *format, ...)
{
    char text[LOG_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    bool is_first = log_is_first_on_host(&transport->log, subject, begins);
    if (is_first && transport_report(transport, "%s", text))
        return true;
    /* A notice that was held back is left for another rank, or a later try. */
    if (is_first && begins)
        log_is_first_on_host(&transport->log, subject, false);
    return false;
}
