#include "base/json.h"

#include "base/file.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/utf8.h"

#include <stdlib.h>
#include <string.h>

json_t *json_parse_file(const char *path, struct pawl_error *err) {
    struct file_map file;
    if (!file_map(&file, path, err)) return NULL;
    json_t *value = json_parse(file.data ? (const char *)file.data : "", file.n_bytes, err);
    file_unmap(&file);
    if (json_is_object(value)) return value;

    if (value) error_set(err, PAWL_BAD_INPUT, "expected a JSON object");
    if (err->status == PAWL_BAD_INPUT) err->status = PAWL_BAD_MODEL;
    error_context(err, "%s", path);
    json_decref(value);
    return NULL;
}

bool json_check_format(const json_t *file, const char *format, int version,
                       struct pawl_error *err) {
    if (!json_is_word(json_object_get(file, "format"), format))
        return error_set(err, PAWL_BAD_MODEL, "its \"format\" is not \"%s\"", format);
    const double theirs = json_number_value(json_object_get(file, "format_version"));
    if (theirs > version)
        return error_set(err, PAWL_BAD_MODEL,
                         "a newer pawl wrote it: its format_version is %g, and this one reads %d",
                         theirs, version);
    return theirs == version ||
           error_set(err, PAWL_BAD_MODEL, "its \"format_version\" must be the number %d", version);
}

json_t *json_parse_optional(const char *folder, const char *name, struct pawl_error *err) {
    char *path = mem_printf(err, "%s/%s", folder, name);
    if (!path) return NULL;
    json_t *value = file_exists(path) ? json_parse_file(path, err) : json_parse("{}", 2, err);
    mem_free(path);
    return value;
}

/* Copies a step of a JSON pointer in a URI without its escapes, and returns what follows it. */
static const char *read_step(char *step, size_t capacity, const char *s) {
    size_t n = 0;
    for (; *s && *s != '/' && n + 1 < capacity; s++) {
        const int escaped = *s == '%' ? text_hex(s + 1, 2) : -1;
        if (escaped >= 0) {
            step[n++] = (char)escaped;
            s += 2;
        } else if (*s == '~' && (s[1] == '0' || s[1] == '1')) {
            step[n++] = *++s == '0' ? '~' : '/';
        } else {
            step[n++] = *s;
        }
    }
    step[n] = '\0';
    return s;
}

const json_t *json_follow(const json_t *root, const char *reference) {
    if (*reference++ != '#') return NULL;
    while (root && *reference == '/') {
        char step[1024], *end;
        reference = read_step(step, sizeof step, reference + 1);
        const size_t index = strtoul(step, &end, 10);
        root = json_is_array(root) && *step && !*end ? json_array_get(root, index)
                                                     : json_object_get(root, step);
    }
    return *reference ? NULL : root;
}

static bool needs_escape(char c) { return (unsigned char)c < 0x20 || c == '"' || c == '\\'; }

void json_write_string_byte(struct buf *out, char c) {
    static const char plain[] = "\"\\\b\f\n\r\t", escaped[] = "\"\\bfnrt";
    const char *known = memchr(plain, c, sizeof plain - 1);
    if (known)
        buf_add(out, (char[]){'\\', escaped[known - plain]}, 2);
    else if (needs_escape(c))
        buf_printf(out, "\\u%04x", (unsigned)c);
    else
        buf_add_char(out, c);
}

void json_write_string(struct buf *out, const char *text, size_t n_bytes) {
    buf_add_char(out, '"');
    size_t copied = 0;
    for (size_t i = 0; i < n_bytes; i++) {
        if (!needs_escape(text[i])) continue;
        utf8_repair(out, text + copied, i - copied, true);
        json_write_string_byte(out, text[i]);
        copied = i + 1;
    }
    if (copied < n_bytes) utf8_repair(out, text + copied, n_bytes - copied, true);
    buf_add_char(out, '"');
}

static void write_object(struct buf *out, const json_t *object) {
    const char *key, *separator = "";
    json_t *member;
    buf_add_char(out, '{');
    json_object_foreach((json_t *)object, key, member) {
        buf_add_string(out, separator);
        json_write_string(out, key, strlen(key));
        buf_add_char(out, ':');
        json_write(out, member);
        separator = ",";
    }
    buf_add_char(out, '}');
}

static void write_array(struct buf *out, const json_t *array) {
    buf_add_char(out, '[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i) buf_add_char(out, ',');
        json_write(out, json_array_get(array, i));
    }
    buf_add_char(out, ']');
}

void json_write(struct buf *out, const json_t *value) {
    switch (json_typeof(value)) {
    case JSON_OBJECT: write_object(out, value); break;
    case JSON_ARRAY: write_array(out, value); break;
    case JSON_STRING:
        json_write_string(out, json_string_value(value), json_string_length(value));
        break;
    case JSON_INTEGER: buf_printf(out, "%lld", json_integer_value(value)); break;
    case JSON_REAL: buf_add_double(out, json_real_value(value)); break;
    case JSON_TRUE: buf_add_string(out, "true"); break;
    case JSON_FALSE: buf_add_string(out, "false"); break;
    case JSON_NULL: buf_add_string(out, "null"); break;
    }
}
