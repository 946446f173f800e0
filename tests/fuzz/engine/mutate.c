#include "tests/fuzz/engine/mutate.h"

#include "base/util.h"

/* clang-format off */
static const char *const literals[] = {
    "null", "true", "false", "\"\"", "[]", "{}", "[[]]", "[{}]", "[null]", "[0]", "[\"\"]",
    "0", "1", "2", "3", "4", "7", "16", "32", "33", "64", "128", "256", "1000", "65536", "-1", "-0.0",
    "0.5", "1e-9", "5e-324", "1e19", "1e308", "-1e308", "16777216", "2147483647", "2147483648",
    "-2147483648", "9007199254740993", "9223372036854775807", "-9223372036854775808",
    "\"\\u0000\"", "\"a\\u0000b\"", "\"\\n\"", "\" \"", "\"\\ud83d\\ude00\"", "\"#\"",
};
/* clang-format on */

static size_t below(struct mutation *m, size_t n) { return (m->seed = random_at(m->seed, 0)) % n; }

/* `at` is at the opening quote. A line's end closes a string too, so that a stray quote in what is
 * not JSON does little harm. */
static size_t skip_string(struct bytes text, size_t at) {
    for (at++; at < text.n && text.data[at] != '"' && text.data[at] != '\n'; at++)
        at += text.data[at] == '\\';
    return min_size(at + 1, text.n);
}

/* To the comma or the bracket that ends the item. */
static size_t skip_item(struct bytes text, size_t at) {
    for (int depth = 0; at < text.n;) {
        const char c = text.data[at];
        if (depth == 0 && (c == ',' || c == ']' || c == '}')) break;
        depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        at = c == '"' ? skip_string(text, at) : at + 1;
    }
    return at;
}

/* Each is as likely, so that a long list of tensors does not crowd out the settings. */
static struct bytes pick_section(struct mutation *m, struct bytes rest) {
    struct bytes picked = rest;
    for (size_t n_seen = 1; rest.n; n_seen++) {
        const struct bytes section = fuzz_section(&rest);
        if (below(m, n_seen) == 0) picked = section;
    }
    return picked;
}

/* A member of an object, or an element of an array, in which `start` is `value`. */
struct item {
    size_t start, value, end;
};

/* Its end is 0 if there is none. */
static struct item pick_item(struct mutation *m, struct bytes text) {
    const struct bytes section = pick_section(m, text);
    if (!memmem(section.data, section.n, "{\"", 2)) return (struct item){0};
    size_t start = 0, n_seen = 0, at = (size_t)(section.data - text.data);
    for (text.n = at + section.n; at < text.n;) {
        const char c = text.data[at];
        at = c == '"' ? skip_string(text, at) : at + 1;
        if ((c == '{' || c == '[' || c == ',') && below(m, ++n_seen) == 0) start = at;
    }
    while (start < text.n && (text.data[start] == ' ' || text.data[start] == '\n')) start++;
    const size_t after =
        start < text.n && text.data[start] == '"' ? skip_string(text, start) : start;
    size_t value = after < text.n && text.data[after] == ':' ? after + 1 : start;
    while (value < text.n && text.data[value] == ' ') value++;
    return (struct item){start, value, skip_item(text, value)};
}

static void add_word(struct buf *out, struct mutation *m) {
    json_write(out, json_array_get(m->words, below(m, json_array_size(m->words))));
}

static void add_value(struct buf *out, struct mutation *m) {
    const size_t kind = below(m, 4);
    const struct item other = kind == 1 ? pick_item(m, m->donor) : (struct item){0};
    if (kind == 0) {
        add_word(out, m);
    } else if (other.end > other.value) {
        buf_add(out, m->donor.data + other.value, other.end - other.value);
    } else {
        buf_add_string(out, literals[below(m, COUNT_OF(literals))]);
    }
}

/* Changes the bytes that a string stands for, or the digits of a number. */
static void add_changed(struct buf *out, struct bytes value) {
    uint8_t bytes[512];
    json_t *string = json_loadb(value.data, value.n, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    const bool is_string = json_is_string(string);
    if (is_string) value = (struct bytes){json_string_value(string), json_string_length(string)};
    size_t n = min_size(value.n, sizeof bytes - 64);
    memcpy(bytes, value.data, n);
    n = LLVMFuzzerMutate(bytes, n, n + (is_string ? 64 : 2));
    if (is_string)
        json_write_string(out, (const char *)bytes, n);
    else
        buf_add(out, bytes, n);
    json_decref(string);
}

static void add_neighbour(struct buf *out, struct mutation *m, bool is_member) {
    const struct item other = pick_item(m, m->donor);
    if (is_member && other.start != other.value && below(m, 2)) {
        buf_add(out, m->donor.data + other.start, other.end - other.start);
        return;
    }
    if (is_member) add_word(out, m), buf_add_char(out, ':');
    add_value(out, m);
}

enum change {
    REPLACE,
    REPLACE_AGAIN,
    EDIT,
    EDIT_AGAIN,
    ADD,
    ADD_AGAIN,
    REMOVE,
    REPEAT,
    WRAP,
    N_CHANGES
};

/* Writes what takes the item's place. */
static void add_item(struct buf *out, struct mutation *m, struct bytes key, struct bytes value,
                     enum change change) {
    if (change == REMOVE) return;
    buf_add(out, key.data, key.n);
    if (change <= REPLACE_AGAIN || !value.n) {
        add_value(out, m);
    } else if (change <= EDIT_AGAIN) {
        add_changed(out, value);
    } else if (change == WRAP) {
        const bool in_object = below(m, 2);
        buf_add_char(out, in_object ? '{' : '[');
        if (in_object) add_word(out, m), buf_add_char(out, ':');
        buf_printf(out, "%.*s%c", (int)value.n, value.data, in_object ? '}' : ']');
    } else {
        buf_printf(out, "%.*s,", (int)value.n, value.data);
        if (change == REPEAT)
            buf_add(out, key.data, key.n + value.n);
        else
            add_neighbour(out, m, key.n > 0);
    }
}

size_t mutate_json(struct mutation m) {
    const struct bytes text = {(const char *)m.data, m.n_bytes};
    struct item item = pick_item(&m, text);
    if (!item.end) return 0;
    const enum change change = (enum change)below(&m, N_CHANGES);
    struct buf out = {0};
    add_item(&out, &m, (struct bytes){text.data + item.start, item.value - item.start},
             (struct bytes){text.data + item.value, item.end - item.value}, change);
    if (change == REMOVE && item.end < text.n && text.data[item.end] == ',') item.end++;

    const size_t n_after = text.n - item.end, n_bytes = item.start + out.n_bytes + n_after;
    if (n_bytes <= m.capacity) {
        memmove(m.data + item.start + out.n_bytes, m.data + item.end, n_after);
        memcpy(m.data + item.start, buf_text(&out), out.n_bytes);
    }
    buf_free(&out);
    return n_bytes <= m.capacity ? n_bytes : 0;
}
