/* Both axes are logarithmic. A colour is an op, a shape is a kind of batch, and a hollow mark is a
 * variant other than the default. Each mark has its figures as a tooltip. */
#include "bench/kernels/plot.h"

#include "base/file.h"
#include "bench/svg.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { WIDTH = 960, HEIGHT = 620, LEFT = 76, RIGHT = 780, TOP = 70, BOTTOM = 556, LINE = 20 };
enum { MOST_TITLE_BYTES = 80 };

static const char *const colours[CASE_N_OPS] = {
    [CASE_RMSNORM] = "#999999",    [CASE_JOIN] = "#000000",     [CASE_MATMUL] = "#0072b2",
    [CASE_MATMUL_ADD] = "#56b4e9", [CASE_SWIGLU] = "#009e73",   [CASE_ROPE_AND_CACHE] = "#8c6d31",
    [CASE_ATTENTION] = "#d55e00",  [CASE_CONV] = "#e6ab02",     [CASE_DELTA_NET] = "#cc79a7",
    [CASE_SAMPLE] = "#6a3d9a",     [CASE_ACTIVATE] = "#666600", [CASE_EXPERTS] = "#b2182b",
    [CASE_MAMBA] = "#1b9e9e"};

enum symbol { SYMBOL_ONE_ROW, SYMBOL_FEW_ROWS, SYMBOL_MANY_ROWS, N_SYMBOLS };

static const struct {
    const char *label, *path;
} symbols[N_SYMBOLS] = {
    {"1 row", "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0"},
    {"2 to 16 rows", "m0-5.5l5.5 9.5h-11z"},
    {"more rows", "m-4-4h8v8h-8z"},
};

struct plot {
    struct buf svg;
    struct svg_axis x, y;
};

static double x_of(const struct plot *p, double intensity) { return svg_place(&p->x, intensity); }
static double y_of(const struct plot *p, double gflops) { return svg_place(&p->y, gflops); }

static double intensity_of(const struct result *r) {
    return work_flop(&r->work) / work_bytes(&r->work);
}
static double gflops_of(const struct result *r) {
    return work_flop(&r->work) / timing_median_us(&r->timing) / 1e3;
}

/* ---- The frame ---- */

static double peak_gflops(const struct ceilings *c) {
    double peak = 0;
    for (int i = 0; i < N_ARITHMETICS; i++) peak = fmax(peak, c->flop[i] / 1e9);
    return peak;
}

/* The axes take in every mark, and the point at which memory's roof meets the highest. */
static void fit_axes(struct plot *p, const struct results *r) {
    const double bandwidth = r->ceilings.memory_bytes / 1e9;
    const double peak = fmax(bandwidth, peak_gflops(&r->ceilings));
    double least_x = 1, most_x = 3 * peak / bandwidth, least_y = bandwidth, most_y = peak;
    for (const struct result *i = r->items; i < r->items + r->n_items; i++) {
        if (!colours[i->c.op]) continue;
        least_x = fmin(least_x, intensity_of(i)), most_x = fmax(most_x, intensity_of(i));
        least_y = fmin(least_y, gflops_of(i)), most_y = fmax(most_y, gflops_of(i));
    }
    p->x = (struct svg_axis){"FLOP for each byte", LEFT, RIGHT, .is_log = true};
    p->y = (struct svg_axis){"GFLOP/s", BOTTOM, TOP, .is_log = true};
    svg_fit_axis(&p->x, least_x / 1.2, most_x * 1.2);
    svg_fit_axis(&p->y, least_y / 1.2, most_y * 1.2);
}

/* ---- Roofs ---- */

static void draw_slope(struct plot *p, const char *name, double bandwidth, double peak,
                       const char *dashes) {
    const double from = fmax(p->x.ticks[0], p->y.ticks[0] / bandwidth);
    const double to = fmin(svg_most(&p->x), (peak > 0 ? peak : svg_most(&p->y)) / bandwidth);
    if (to <= from) return;
    const double x = x_of(p, from), y = y_of(p, from * bandwidth);
    const double dx = x_of(p, to) - x, dy = y_of(p, to * bandwidth) - y;
    buf_printf(&p->svg,
               "<path d=\"M%.1f %.1fl%.1f %.1f\" stroke=\"#333\" stroke-width=\"1.5\" "
               "stroke-dasharray=\"%s\"/>"
               "<text transform=\"translate(%.1f %.1f) rotate(%.1f)\" x=\"14\" y=\"-6\">%s %.1f "
               "GB/s</text>\n",
               x, y, dx, dy, dashes, x, y, atan2(dy, dx) * 180 / M_PI, name, bandwidth);
}

/* The roofs of the arithmetic that some result uses, from the highest down, with labels that keep
 * clear of each other. One line serves a GPU. */
static void draw_flats(struct plot *p, const struct results *r, bool is_gpu) {
    double gflops[N_ARITHMETICS] = {0}, label_y = 0;
    for (const struct result *i = r->items; i < r->items + r->n_items; i++)
        for (int k = 0; k < N_ARITHMETICS; k++)
            if (i->work.flop[k] > 0) gflops[is_gpu ? 0 : k] = r->ceilings.flop[k] / 1e9;
    const double bandwidth = fmax(r->ceilings.memory_bytes, r->ceilings.cache_bytes) / 1e9;
    for (;;) {
        int best = 0;
        for (int k = 1; k < N_ARITHMETICS; k++)
            if (gflops[k] > gflops[best]) best = k;
        if (gflops[best] == 0) return;
        const double y = y_of(p, gflops[best]);
        label_y = fmax(y + 4, label_y + 15);
        buf_printf(&p->svg,
                   "<path d=\"M%.1f %.1fH%d\" stroke=\"#333\" stroke-width=\"1.5\"/>"
                   "<text x=\"%d\" y=\"%.1f\">%s %.0f GFLOP/s</text>\n",
                   x_of(p, gflops[best] / bandwidth), y, RIGHT, RIGHT + 6, label_y,
                   is_gpu ? "cuBLAS" : arithmetic_name(best), gflops[best]);
        gflops[best] = 0;
    }
}

