#include "bench/replay/report/text.h"

#include "base/utf8.h"
#include "base/util.h"

#include <string.h>

enum { LINE_COLUMNS = 100, LABEL_COLUMNS = 11, MOST_POLICY_COLUMNS = 20, SPACE = 2 };

static int count_characters(const char *text) { return (int)utf8_length(text, strlen(text)); }

/* Breaks lines between words. */
static void add_fact(struct buf *out, const struct table_fact *fact) {
    const char *label = fact->label, *text = fact->text;
    do {
        size_t n_bytes = strlen(text);
        if (n_bytes > LINE_COLUMNS - LABEL_COLUMNS) {
            const char *space = memrchr(text, ' ', LINE_COLUMNS - LABEL_COLUMNS + 1);
            n_bytes = space ? (size_t)(space - text) : strcspn(text, " ");
        }
        buf_printf(out, "%-*s%.*s\n", LABEL_COLUMNS, label, (int)n_bytes, text);
        text += n_bytes + (text[n_bytes] != '\0');
        label = "";
    } while (*text);
}

/* ---- Tables ---- */

static int span_width(const int *widths, int first, int end) {
    int width = 0;
    for (int i = first; i < end; i++) width += widths[i];
    return width;
}

/* A width includes the space before the column. */
static void measure(int *widths, const struct table *t) {
    for (int i = 0; i < t->n_columns; i++) {
        widths[i] = (int)strlen(t->names[i]);
        for (int row = 0; row < t->n_rows; row++) {
            const int n = count_characters(t->cells[row * t->n_columns + i]);
            if (i > 0 || n <= MOST_POLICY_COLUMNS) widths[i] = max_int(widths[i], n);
        }
        if (i > 0) widths[i] += SPACE;
    }
    for (int i = 0, end; i < t->n_columns; i = end) {
        end = table_group_end(t, i);
        const int n_short = SPACE + (int)strlen(t->groups[i]) - span_width(widths, i, end);
        widths[i] += max_int(n_short, 0);
    }
}

static void add_groups(struct buf *out, const struct table *t, const int *widths) {
    if (table_group_end(t, 0) == t->n_columns) return;
    for (int i = 0, end; i < t->n_columns; i = end) {
        end = table_group_end(t, i);
        const int n_free = span_width(widths, i, end) - (int)strlen(t->groups[i]);
        buf_printf(out, "%*s", min_int(n_free, SPACE), "");
        for (int k = SPACE; k < n_free; k++) buf_add_char(out, i > 0 && k < n_free - 1 ? '-' : ' ');
        buf_add_string(out, t->groups[i]);
    }
    buf_add_char(out, '\n');
}

/* A policy with a long name has a line to itself. */
static void add_row(struct buf *out, const char *const *cells, const int *widths, int n_columns) {
    const int n_free = widths[0] - count_characters(cells[0]);
    buf_printf(out, "%s%s%*s", cells[0], n_free < 0 ? "\n" : "", n_free < 0 ? widths[0] : n_free,
               "");
    for (int i = 1; i < n_columns; i++)
        buf_printf(out, "%*s%s", widths[i] - count_characters(cells[i]), "", cells[i]);
    buf_add_char(out, '\n');
}

static void add_table(struct buf *out, const struct table *t) {
    int widths[TABLE_MOST_COLUMNS] = {0};
    measure(widths, t);
    buf_printf(out, "\n%s\n", t->title);
    add_groups(out, t, widths);
    add_row(out, t->names, widths, t->n_columns);
    for (int row = 0; row < t->n_rows; row++) {
        if (table_starts_section(t, row)) buf_add_char(out, '\n');
        add_row(out, &t->cells[row * t->n_columns], widths, t->n_columns);
    }
}

void study_text(struct buf *out, const struct tables *tables) {
    buf_add_string(out, TABLES_CAUTION "\n\n");
    for (int i = 0; i < TABLES_FACTS; i++) add_fact(out, &tables->facts[i]);
    for (int i = 0; i < tables->n_tables; i++) add_table(out, &tables->tables[i]);
}

/* ---- Policies ---- */

/* Ends the line that began at `start`, which a plug-in has had its say in. */
static void end_line(struct buf *out, size_t start) {
    if (!out->failed) utf8_make_printable(out->data + start);
    buf_add_char(out, '\n');
}

void study_policies_text(struct buf *out, const struct study *study) {
    for (int i = 0; i < study->n_policies; i++) {
        const struct policy *p = &study->policies[i].opened;
        size_t start = out->n_bytes;
        buf_printf(out, "%s: %s", study->policies[i].text,
                   p->table->summary ? p->table->summary : p->table->name);
        end_line(out, start);
        for (const struct pawl_policy_parameter *q = p->table->parameters; q && q->key; q++) {
            start = out->n_bytes;
            buf_printf(out, "    %s=%g (%g to %g): %s", q->key, *policy_value(p, q), q->least,
                       q->most, q->help ? q->help : "");
            end_line(out, start);
        }
    }
}
