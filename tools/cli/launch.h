/* launch.h: creating an engine that may have several ranks. Unless mpirun has started them, this
 * process starts the others, and is rank 0 itself: it keeps its terminal, its signals and its exit
 * status. The others end when it does, and it ends soon after one of them is lost.
 *
 * Threads: the main thread only. */
#ifndef TOOLS_CLI_LAUNCH_H
#define TOOLS_CLI_LAUNCH_H

#include "runtime/pawl.h"

/* What the other ranks find in their environment: rank 0's process id and, on GPUs, the meeting. */
#define LAUNCH_PARENT "PAWL_RANK_PARENT"
#define LAUNCH_MEETING "PAWL_RANK_MEETING" /* the bytes of a pawl_meeting, in hexadecimal */

/* How long rank 0 lives on after a loss, so that open requests get their error. */
enum { LAUNCH_GRACE_S = 1 };

/* How many the options ask for. */
int launch_count_ranks(const struct pawl_options *options);

struct pawl_engine *launch_engine(const struct pawl_options *given, struct pawl_error *err);

/* Call it once a command has returned `ok`. False if a rank was lost: the command has then failed,
 * and the cause has been reported. */
bool launch_conclude(bool ok);

#endif
