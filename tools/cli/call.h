/* call.h: a command's words become a struct cli_call, and its tables become its help.
 *
 * A flag is `--name value` or `--name=value`; a boolean is `--name` or `--name=false`. Flags may
 * stand before, between or after the arguments, and every word after `--` is an argument. */
#ifndef TOOLS_CLI_CALL_H
#define TOOLS_CLI_CALL_H

#include "tools/cli/cli.h"

/* `words` are those after the command's name, and end with NULL. */
bool call_wants_help(const struct cli_command *command, char *const *words);

/* Whether it succeeds or not, pass `call` to call_free. */
bool call_parse(struct cli_call *call, const struct cli_command *command, char *const *words,
                struct pawl_error *err);
void call_free(struct cli_call *call);

/* If `err` blames a setting that the command has a flag for, makes its message name the flag. */
void call_name_flag(const struct cli_command *command, struct pawl_error *err);

/* The command's name and arguments, as in "run MODEL [PROMPT]". */
struct call_usage {
    char text[64];
};
struct call_usage call_usage(const struct cli_command *command);

void call_print_help(const struct cli_command *command);

#endif
