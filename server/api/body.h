/* body.h: typed access to the fields of a request's JSON object.
 *
 * Null is the same as absent, and an absent field leaves *out as it was. A wrong value is an error
 * that names the field. */
#ifndef SERVER_API_BODY_H
#define SERVER_API_BODY_H

#include "base/json.h"
#include "runtime/pawl.h"

/* NULL if absent. `body` may be NULL too. */
const json_t *body_get(const json_t *body, const char *name);

/* Reports that `name` must be `expected`, such as "a string", and not `value`. Returns false. */
bool body_mismatch(const char *name, const char *expected, const json_t *value,
                   struct pawl_error *err);

bool body_bool(bool *out, const json_t *body, const char *name, struct pawl_error *err);
bool body_int(int *out, const json_t *body, const char *name, int min, int max,
              struct pawl_error *err);

/* `type` is JSON_STRING, JSON_ARRAY or JSON_OBJECT. */
bool body_typed(const json_t **out, const json_t *body, const char *name, json_type type,
                struct pawl_error *err);

/* Whether `value`, which may be NULL, is the string `text`. */
bool body_is_word(const json_t *value, const char *text);

/* Reads `list`, the value of the field `name`, as ids of the engine's vocabulary. */
bool body_token_ids(struct pawl_tokens *out, const json_t *list, const char *name,
                    const struct pawl_engine *engine, struct pawl_error *err);

/* Renders and tokenises the conversation in `messages`, `tools` and the fields that go with them.
 */
bool body_conversation(struct pawl_tokens *out, const json_t *body,
                       const struct pawl_engine *engine, struct pawl_error *err);

#endif
