/* access.h: attributes, subscripts and slices, as in Jinja's sandbox.
 *
 * `x.name` prefers a method and `x["name"]` an item; each falls back on the other. What is missing
 * is undefined, but looking inside an undefined value fails. */
#ifndef LOADER_TEMPLATE_ACCESS_H
#define LOADER_TEMPLATE_ACCESS_H

#include "loader/template/value.h"

struct value access_attribute(struct tpl *t, struct value v, struct str name);
struct value access_item(struct tpl *t, struct value v, struct value key);

/* v[start:stop:step], where each bound may be none or absent. */
struct value access_slice(struct tpl *t, struct value v, struct value start, struct value stop,
                          struct value step);

/* Follows a path such as "function.name" or "0", as filters take for `attribute`. `otherwise`,
 * unless none, stands in for any step that is undefined. */
struct value access_path_or(struct tpl *t, struct value v, struct value path,
                            struct value otherwise);

static inline struct value access_path(struct tpl *t, struct value v, struct value path) {
    return access_path_or(t, v, path, value_none());
}

#endif
