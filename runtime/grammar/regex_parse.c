/* regex_parse.c: from the text of a regular expression to its tree. */
#include "runtime/grammar/regex.h"

#include "base/mem.h"
#include "base/text.h"
#include "base/utf8.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { MAX_DEPTH = 64, MAX_COUNT = 100000000, NOT_ONE = -1 };

struct parser {
    struct compiler *c;
    const char *at, *end;
    struct regex_range *ranges; /* of the class that is being read, in any order */
    size_t n_ranges, capacity;
};

static const struct regex_range digits[] = {{'0', '9'}};
static const struct regex_range word_letters[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const struct regex_range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
static const struct regex_range spaces[] = {
    {'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a},
    {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}, {0xfeff, 0xfeff}};

#define refuse(p, ...) error_set((p)->c->err, PAWL_BAD_INPUT, __VA_ARGS__)

static bool next_is(const struct parser *p, const char *text) {
    const size_t n_bytes = strlen(text);
    return (size_t)(p->end - p->at) >= n_bytes && memcmp(p->at, text, n_bytes) == 0;
}

static bool skip(struct parser *p, const char *text) {
    if (!next_is(p, text)) return false;
    p->at += strlen(text);
    return true;
}

static int32_t read_character(struct parser *p) {
    uint32_t code;
    p->at += utf8_decode(p->at, (size_t)(p->end - p->at), &code);
    return (int32_t)code;
}

/* Reads from `fewest` to `most` digits. Returns -1 if there are too few. Saturates. */
static int read_number(struct parser *p, int base, int fewest, int most) {
    int value = 0, n = 0;
    for (; n < most && p->at < p->end; n++, p->at++) {
        const int digit = text_hex_digit(*p->at);
        if (digit < 0 || digit >= base) break;
        value = min_int(value * base + digit, MAX_COUNT);
    }
    return n < fewest ? -1 : value;
}

/* ---- Classes ---- */

static bool add_range(struct parser *p, uint32_t first, uint32_t last) {
    if (!compiler_spend(p->c, 8) ||
        !mem_grow(&p->ranges, &p->capacity, p->n_ranges + 1, sizeof *p->ranges, p->c->err))
        return false;
    p->ranges[p->n_ranges++] = (struct regex_range){first, last};
    return true;
}

/* `ranges` are in order, and disjoint. */
static bool add_ranges(struct parser *p, const struct regex_range ranges[], size_t n, bool negate) {
    uint32_t after = 0;
    for (size_t i = 0; i < n; after = ranges[i++].last + 1) {
        if (!negate && !add_range(p, ranges[i].first, ranges[i].last)) return false;
        if (negate && ranges[i].first > after && !add_range(p, after, ranges[i].first - 1))
            return false;
    }
    return !negate || after > LAST_CHARACTER || add_range(p, after, LAST_CHARACTER);
}

/* After \p: a general category, such as {L} or {Lu}. */
static bool add_category(struct parser *p, bool negate) {
    const char *name = skip(p, "{") ? p->at : NULL;
    const char *close = name ? memchr(name, '}', min_size((size_t)(p->end - name), 3)) : NULL;
    if (!close || close == name) return refuse(p, "\\p takes only a category such as {L} or {Lu}");
    if (!compiler_spend(p->c, LAST_CHARACTER)) return false;
    p->at = close + 1;

    bool is_known = false, was_in = false;
    for (int32_t code = 0; code <= LAST_CHARACTER; code++) {
        const char *category = utf8proc_category_string(code);
        const bool has = category[0] == name[0] && (close == name + 1 || category[1] == name[1]);
        is_known |= has;
        if (has != negate && was_in) p->ranges[p->n_ranges - 1].last = (uint32_t)code;
        if (has != negate && !was_in && !add_range(p, code, code)) return false;
        was_in = has != negate;
    }
    return is_known || refuse(p, "\\p takes only a category such as {L} or {Lu}");
}

/* After \u. Returns -1 if it is malformed. */
static int32_t read_unicode(struct parser *p) {
    if (skip(p, "{")) {
        const int code = read_number(p, 16, 1, 8);
        return skip(p, "}") && code <= LAST_CHARACTER ? code : -1;
    }
    const int high = read_number(p, 16, 4, 4);
    const char *after = p->at;
    const int low =
        high >= 0xd800 && high < 0xdc00 && skip(p, "\\u") ? read_number(p, 16, 4, 4) : 0;
    if (low >= 0xdc00 && low < 0xe000) return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
    p->at = after;
    return high;
}

/* Reads one character into *code; or adds an escape such as \d, and sets *code to NOT_ONE. */
static bool read_item(struct parser *p, int32_t *code, bool in_class) {
    *code = read_character(p);
    if (*code != '\\') return true;
    if (p->at == p->end) return refuse(p, "it ends with a backslash");

    const int32_t letter = read_character(p);
    const bool is_upper = letter >= 'A' && letter <= 'Z';
    *code = NOT_ONE;
    switch (letter) {
    case 'd':
    case 'D': return add_ranges(p, digits, COUNT_OF(digits), is_upper);
    case 'w':
    case 'W': return add_ranges(p, word_letters, COUNT_OF(word_letters), is_upper);
    case 's':
    case 'S': return add_ranges(p, spaces, COUNT_OF(spaces), is_upper);
    case 'p':
    case 'P': return add_category(p, is_upper);
    case 'f': *code = '\f'; break;
    case 'n': *code = '\n'; break;
    case 'r': *code = '\r'; break;
    case 't': *code = '\t'; break;
    case 'v': *code = '\v'; break;
    case 'b': *code = in_class ? '\b' : -1; break;
    case '0': *code = read_number(p, 10, 1, 1) < 0 ? 0 : -1; break;
    case 'x': *code = read_number(p, 16, 2, 2); break;
    case 'u': *code = read_unicode(p); break;
    default:
        if (!is_upper && (letter < 'a' || letter > 'z') && (letter < '0' || letter > '9'))
            *code = letter;
    }
    return *code >= 0 || refuse(p, "this use of \\%c is not supported", letter);
}

/* After the opening bracket and any ^. */
static bool read_class(struct parser *p) {
    while (!skip(p, "]")) {
        int32_t first, last;
        if (p->at == p->end) return refuse(p, "a [ is not closed");
        if (!read_item(p, &first, true)) return false;
        if (first == NOT_ONE) continue;
        last = first;
        if (p->end - p->at > 1 && !next_is(p, "-]") && skip(p, "-")) {
            if (!read_item(p, &last, true)) return false;
            if (last == NOT_ONE && !add_range(p, '-', '-')) return false;
            if (last == NOT_ONE) last = first;
            if (last < first) return refuse(p, "a range in brackets runs backwards");
        }
        if (!add_range(p, first, last)) return false;
    }
    return true;
}

static int compare_ranges(const void *left, const void *right) {
    const struct regex_range *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

/* Moves the ranges that have been added into a node. */
static bool finish_class(struct parser *p, struct regex *node, bool negate) {
    struct regex_range *ranges = compiler_array(p->c, p->n_ranges, sizeof *ranges);
    if (!ranges) return false;
    if (p->n_ranges) qsort(p->ranges, p->n_ranges, sizeof *ranges, compare_ranges);
    size_t n = 0;
    for (size_t i = 0; i < p->n_ranges; i++) {
        if (n > 0 && p->ranges[i].first <= ranges[n - 1].last + 1)
            ranges[n - 1].last = max_size(ranges[n - 1].last, p->ranges[i].last);
        else
            ranges[n++] = p->ranges[i];
    }
    p->n_ranges = 0;
    *node = (struct regex){REGEX_CLASS, .ranges = ranges, .n_ranges = n};
    return !negate || (add_ranges(p, ranges, n, true) && finish_class(p, node, false));
}

/* ---- Expressions ---- */

static bool read_choice(struct parser *p, struct regex *node, int depth);

static bool read_group(struct parser *p, struct regex *node, int depth) {
    if (depth == MAX_DEPTH) return refuse(p, "groups are nested more than %d deep", MAX_DEPTH);
    if (skip(p, "?=") || skip(p, "?!")) return refuse(p, "a lookahead is not supported");
    if (skip(p, "?<=") || skip(p, "?<!")) return refuse(p, "a lookbehind is not supported");
    if (skip(p, "?<") || skip(p, "?P<")) {
        while (p->at < p->end && !skip(p, ">")) read_character(p);
    } else if (!skip(p, "?:") && next_is(p, "?")) {
        return refuse(p, "flags and special groups are not supported");
    }
    return read_choice(p, node, depth + 1) && (skip(p, ")") || refuse(p, "a ( is not closed"));
}

/* Returns false if none comes next. A brace that begins no quantifier is a character. */
static bool read_quantifier(struct parser *p, int *min, int *max) {
    const char *start = p->at;
    *min = next_is(p, "+");
    *max = next_is(p, "?") ? 1 : -1;
    if (skip(p, "*") || skip(p, "+") || skip(p, "?")) return true;
    if (!skip(p, "{")) return false;
    *min = *max = read_number(p, 10, 1, MAX_COUNT);
    if (skip(p, ",")) *max = read_number(p, 10, 1, MAX_COUNT);
    if (*min >= 0 && skip(p, "}")) return true;
    p->at = start;
    return false;
}

static bool read_atom(struct parser *p, struct regex *node, int depth) {
    int min, max;
    if (read_quantifier(p, &min, &max)) return refuse(p, "a quantifier has nothing to repeat");
    if (next_is(p, "^") || next_is(p, "$")) {
        node->kind = *p->at++ == '^' ? REGEX_BEGIN : REGEX_END;
        return true;
    }
    if (skip(p, "(")) return read_group(p, node, depth);
    if (skip(p, "."))
        return add_ranges(p, line_ends, COUNT_OF(line_ends), true) && finish_class(p, node, false);
    if (skip(p, "[")) {
        const bool negate = skip(p, "^");
        return read_class(p) && finish_class(p, node, negate);
    }
    int32_t code;
    return read_item(p, &code, false) && (code == NOT_ONE || add_range(p, code, code)) &&
           finish_class(p, node, false);
}

static bool read_term(struct parser *p, struct regex *node, int depth) {
    int min, max;
    if (!read_atom(p, node, depth)) return false;
    if (!read_quantifier(p, &min, &max)) return true;
    if (max >= 0 && max < min) return refuse(p, "a quantifier runs backwards");
    skip(p, "?"); /* a lazy repeat matches the same texts */
    struct regex *atom = compiler_array(p->c, 1, sizeof *atom);
    if (!atom) return false;
    *atom = *node;
    *node = (struct regex){REGEX_REPEAT, .last_child = atom, .min = min, .max = max};
    return true;
}

static void adopt(struct regex *parent, struct regex *child) {
    child->previous = parent->last_child;
    parent->last_child = child;
}

static bool read_choice(struct parser *p, struct regex *node, int depth) {
    node->kind = REGEX_CHOICE;
    do {
        struct regex *sequence = compiler_array(p->c, 1, sizeof *sequence);
        if (!sequence) return false;
        sequence->kind = REGEX_SEQUENCE;
        adopt(node, sequence);
        while (p->at < p->end && !next_is(p, "|") && !next_is(p, ")")) {
            struct regex *term = compiler_array(p->c, 1, sizeof *term);
            if (!term || !read_term(p, term, depth)) return false;
            adopt(sequence, term);
        }
    } while (skip(p, "|"));
    return true;
}

const struct regex *regex_parse(struct compiler *c, const char *pattern, size_t n_bytes) {
    struct parser p = {.c = c, .at = pattern, .end = pattern + n_bytes};
    struct regex *tree = compiler_array(c, 1, sizeof *tree);
    const bool ok =
        tree && read_choice(&p, tree, 0) && (p.at == p.end || refuse(&p, "a ) closes nothing"));
    mem_free(p.ranges);
    return ok ? tree : NULL;
}
