#include "server/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

bool listener_is_loopback(const struct sockaddr *address) {
    const union address *a = (const union address *)address;
    if (address->sa_family == AF_INET) return ntohl(a->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    const struct in6_addr *v6 = &a->v6.sin6_addr;
    return IN6_IS_ADDR_V4MAPPED(v6) ? v6->s6_addr[12] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(v6);
}

/* Returns 0 or an errno. The first socket settles the port for the others. */
static int add_socket(struct listener *l, const struct addrinfo *found) {
    union address address = {0};
    socklen_t n_bytes = found->ai_addrlen;
    memcpy(&address, found->ai_addr, n_bytes);
    const bool is_v6 = found->ai_family == AF_INET6;
    in_port_t *port = is_v6 ? &address.v6.sin6_port : &address.v4.sin_port;
    *port = htons((in_port_t)l->port);

    const int fd = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) return errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (is_v6) setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, &address.any, n_bytes) || listen(fd, SOMAXCONN) ||
        getsockname(fd, &address.any, &n_bytes)) {
        const int fault = errno;
        close(fd);
        return fault;
    }
    l->fds[l->n_fds++] = fd;
    l->port = ntohs(*port);
    l->is_exposed |= !listener_is_loopback(&address.any);
    return 0;
}

static bool is_repeat(const struct addrinfo *list, const struct addrinfo *a) {
    for (; list != a; list = list->ai_next)
        if (list->ai_addrlen == a->ai_addrlen && !memcmp(list->ai_addr, a->ai_addr, a->ai_addrlen))
            return true;
    return false;
}

bool listener_open(struct listener *l, const char *host, int port, struct pawl_error *err) {
    *l = (struct listener){.port = port};
    struct addrinfo *list;
    const int status =
        getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);
    if (status)
        return error_set(err, PAWL_IO, "cannot listen on host '%s': %s", host,
                         gai_strerror(status));

    /* A name may have addresses that this machine lacks, as localhost does with IPv6 off. */
    int fault = 0;
    bool is_fatal = false;
    for (const struct addrinfo *a = list; a && !is_fatal; a = a->ai_next) {
        if (l->n_fds == LISTENER_MAX_SOCKETS || is_repeat(list, a)) continue;
        fault = add_socket(l, a);
        is_fatal = fault && fault != EAFNOSUPPORT && fault != EADDRNOTAVAIL;
    }
    freeaddrinfo(list);
    if (l->n_fds && !is_fatal) return true;
    return error_set(err, PAWL_IO, "cannot listen on %s, port %d: %s; choose another %s", host,
                     port, strerror(fault), is_fatal ? "port" : "host");
}

void listener_close(struct listener *l) {
    while (l->n_fds) close(l->fds[--l->n_fds]);
}
