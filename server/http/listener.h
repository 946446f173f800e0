/* listener.h: non-blocking listening sockets, one for each address of a host, all on one port. */
#ifndef SERVER_HTTP_LISTENER_H
#define SERVER_HTTP_LISTENER_H

#include "base/error.h"

#include <sys/socket.h>

enum { LISTENER_MAX_SOCKETS = 8 };

/* A zeroed struct is a closed one. */
struct listener {
    int fds[LISTENER_MAX_SOCKETS];
    int n_fds;
    int port;
    bool is_exposed; /* one of the addresses is not a loopback address */
};

bool listener_is_loopback(const struct sockaddr *address);

/* `host` is a name, or an IPv4 or IPv6 address; "::" takes both families. Port 0 picks a free one.
 * Close the listener after a failure too. */
bool listener_open(struct listener *l, const char *host, int port, struct pawl_error *err);
void listener_close(struct listener *l);

#endif
