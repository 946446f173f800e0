#include "runtime/cache/tiers/names.h"

#include "base/clock.h"
#include "base/util.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "pawl-"
#define WORD "%016" PRIx64

struct file_name name_of_item(const struct item_id *id) {
    struct file_name name;
    snprintf(name.text, sizeof name.text, PREFIX WORD WORD "-" WORD WORD "-%07x.%s",
             id->parent.words[0], id->parent.words[1], id->key.words[0], id->key.words[1],
             (unsigned)id->n_positions, id->is_snapshot ? "state" : "page");
    return name;
}

static struct file_name temporary(uint64_t word) {
    struct file_name name;
    snprintf(name.text, sizeof name.text, PREFIX WORD ".tmp", word);
    return name;
}

struct file_name name_of_temporary(void) {
    return temporary(random_at((uint64_t)(clock_ms() * 1e6), (uint64_t)gettid()));
}

/* Skips to the next hexadecimal digits, and reads up to 16. It need not be strict: the callers
 * write the name again, and compare. */
static uint64_t read_word(const char **at) {
    static const char digits[] = "0123456789abcdef";
    uint64_t word = 0;
    if (**at == '-') ++*at;
    for (int i = 0; i < 16 && **at && strchr(digits, **at); i++, ++*at)
        word = word << 4 | (uint64_t)(strchr(digits, **at) - digits);
    return word;
}

bool name_parse(struct item_id *id, const char *name) {
    const char *at = name + strcspn(name, "-");
    for (int i = 0; i < 2; i++) id->parent.words[i] = read_word(&at);
    for (int i = 0; i < 2; i++) id->key.words[i] = read_word(&at);
    id->n_positions = (int)(read_word(&at) & 0xfffffff);
    id->is_snapshot = strcmp(at, ".state") == 0;
    return strcmp(name, name_of_item(id).text) == 0;
}

bool name_is_temporary(const char *name) {
    const char *at = name + strcspn(name, "-");
    return strcmp(name, temporary(read_word(&at)).text) == 0;
}
