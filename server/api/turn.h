/* turn.h: what a route asks of a chat's next turn: the conversation, the tools, how much to reason
 * and the form of the answer. Each route fills a turn from its own fields; the turn then gives the
 * prompt and the rules.
 *
 * A turn borrows from the request's JSON, and lasts only while that is read. */
#ifndef SERVER_API_TURN_H
#define SERVER_API_TURN_H

#include "server/api/effort.h"
#include "server/api/request.h"

struct turn {
    const struct pawl_engine *engine;
    const char *field; /* what the route calls the conversation */

    struct buf messages; /* a JSON array, in the form of OpenAI's chats */
    json_t *tools;       /* another, or NULL */
    json_t *tool_names;  /* an object with a key for each: whether allowed_tools lists it */
    bool has_allowed_tools;
    const json_t *kwargs;
    enum effort effort;

    const json_t *schema; /* NULL for free text, and JSON's true for any object */
    const char *schema_field;

    /* All but their JSON texts. */
    struct pawl_chat chat;
    struct pawl_rules_options rules;
};

void turn_init(struct turn *t, const struct pawl_engine *engine, const char *field);
void turn_free(struct turn *t);

/* Reads the fields that every route for chats spells alike. */
bool turn_read(struct turn *t, const json_t *body, struct pawl_error *err);

bool turn_read_effort(struct turn *t, const json_t *object, const char *name,
                      struct pawl_error *err);

/* ---- Tools ---- */

/* Takes a tool in a chat's form, even on failure. NULL stands for a failed allocation. */
bool turn_add_tool(struct turn *t, json_t *tool, struct pawl_error *err);

/* Adds `tool`, which has a description and, under `schema_name`, a schema, as the tool `name`. */
bool turn_add_function(struct turn *t, const json_t *name, const json_t *tool,
                       const char *schema_name, struct pawl_error *err);

/* These follow the tools, and blame a member "name" if none has it. */
bool turn_require_tool(struct turn *t, const json_t *name, struct pawl_error *err);
bool turn_allow_tool(struct turn *t, const json_t *name, struct pawl_error *err);

/* OpenAI's tool_choice: a word, or an object for `read_object`, which is passed the turn. */
bool turn_read_tool_choice(struct turn *t, const json_t *body, body_reader *read_object,
                           struct pawl_error *err);

/* OpenAI's "mode" and "tools". `allow` is passed the turn, and each of the tools. */
bool turn_read_allowed_tools(struct turn *t, const json_t *object, body_reader *allow,
                             struct pawl_error *err);

/* ---- The answer ---- */

/* Reads an object with a "type", which the client knows as `field`. Its "schema" and "strict" are
 * in the member `holder`, or beside the type if that is NULL. `format` may be NULL. */
bool turn_read_format(struct turn *t, const json_t *format, const char *field, const char *holder,
                      struct pawl_error *err);

bool turn_read_response_format(struct turn *t, const json_t *body, struct pawl_error *err);

/* ---- Results ---- */

bool turn_tokenize(const struct turn *t, struct pawl_tokens *out, struct pawl_error *err);
bool turn_make_rules(const struct turn *t, struct api_request *out, struct pawl_error *err);

/* Both: gives the request its one prompt, and its rules. */
bool turn_finish(const struct turn *t, struct api_request *out, struct pawl_error *err);

#endif