static void draw_roofs(struct plot *p, const struct results *r, bool is_gpu) {
    const struct ceilings *c = &r->ceilings;
    double peak = 0;
    for (const struct result *i = r->items; i < r->items + r->n_items; i++)
        for (int k = 0; k < N_ARITHMETICS; k++)
            if (i->work.flop[k] > 0) peak = fmax(peak, c->flop[k] / 1e9);
    draw_slope(p, "memory", c->memory_bytes / 1e9, peak, "none");
    if (c->cache_bytes > 0) draw_slope(p, "L1 cache", c->cache_bytes / 1e9, peak, "5 4");
    draw_flats(p, r, is_gpu);
}

/* ---- Marks ---- */

/* Leaves the element open. */
static void open_mark(struct plot *p, double x, double y, enum symbol mark, const char *colour,
                      bool is_filled) {
    buf_printf(&p->svg, "<path d=\"M%.1f %.1f%s\" stroke=\"%s\" fill=\"%s\" fill-opacity=\"%s\">",
               x, y, symbols[mark].path, colour, colour, is_filled ? "0.75" : "0");
}

static void draw_result(struct plot *p, const struct result *r, const struct ceilings *c) {
    const int n_rows = case_rows(&r->c);
    const double us = timing_median_us(&r->timing);
    const struct roof roof = roofline(c, &r->work);
    open_mark(p, x_of(p, intensity_of(r)), y_of(p, gflops_of(r)),
              n_rows == 1                    ? SYMBOL_ONE_ROW
              : n_rows <= CASE_MOST_VERIFIED ? SYMBOL_FEW_ROWS
                                             : SYMBOL_MANY_ROWS,
              colours[r->c.op], strcmp(r->variant, "default") == 0);
    buf_printf(&p->svg, "<title>%s, ", case_name(&r->c).text);
    svg_add_text(&p->svg, r->variant);
    buf_printf(&p->svg, ": %.2f us, %.0f%% of %s</title></path>\n", us, 100 * roof.us / us,
               roof.bound);
}

static void draw_key(struct plot *p, int *y, enum symbol mark, const char *colour, bool is_filled,
                     const char *label) {
    open_mark(p, RIGHT + 24, *y - 4, mark, colour, is_filled);
    buf_printf(&p->svg, "</path><text x=\"%d\" y=\"%d\">%s</text>\n", RIGHT + 36, *y, label);
    *y -= LINE - 3;
}

/* From the bottom up, away from the roofs' labels. */
static void draw_legend(struct plot *p, const struct results *r) {
    bool has_op[CASE_N_OPS] = {0}, has_variants = false;
    for (const struct result *i = r->items; i < r->items + r->n_items; i++) {
        has_op[i->c.op] = true;
        has_variants |= strcmp(i->variant, "default") != 0;
    }
    int y = BOTTOM - 4;
    if (has_variants) draw_key(p, &y, SYMBOL_ONE_ROW, "#555", false, "other variants");
    for (int mark = N_SYMBOLS - 1; mark >= 0; mark--)
        draw_key(p, &y, mark, "#555", true, symbols[mark].label);
    y -= LINE / 2;
    for (int op = CASE_N_OPS - 1; op >= 0; op--)
        if (has_op[op] && colours[op])
            draw_key(p, &y, SYMBOL_ONE_ROW, colours[op], true, case_op_name(op));
}

static void draw(struct plot *p, const struct results *r, const char *model,
                 const struct backend *be) {
    const bool is_gpu = strcmp(be->name, "cuda") == 0;
    buf_printf(&p->svg,
               "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 "
               "%d %d\" "
               "font-family=\"sans-serif\" font-size=\"13\">\n"
               "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n"
               "<text x=\"%d\" y=\"28\" font-size=\"17\">",
               WIDTH, HEIGHT, WIDTH, HEIGHT, LEFT);
    size_t n_cut = strlen(model) - min_size(strlen(model), MOST_TITLE_BYTES);
    while (n_cut && (model[n_cut] & 0xc0) == 0x80) n_cut++;
    buf_add_string(&p->svg, n_cut ? "..." : "");
    svg_add_text(&p->svg, model + n_cut);
    buf_printf(&p->svg, "</text>\n<text x=\"%d\" y=\"50\" fill=\"#555\">", LEFT);
    svg_add_text(&p->svg, be->detail);
    if (!is_gpu)
        buf_printf(&p->svg, ", %d thread%s", be->options.n_threads,
                   be->options.n_threads == 1 ? "" : "s");
    buf_add_string(&p->svg, "</text>\n");

    fit_axes(p, r);
    svg_draw_axes(&p->svg, &p->x, &p->y);
    draw_roofs(p, r, is_gpu);
    for (const struct result *i = r->items; i < r->items + r->n_items; i++)
        if (colours[i->c.op]) draw_result(p, i, &r->ceilings);
    draw_legend(p, r);
    buf_add_string(&p->svg, "</svg>\n");
}

/* ---- The file ---- */

bool plot_check_path(const char *path, struct pawl_error *err) {
    return file_check_replace(path, err) || error_context(err, "cannot write the plot");
}

bool plot_write(const char *path, const struct results *r, const char *model,
                const struct backend *be, struct pawl_error *err) {
    struct plot p = {0};
    draw(&p, r, model, be);
    const bool ok = buf_check(&p.svg, err) && file_replace(path, &p.svg, err);
    buf_free(&p.svg);
    return ok;
}
