/* names.h: the names of the disk tier's files. They say all that the index needs, so that starting
 * opens no file. They are the same in every version, so that any build can age out another's. */
#ifndef RUNTIME_CACHE_TIERS_NAMES_H
#define RUNTIME_CACHE_TIERS_NAMES_H

#include "runtime/cache/tiers/index.h"

struct file_name {
    char text[96];
};

struct file_name name_of_item(const struct item_id *id);

/* False unless name_of_item could have given this name. */
bool name_parse(struct item_id *id, const char *name);

/* A new one each time, in any process. */
struct file_name name_of_temporary(void);
bool name_is_temporary(const char *name);

#endif
