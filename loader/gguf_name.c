#include "loader/gguf_name.h"

#include "base/text.h"

#include <fnmatch.h>
#include <stdlib.h>

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

struct gguf_name gguf_name_parse(const char *path) {
    const size_t n_bytes = strlen(path);
    if (fnmatch("*-" DIGITS "-of-" DIGITS ".gguf", path, 0) == 0) {
        const size_t n_stem_bytes = n_bytes - strlen("-00001-of-00003.gguf");
        char *of;
        const int part = (int)strtol(path + n_stem_bytes + 1, &of, 10);
        const int n_parts = (int)strtol(of + strlen("-of-"), NULL, 10);
        if (part >= 1 && part <= n_parts)
            return (struct gguf_name){path, n_stem_bytes, part, n_parts};
    }
    return (struct gguf_name){path, n_bytes - (text_ends_with(path, ".gguf") ? strlen(".gguf") : 0),
                              1, 1};
}

const char *gguf_name_of_part(struct arena *memory, struct gguf_name name, int part,
                              struct pawl_error *err) {
    if (part == name.part) return name.path;
    return arena_printf(memory, err, "%.*s-%05d-of-%05d.gguf", (int)name.n_stem_bytes, name.path,
                        part, name.n_parts);
}
