#include "server/http/listener.h"

#include "base/util.h"

#include <criterion/criterion.h>
#include <netdb.h>

static bool is_loopback(const char *text) {
    struct addrinfo *found;
    cr_assert_eq(getaddrinfo(text, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found),
                 0);
    const bool result = listener_is_loopback(found->ai_addr);
    freeaddrinfo(found);
    return result;
}

Test(listener, only_addresses_that_no_other_host_can_reach_are_loopback) {
    const char *const local[] = {"127.0.0.1", "127.255.0.3", "::1", "::ffff:127.0.0.2"};
    const char *const others[] = {"0.0.0.0", "192.0.2.127",      "128.0.0.1",
                                  "::",      "::ffff:192.0.2.1", "2001:db8::7f00:1"};

    for (size_t i = 0; i < COUNT_OF(local); i++) cr_expect(is_loopback(local[i]), "%s", local[i]);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        cr_expect_not(is_loopback(others[i]), "%s", others[i]);
}
