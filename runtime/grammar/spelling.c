/* spelling.c: reading a lexeme's characters from bytes, as UTF-8 and as the escapes of JSON or
 * Python. Part of a character stands for a range of them, and is taken if the lexeme can go on with
 * any. */
#include "runtime/grammar/lexeme.h"

#include "base/text.h"
#include "base/util.h"

#include <string.h>

/* A phase is one of these plus a count. */
enum {
    COUNT_MASK = 0xf,
    PHASE_SKIP = 0x10,   /* the character is already read; so many of its bytes are to come */
    PHASE_ESCAPE = 0x20, /* so many bytes of \n, \u00e9 or \ud83d\ude00 have come */
    PHASE_UTF8 = 0x40,   /* so many bytes are to come; times the character's length less one */
};

enum { ESCAPE_BYTES = 6, FIRST_LOW_SURROGATE = 0xdc00, FIRST_ASTRAL = 0x10000 };

static bool has_escapes(const struct lexeme *l) {
    return l->spelling == SPELLING_ESCAPED || l->spelling == SPELLING_PYTHON;
}

static uint8_t quote_of(const struct lexeme *l) {
    return l->spelling == SPELLING_PYTHON ? '\'' : '"';
}

static uint32_t length_after(const struct lexeme *l, uint32_t length) {
    const bool is_free = l->max_length == UNBOUNDED && length + 1 >= l->min_length;
    return length == UNBOUNDED || is_free ? UNBOUNDED : length + 1;
}

/* The first edge that has a character of the range and can be followed, or NULL. */
static const struct edge *find_edge(const struct lexeme *l, const struct cursor *at, uint32_t first,
                                    uint32_t last) {
    const struct edge *end = automaton_edges(l->automaton, at->state + 1);
    const uint32_t length = length_after(l, at->length);
    if (first > last) return NULL;
    for (const struct edge *e = automaton_seek(l->automaton, at->state, first);
         e < end && e->first <= last; e++)
        if (lexeme_is_viable(l, e->to, length)) return e;
    return NULL;
}

static bool follow(const struct lexeme *l, struct cursor *at, const struct edge *e) {
    if (e) *at = (struct cursor){.state = e->to, .length = length_after(l, at->length)};
    return e != NULL;
}

static bool take_character(const struct lexeme *l, struct cursor *at, uint32_t code) {
    return follow(l, at, find_edge(l, at, code, code));
}

/* `bits` are those so far of a character of n_bytes, of which n_left are to come. */
static bool take_utf8(const struct lexeme *l, struct cursor *at, uint32_t bits, uint32_t n_bytes,
                      uint32_t n_left) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = FIRST_ASTRAL};
    const uint32_t first = bits << 6 * n_left, last = ((bits + 1) << 6 * n_left) - 1;
    const struct edge *e = find_edge(l, at, max_size(first, least[n_bytes]), last);
    if (e && first >= least[n_bytes] && e->first <= first && e->last >= last) {
        /* The bytes to come change nothing. Forgetting the bits makes far fewer states. */
        follow(l, at, e);
        at->phase = n_left ? PHASE_SKIP + n_left : 0;
        return true;
    }
    at->phase = PHASE_UTF8 * (n_bytes - 1) + n_left;
    at->bits = bits;
    return e != NULL;
}

static uint32_t astral(uint32_t high, uint32_t low) {
    return FIRST_ASTRAL + ((high - FIRST_SURROGATE) << 10) + (low - FIRST_LOW_SURROGATE);
}

/* Whether a pair of surrogates from these ranges of units can be taken. */
static bool has_pair(const struct lexeme *l, const struct cursor *at, uint32_t first_high,
                     uint32_t last_high, uint32_t first_low, uint32_t last_low) {
    first_high = max_size(first_high, FIRST_SURROGATE);
    last_high = min_size(last_high, FIRST_LOW_SURROGATE - 1);
    first_low = max_size(first_low, FIRST_LOW_SURROGATE);
    last_low = min_size(last_low, LAST_SURROGATE);
    return first_high <= last_high && first_low <= last_low &&
           find_edge(l, at, astral(first_high, first_low), astral(last_high, last_low));
}

