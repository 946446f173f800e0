#include "base/json_types.h"

#include "base/text.h"
#include "base/util.h"

unsigned json_type_named(const json_t *name) {
    static const struct {
        const char *name;
        unsigned types;
    } all[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
               {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
               {"object", TYPE_OBJECT}};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (text_is(json_string_value(name), json_string_length(name), all[i].name))
            return all[i].types;
    return 0;
}
