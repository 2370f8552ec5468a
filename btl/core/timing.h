/* The transport's time constants, in one place because they depend on each other. */
#ifndef BTL_CORE_TIMING_H
#define BTL_CORE_TIMING_H

#include "common/util.h"

/* Shorter than the async base's period, so a tick follows each run of the base. */
#define TICK_INTERVAL MILLISECOND

/* Adapters and ports */

#define ADAPTER_REOPEN_INTERVAL (200 * MILLISECOND)
/* Events can be lost, so a port that does not work is queried again now and then. */
#define PORT_QUERY_INTERVAL (500 * MILLISECOND)
/* While another port works, that interval doubles up to this: a query is firmware commands. */
#define LONGEST_PORT_QUERY_INTERVAL (64 * SECOND)
/* After an error on a port, its event gets this long to come before the port is queried. */
#define PORT_SUSPICION_DELAY (10 * MILLISECOND)
/* While a peer is silent, our ports are queried this often: our own address may be stale. */
#define PORT_DOUBT_INTERVAL SECOND
#define ATOMIC_PROBE_INTERVAL (500 * MILLISECOND)
/* A stopped RoCE QP is destroyed once its port has worked for this long. */
#define QP_REAP_DELAY SECOND
#define UD_RESET_INTERVAL (20 * MILLISECOND)
/* After a UD QP or an rdma_cm listener could not be set up. */
#define LISTEN_RETRY_INTERVAL (500 * MILLISECOND)

/* The search for paths. The pause between rounds doubles, from the first to the longest. */

#define SEARCH_FIRST_PAUSE (10 * MILLISECOND)
#define SEARCH_LONGEST_PAUSE_WAITING (500 * MILLISECOND)
#define SEARCH_LONGEST_PAUSE_WORKING (2 * SECOND)
/* For this long, a handshake is trusted to finish, and no rival to it is started. */
#define HANDSHAKE_TIME (250 * MILLISECOND)
/* rdma_cm would repeat its request for over a minute, while another path might work. */
#define CM_CONNECT_LIMIT (4 * SECOND)
/* An adapter copies the next hop's Ethernet address into an AH, and that address can change. */
#define AH_ETHERNET_LIFETIME (4 * SECOND)
/* For this long after rdma_cm found a neighbour, creating an AH for it is taken not to block. */
#define NEIGHBOUR_LIFETIME SECOND

/* Connections and repairs */

/* How long a closed connection waits for its last CQEs. Some devices never report the last. */
#define DRAIN_LIMIT (50 * MILLISECOND)
/* A rail pair that returns carries no stripes for this long, doubled for each recent flap. */
#define HOLD_DOWN SECOND
/* For this long, a flap, a timeout or a dead neighbour counts as recent. */
#define FAULT_MEMORY (600 * SECOND)
/* New messages wait this long for the old ones' ACKs, so as to leave a drained port together. */
#define RETIRE_PAUSE_LIMIT (100 * MILLISECOND)
/* A path that answers this soon after an ACK timeout was congested, not dead. */
#define SPURIOUS_TIMEOUT_WINDOW (100 * MILLISECOND)
/* How long a migrated connection stays away from the path that it was made on. */
#define APM_RETURN_DELAY (30 * SECOND)
/* Between attempts to make or resume the QPs for atomics. */
#define ATOMIC_RETRY_PAUSE (100 * MILLISECOND)
/* An address that an atomic in flight depends on may be gone for this long, and still return. */
#define ADDRESS_RETURN_LIMIT (30 * SECOND)
/* Each endpoint is visited once in a period, and its connection probed if it was idle since. */
#define KEEPALIVE_PERIOD (5 * SECOND)
#define KEEPALIVE_STEP (100 * MILLISECOND)
#define XRC_STALL_INTERVAL (500 * MILLISECOND)
/* An eager ring that is idle for this long may be recalled for a busier peer. */
#define RING_IDLE_TIME SECOND
/*
 * Once the peer's adapter has all our messages, only a fault of that adapter could lose them. A
 * peer that is inside MPI acknowledges them within this time; for one outside, we wait no longer.
 */
#define DISCONNECT_GRACE (250 * MILLISECOND)
/* How long we try to deliver a DISCONNECT to a peer that lacks none of our messages. */
#define DISCONNECT_LIMIT (10 * SECOND)

/* Outages: when the user is told, and when the runtime is asked for a peer's new address */

#define NOTICE_PERIOD (60 * SECOND)
/* At first contact, silence mostly means that the peer is computing. */
#define QUIET_AT_FIRST_CONTACT (120 * SECOND)
#define QUIET_AFTER_FAULT (2 * SECOND)
#define FIRST_REFRESH (2 * SECOND)
#define REFRESH_AFTER_MOVE (SECOND / 4)
#define LONGEST_REFRESH_PAUSE (60 * SECOND)
/* How long a rank tries to make its only connection to a peer while memory is short. */
#define SHORTAGE_LIMIT (20 * SECOND)

#endif
