/* orders.h: what rank 0 tells the others to do, and how that travels. An order is one message, or
 * two if it is long: the first has a fixed size, since a rank must know how much to wait for. */
#ifndef RUNTIME_RANKS_ORDERS_H
#define RUNTIME_RANKS_ORDERS_H

#include "kernels/backend.h"

enum order_kind {
    ORDER_PASS,        /* run `batch`; after the model's own pass, report */
    ORDER_COPY_BLOCKS, /* as the back end's copy_blocks */
    ORDER_READ_BLOCK,  /* send your share of `block` */
    ORDER_WRITE_BLOCK, /* receive it */
    ORDER_ANSWER,      /* show that you are alive */
    ORDER_STOP,        /* answer, and end */
};

struct order {
    enum order_kind kind;
    int pass, part_rows; /* a number from passes.h; and 0, or the rows of a pipeline's parts */
    bool replays;        /* as rank 0's back end does: NCCL wants all shards to, or none */
    struct batch batch;  /* arrives without edits, masks, aliases and results */
    int32_t block;
    const int32_t *to, *from;
    int n_copied;
};

struct orders {
    char *bytes;
    size_t capacity;
};

/* Takes the room for the longest order that a loaded back end could be given. */
bool orders_init(struct orders *o, struct arena *memory, const struct backend *be,
                 struct pawl_error *err);

/* To ranks 1 .. n_ranks - 1. */
void orders_send(struct orders *o, struct link *link, const struct order *order, int n_ranks);

/* Its arrays are valid until the next. False if the link has failed. */
bool orders_receive(struct orders *o, struct link *link, struct order *order);

#endif
