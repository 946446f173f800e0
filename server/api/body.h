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

/* A shallow copy of an object without its null members, which is the caller's; NULL for want of
 * memory. */
json_t *body_without_nulls(const json_t *object);

/* Reports that `name` must be `expected`, such as "a string", and not `value`. Returns false. */
bool body_mismatch(const char *name, const char *expected, const json_t *value,
                   struct pawl_error *err);

bool body_bool(bool *out, const json_t *body, const char *name, struct pawl_error *err);
bool body_int(int *out, const json_t *body, const char *name, int min, int max,
              struct pawl_error *err);

/* `type` is JSON_STRING, JSON_ARRAY or JSON_OBJECT. */
bool body_typed(const json_t **out, const json_t *body, const char *name, json_type type,
                struct pawl_error *err);
bool body_required(const json_t **out, const json_t *body, const char *name, json_type type,
                   struct pawl_error *err);

/* The place of `value`, which may be NULL, among `words`, which end with NULL; or -1. */
int body_find_word(const json_t *value, const char *const words[]);

/* Read a field that must be one of `words` as its place there. body_type requires "type". */
bool body_word(int *out, const json_t *body, const char *name, const char *const words[],
               struct pawl_error *err);
bool body_type(int *out, const json_t *body, const char *const types[], struct pawl_error *err);

/* Reads `list`, the value of the field `name`, as ids of the engine's vocabulary. */
bool body_token_ids(struct pawl_tokens *out, const json_t *list, const char *name,
                    const struct pawl_engine *engine, struct pawl_error *err);

/* Calls `read` for each item of the array `name`, all of which must be objects. An error comes to
 * name the item, as in tools[2].name. */
typedef bool body_reader(void *user, const json_t *object, struct pawl_error *err);
bool body_each(const json_t *body, const char *name, body_reader *read, void *user,
               struct pawl_error *err);

/* These amend an error about a field, and return false: the field is a member of `outer`; the
 * client knows it as `name`. */
bool body_inside(struct pawl_error *err, const char *outer);
bool body_rename(struct pawl_error *err, const char *name);

#endif
