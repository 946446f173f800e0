/* rank.h: being one of an engine's further ranks. */
#ifndef TOOLS_CLI_RANK_H
#define TOOLS_CLI_RANK_H

#include "tools/cli/cli.h"

/* How many processes mpirun has started, with this one; 0 if it has not. */
int rank_count_started(void);

/* Whether mpirun has started this process, and not as rank 0. */
bool rank_is_further(void);

/* Assists rank 0 until its engine ends. A failure that rank 0 reports, or the loss of a rank, ends
 * the process. */
bool rank_assist(const struct cli_call *call, struct pawl_error *err);

/* On a further rank that has failed before meeting the others. Leaves it to rank 0 to report `err`,
 * and ends the process. Returns false if rank 0 cannot be told. */
bool rank_decline(const struct cli_call *call, struct pawl_error *err);

/* On rank 0, once it has reported `err`. Ranks that still wait to meet it are told, and end without
 * a word. If they do not come soon, the process ends with the error's status. */
void rank_dismiss_others(struct pawl_error *err);

#endif
