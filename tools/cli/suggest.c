#include "tools/cli/suggest.h"

#include "base/util.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

enum { MAX_NAME_BYTES = 40, MIN_PREFIX_BYTES = 3, MAX_EDITS = 2 };

static int fold(char c) { return c == '_' ? '-' : tolower((unsigned char)c); }
static bool same(char a, char b) { return fold(a) == fold(b); }

/* The fewest insertions, deletions, changes and swaps of neighbours that turn a into b. */
static int count_edits(const char *a, int n_a, const char *b, int n_b) {
    int edits[MAX_NAME_BYTES + 1][MAX_NAME_BYTES + 1] = {0}; /* between the first i and first j */
    for (int i = 0; i <= n_a; i++) edits[i][0] = i;
    for (int j = 0; j <= n_b; j++) edits[0][j] = j;
    for (int i = 1; i <= n_a; i++) {
        for (int j = 1; j <= n_b; j++) {
            int n = min_int(edits[i - 1][j], edits[i][j - 1]) + 1;
            n = min_int(n, edits[i - 1][j - 1] + !same(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                n = min_int(n, edits[i - 2][j - 2] + 1);
            edits[i][j] = n;
        }
    }
    return edits[n_a][n_b];
}

void suggest_offer(struct suggestion *s, const char *name) {
    if (max_size(s->n_typed, strlen(name)) > MAX_NAME_BYTES) return;
    const int n_typed = (int)s->n_typed, n_name = (int)strlen(name);
    const int n_common = min_int(n_typed, n_name);

    int distance = count_edits(s->typed, n_typed, name, n_name);
    if (n_common >= MIN_PREFIX_BYTES && count_edits(s->typed, n_common, name, n_common) == 0)
        distance = min_int(distance, MAX_EDITS);
    else if (distance > min_int(MAX_EDITS, n_typed / 3))
        return;
    if (s->best && distance >= s->best_distance) return;
    s->best = name;
    s->best_distance = distance;
}
