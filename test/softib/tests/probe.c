/*
 * probe [datagram|xrc]: lets commands.sh see what a fault does. It connects softib0 to softib1 and
 * prints the sender's QP number. For each line that it reads, it sends one message and prints the
 * outcome.
 */
#include <stdio.h>

#include "xrc_peer.h"

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    struct peer_options options = {.datagram = strcmp(mode, "datagram") == 0, .device = "softib0"};
    struct peer sender, receiver;
    char line[8];

    peer_open(&sender, options);
    options.device = "softib1";
    peer_open(&receiver, options);
    if (strcmp(mode, "xrc") == 0) {
        peer_join_domain(&receiver, -1);
        peer_create_xrc_qp(&receiver, IBV_QPT_XRC_RECV);
        peer_create_xrc_qp(&sender, IBV_QPT_XRC_SEND);
    }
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
