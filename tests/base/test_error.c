#include "base/error.h"
#include "base/utf8.h"

#include <criterion/criterion.h>
#include <string.h>

Test(error, a_message_is_one_line_of_valid_text_however_it_is_cut) {
    char long_text[2000] = "";
    for (size_t i = 0; i < 900; i++) memcpy(long_text + 2 * i, "é", 3);
    struct pawl_error err;
    error_field(&err, "stop", "a\nb\x1b%s", long_text);
    error_context(&err, "model %d", 7);
    cr_expect(strncmp(err.message, "model 7: a b é", 15) == 0 && strcmp(err.field, "stop") == 0);
    cr_expect(utf8_valid(err.message, strlen(err.message)));
}
