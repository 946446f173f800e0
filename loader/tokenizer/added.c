#include "loader/tokenizer/added.h"

#include "base/utf8.h"

#include <assert.h>
#include <utf8proc.h>

struct added_node {
    uint32_t child, sibling;
    struct added_token token; /* its id is -1 if no token ends here */
    char byte;
};

static uint32_t find_child(const struct added_set *set, uint32_t parent, char byte) {
    if (!parent) return set->roots[(uint8_t)byte];
    uint32_t node = set->nodes[parent].child;
    while (node && set->nodes[node].byte != byte) node = set->nodes[node].sibling;
    return node;
}

bool added_put(struct added_set *set, const char *text, size_t n_bytes, struct added_token token,
               struct pawl_error *err) {
    assert(n_bytes > 0);
    if (n_bytes > ADDED_MAX_TOKEN_BYTES)
        return error_set(err, PAWL_BAD_MODEL, "added token %d has %zu bytes; the limit is %d",
                         token.id, n_bytes, ADDED_MAX_TOKEN_BYTES);
    if (!mem_grow(&set->nodes, &set->capacity, set->n_nodes + n_bytes + 1, sizeof *set->nodes, err))
        return false;

    uint32_t parent = 0;
    for (size_t i = 0; i < n_bytes; i++) {
        uint32_t node = find_child(set, parent, text[i]);
        if (!node) {
            uint32_t *link = parent ? &set->nodes[parent].child : &set->roots[(uint8_t)text[i]];
            node = (uint32_t)++set->n_nodes;
            set->nodes[node] =
                (struct added_node){.sibling = *link, .token.id = -1, .byte = text[i]};
            *link = node;
        }
        parent = node;
    }
    set->nodes[parent].token = token;
    return true;
}

void added_free(struct added_set *set) {
    mem_free(set->nodes);
    *set = (struct added_set){0};
}

static bool is_space(uint32_t code) {
    const utf8proc_category_t category = utf8proc_category((int32_t)code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Letters, marks, digits, connectors and the two joiners. */
static bool is_word(uint32_t code) {
    const utf8proc_category_t category = utf8proc_category((int32_t)code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || code == 0x200c || code == 0x200d;
}

/* The length of the character that starts at `at`, if there is one and it passes `test`; or 0. */
static size_t n_after(const struct added_search *s, size_t at, bool (*test)(uint32_t)) {
    uint32_t code;
    const int n = at < s->n_bytes ? utf8_decode(s->text + at, s->n_bytes - at, &code) : 0;
    return n > 0 && test(code) ? (size_t)n : 0;
}

/* The same for the character that ends at `at`. */
static size_t n_before(const struct added_search *s, size_t at, bool (*test)(uint32_t)) {
    const size_t n_bytes = at ? at - utf8_previous(s->text, at) : 0;
    return n_after(s, at - n_bytes, test) == n_bytes ? n_bytes : 0;
}

/* Where the first plain byte at or after `at` is. */
static size_t next_plain(struct added_search *s, size_t at) {
    for (; s->n_plain; s->plain++, s->n_plain--)
        if (s->plain->n_bytes && s->plain->start + s->plain->n_bytes > at) return s->plain->start;
    return s->n_bytes;
}

/* The longest token that may start at `start`, or NULL. Sets *end if there is one. */
static const struct added_token *longest_at(const struct added_set *set, size_t *end,
                                            struct added_search *s, size_t start) {
    const size_t control_limit = next_plain(s, start);
    const struct added_token *longest = NULL;
    uint32_t node = 0;
    for (size_t i = start; i < s->n_bytes; i++) {
        node = find_child(set, node, s->text[i]);
        if (!node) break;
        const struct added_token *token = &set->nodes[node].token;
        if (token->id < 0 || (token->is_control ? i >= control_limit : s->control_only)) continue;
        longest = token;
        *end = i + 1;
    }
    return longest;
}

static void swallow_space(size_t *start, size_t *end, const struct added_token *token,
                          const struct added_search *s) {
    for (size_t n = token->lstrip; n && *start > s->at; *start -= n)
        n = n_before(s, *start, is_space);
    for (size_t n = token->rstrip; n; *end += n) n = n_after(s, *end, is_space);
}

int32_t added_next(const struct added_set *set, struct text_span *where, struct added_search *s) {
    if (!set->n_nodes) return -1;
    for (size_t start = s->at, end; start < s->n_bytes; start = end) {
        end = start + 1;
        if (!set->roots[(uint8_t)s->text[start]]) continue;
        const struct added_token *token = longest_at(set, &end, s, start);
        if (!token) continue;
        if (!s->control_only) {
            if (token->single_word && (n_before(s, start, is_word) || n_after(s, end, is_word)))
                continue;
            swallow_space(&start, &end, token, s);
        }
        *where = (struct text_span){start, end - start};
        s->at = end;
        return token->id;
    }
    return -1;
}
