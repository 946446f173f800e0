/* json_build.h: building up a JSON value with one check, at the end.
 *
 * Each function takes both values and gives the first back. If either is NULL, which is how jansson
 * fails, or memory runs out, it frees both and gives NULL. */
#ifndef BASE_JSON_BUILD_H
#define BASE_JSON_BUILD_H

#include <jansson.h>

/* The same around any other call of jansson's that adds to `whole`, and has returned `status`. */
static inline json_t *json_unless_failed(json_t *whole, int status) {
    if (status == 0) return whole;
    json_decref(whole);
    return NULL;
}

static inline json_t *json_with_item(json_t *array, json_t *item) {
    return json_unless_failed(array, json_array_append_new(array, item));
}

static inline json_t *json_with_member(json_t *object, const char *key, json_t *value) {
    return json_unless_failed(object, json_object_set_new(object, key, value));
}

static inline json_t *json_with_members(json_t *object, json_t *more) {
    return json_unless_failed(object, json_object_update_new(object, more));
}

#endif
