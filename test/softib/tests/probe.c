/*
 * probe [datagram]: lets commands.sh see what a fault does. It connects softib0 to softib1 and
 * prints the sender's QP number. For each line that it reads, it sends one message and prints the
 * outcome.
 */
#include <stdio.h>

#include "peer.h"

int main(int argc, UNUSED char **argv)
{
    struct peer_options options = {.datagram = argc > 1, .device = "softib0"};
    struct peer sender, receiver;
    char line[8];

    peer_open(&sender, options);
    options.device = "softib1";
    peer_open(&receiver, options);
    sender.attr.timeout = 8;
    peer_connect(&sender, &receiver);
    setlinebuf(stdout);
    printf("%#x\n", sender.qp->qp_num);
    while (fgets(line, sizeof(line), stdin)) {
        enum ibv_wc_status status;
        struct ibv_wc wc;
        bool arrived;

        post_receive(&receiver, 0, 0, 100);
        post(&sender, work_for(&sender, &receiver, IBV_WR_SEND, 8));
        status = next_completion(&sender).status;
        arrived = ibv_poll_cq(receiver.cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS;
        printf("%s, %s\n", ibv_wc_status_str(status), arrived ? "arrived" : "lost");
    }
    peer_close(&sender);
    peer_close(&receiver);
    return 0;
}
