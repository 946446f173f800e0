#include "runtime/grammar/formats.h"

#include "base/util.h"

#include <string.h>

/* RFC 3339, with no year 0 and no leap second, which many parsers refuse. */
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define MONTH_AND_DAY                                                                              \
    "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" MONTH_AND_DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_AND_MINUTE ")"

#define COUNT "\\d{1,9}"
#define HOURS "T(" COUNT "H(" COUNT "M(" COUNT "S)?)?|" COUNT "M(" COUNT "S)?|" COUNT "S)"
#define DAYS "(" COUNT "Y(" COUNT "M(" COUNT "D)?)?|" COUNT "M(" COUNT "D)?|" COUNT "D)"

/* RFC 1123 and RFC 5321. */
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"

/* RFC 3986, less hosts in brackets. */
#define HEX "[0-9A-Fa-f]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define THEN(n) "(" GROUP ":){" #n "}(" GROUP ":" GROUP "|" IPV4 ")"
#define UP_TO(n) "(" GROUP "(:" GROUP "){0," #n "})?::"
#define IPV6                                                                                       \
    THEN(6)                                                                                        \
    "|::" THEN(5) "|" UP_TO(0) THEN(4) "|" UP_TO(1) THEN(3) "|" UP_TO(2) THEN(2) "|" UP_TO(3)      \
        THEN(1) "|" UP_TO(4) THEN(0) "|" UP_TO(5) GROUP "|" UP_TO(6)
#define URI_CHARACTER(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY "(" URI_CHARACTER(":") "*@)?" URI_CHARACTER("") "*(:\\d{0,5})?"
#define PATH URI_CHARACTER(":@/") "*"
#define QUERY URI_CHARACTER(":@/?") "*"
#define URI                                                                                        \
    "[A-Za-z][A-Za-z0-9+.-]*:(//" AUTHORITY "(/" PATH ")?|/?(" URI_CHARACTER(":@") PATH            \
        ")?)(\\?" QUERY ")?(#" QUERY ")?"

static const struct string_format formats[] = {
    {"date-time", .pattern = "^" DATE "T" TIME "$"},
    {"date", .pattern = "^" DATE "$"},
    {"time", .pattern = "^" TIME "$"},
    {"duration", .pattern = "^P(" DAYS "(" HOURS ")?|" HOURS "|" COUNT "W)$"},
    {"email", "^" ATOM "(\\." ATOM ")*@" LABEL "(\\." LABEL ")+$", "^[^@]{1,64}@", 254},
    {"hostname", "^" LABEL "(\\." LABEL ")*$", .max_length = 253},
    {"ipv4", .pattern = "^" IPV4 "$"},
    {"ipv6", .pattern = "^(" IPV6 ")$"},
    {"uuid", .pattern = "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
    {"uri", .pattern = "^" URI "$"},
};

const struct string_format *string_format_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(formats[i].name, name) == 0) return &formats[i];
    return NULL;
}