/* Whether \u may spell a character of the range. Under a pattern it may not spell printable ASCII,
 * or a model that is kept from one character would write a date as \u0032\u0030. */
static bool has_numbered(const struct lexeme *l, const struct cursor *at, uint32_t first,
                         uint32_t last) {
    if (l->automaton == &automaton_any) return find_edge(l, at, first, last);
    return find_edge(l, at, first, min_size(last, ' ' - 1)) ||
           find_edge(l, at, max_size(first, 0x7f), last);
}

static bool take_escaped(const struct lexeme *l, struct cursor *at, uint8_t byte) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const uint32_t n_before = at->phase++ & COUNT_MASK, place = n_before % ESCAPE_BYTES;
    if (n_before == 1 && l->spelling == SPELLING_PYTHON && (byte == '\'' || byte == '/'))
        return byte == '\'' && take_character(l, at, byte);
    if (n_before == 1 && byte != 'u') {
        const char *letter = memchr(letters, byte, sizeof letters - 1);
        return letter && take_character(l, at, (uint32_t)meanings[letter - letters]);
    }
    if (n_before == 1) return has_numbered(l, at, 0, LAST_CHARACTER);
    if (place < 2) return byte == (uint8_t) "\\u"[place];
    const int digit = text_hex_digit((char)byte);
    if (digit < 0) return false;

    at->bits = at->bits << 4 | (uint32_t)digit;
    const uint32_t n_open = 4 * (ESCAPE_BYTES - 1 - place), units = at->bits << n_open;
    const uint32_t first = units & 0xffff, last = first + (1U << n_open) - 1, high = units >> 16;
    if (n_before > ESCAPE_BYTES)
        return has_pair(l, at, high, high, first, last) &&
               (n_open > 0 || take_character(l, at, astral(high, first)));
    if (has_pair(l, at, first, last, 0, 0xffff)) return true;
    return has_numbered(l, at, first, last) && (n_open > 0 || take_character(l, at, first));
}

bool lexeme_take(const struct lexeme *l, struct cursor *at, uint8_t byte) {
    const uint32_t kind = at->phase & ~COUNT_MASK, count = at->phase & COUNT_MASK;
    if (kind == PHASE_ESCAPE) return take_escaped(l, at, byte);
    if (kind != 0) {
        if (byte >> 6 != 2) return false;
        if (kind != PHASE_SKIP)
            return take_utf8(l, at, at->bits << 6 | (byte & 0x3f), kind / PHASE_UTF8 + 1,
                             count - 1);
        at->phase = count > 1 ? at->phase - 1 : 0;
        return true;
    }
    if (byte >= 0x80) {
        const uint32_t n_bytes = byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
        return byte >= 0xc0 && byte < 0xf8 &&
               take_utf8(l, at, byte & 0x7f >> n_bytes, n_bytes, n_bytes - 1);
    }
    if (has_escapes(l) && byte == '\\') {
        at->phase = PHASE_ESCAPE + 1;
        return has_numbered(l, at, 0, LAST_CHARACTER) ||
               find_edge(l, at, quote_of(l), quote_of(l)) || find_edge(l, at, '\\', '\\');
    }
    if (has_escapes(l) && (byte < ' ' || byte == quote_of(l))) return false;
    return take_character(l, at, byte);
}

void lexeme_next_bytes(const struct lexeme *l, const struct cursor *at, uint64_t bytes[4]) {
    if ((at->phase & ~COUNT_MASK) == PHASE_ESCAPE) {
        bytes[0] = bytes[1] = UINT64_MAX;
        return;
    }
    if (at->phase != 0) {
        bytes[2] = UINT64_MAX;
        return;
    }
    if (has_escapes(l)) bytes['\\' / 64] |= 1ULL << '\\' % 64;
    const struct edge *e = automaton_edges(l->automaton, at->state);
    const struct edge *end = automaton_edges(l->automaton, at->state + 1);
    if (e < end && end[-1].last >= 0x80) bytes[3] = UINT64_MAX;
    for (; e < end && e->first < 0x80; e++)
        for (uint32_t byte = e->first; byte <= e->last && byte < 0x80; byte++)
            bytes[byte / 64] |= 1ULL << byte % 64;
}
