/* unsupported.h: fields of other servers' APIs that would change the reply, and that pawl cannot
 * honour. To ignore one would be to answer another question than was asked. */
#ifndef SERVER_API_UNSUPPORTED_H
#define SERVER_API_UNSUPPORTED_H

#include "base/json.h"

/* A row of a table, which ends with a zeroed one. */
struct unsupported {
    const char *name;
    const char *harmless[2]; /* values, as compact JSON, that ask for what pawl does anyway */
    const char *cure;        /* NULL: to leave it out */
};

/* Those that no route takes. */
extern const struct unsupported unsupported_everywhere[];

/* Fails, naming the field, if the body gives one of `fields` a value that asks for something. */
bool unsupported_check(const json_t *body, const struct unsupported fields[],
                       struct pawl_error *err);

#endif
