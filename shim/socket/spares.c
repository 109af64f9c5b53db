/*
 * Asking acceld for each connection costs more than Linux's whole connect(). So a process that
 * connects to one peer in quick succession asks for spares too (slowpath/tcp/spares.c).
 *
 * acceld has judged only the socket that it was shown. Another may use a spare if it is alike in
 * all that acceld looks at.
 */
#include "shim/socket/sock.h"

#define SERIES 16

/* A series ends with a pause of this long, and gets spares once it has this many connections. */
#define LONGEST_PAUSE_IN_SERIES (SPARE_LIFE / 4)
#define SHORTEST_SERIES 8u

struct likeness {
	uint64_t namespace;
	uint32_t token; /* a child has no part in its parent's spares */
	int v6_only;	/* -1 for the default */
	union socket_name name;
	struct tcp_settings settings;
};

/* Under the process lock. */
static struct series {
	struct address address;
	uint16_t port;
	uint32_t length;
	uint64_t last_at;
	struct likeness likeness;
	uint32_t next;
	struct spares spares;
} all_series[SERIES] SPARSE;

static struct series *extend_series(const struct control_message *request)
{
	struct series *series = all_series;
	uint64_t now = clock_now();
	bool known = false;

	for (struct series *at = all_series; at < all_series + SERIES && !known; at++) {
		known = at->port == request->open.port &&
			address_equal(&at->address, &request->open.address);
		if (known || at->last_at < series->last_at)
			series = at;
	}
	if (!known || now - series->last_at > LONGEST_PAUSE_IN_SERIES) {
		series->address = request->open.address;
		series->port = request->open.port;
		series->length = series->spares.count = 0;
	}
	series->last_at = now;
	series->length = min_of(series->length + 1, 2 * MAX_SPARES);
	return series;
}

/* Returns false for a socket that has a port, or means to share the one that it gets. */
static bool describe(const struct sock *sock, int fd, const struct control_message *request,
		     struct likeness *likeness)
{
	const struct options *options = &sock->options;
	socklen_t name_size = sizeof(likeness->name), cookie_size = sizeof(likeness->namespace);

	memset(likeness, 0, sizeof(*likeness));
	likeness->token = session.token;
	likeness->v6_only = option_is_set(options, OPT_V6ONLY) ? options->values[OPT_V6ONLY] : -1;
	likeness->settings = request->open.settings;
	return !sock->names_device && !options->values[OPT_REUSEADDR] &&
	       !options->values[OPT_REUSEPORT] &&
	       !sys(SYS_getsockname, fd, &likeness->name, &name_size) &&
	       !likeness->name.v4.sin_port &&
	       !sys(SYS_getsockopt, fd, SOL_SOCKET, SO_NETNS_COOKIE, &likeness->namespace,
		    &cookie_size);
}

static bool are_alike(const struct likeness *one, const struct likeness *other)
{
	/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-*): the padding is zeroed. */
	return !memcmp(one, other, sizeof(*one));
}

/*
 * Returns a new socket with @likeness, or -1. With spares acceld only looks at the socket that it
 * is shown. The program's own would need an envelope (common/abi/control.h), which costs much more.
 */
static int make_stand_in(const struct sock *sock, const struct control_message *request,
			 const struct likeness *likeness)
{
	int fd = (int)sys(SYS_socket, sock->family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	union socket_name name = likeness->name;
	struct likeness its;
	struct address address;
	uint16_t port;

	if (fd < 0)
		return -1;
	if (likeness->v6_only >= 0)
		sys(SYS_setsockopt, fd, IPPROTO_IPV6, IPV6_V6ONLY, &likeness->v6_only, sizeof(int));
	name_split(&name, &address, &port);
	if (!address_is_any(&address)) {
		sys(SYS_setsockopt, fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ true },
		    sizeof(int));
		sys(SYS_bind, fd, &name, sizeof(name));
	}
	if (describe(sock, fd, request, &its) && are_alike(&its, likeness))
		return fd;
	sys(SYS_close, fd);
	return -1;
}

/* Returns an endpoint that this process holds, or 0. */
static uint32_t claim(struct series *series)
{
	while (series->next < series->spares.count) {
		const struct spare *spare = &series->spares.list[series->next++];

		if (arena_reach_endpoint(spare->endpoint) &&
		    endpoint_claim(endpoint_at(spare->endpoint), spare->generation))
			return spare->endpoint;
	}
	return 0;
}

int spares_connect(struct sock *sock, int fd, struct control_message *request, bool *claimed)
{
	struct series *series = extend_series(request);
	struct likeness likeness;
	int id = 0, stand_in;

	assert_holds(RANK_PROCESS);
	*claimed = false;
	if (series->length < SHORTEST_SERIES || !describe(sock, fd, request, &likeness))
		return session_request(request, fd, NULL);
	if (are_alike(&likeness, &series->likeness))
		id = (int)claim(series);
	else if (series->next < series->spares.count)
		series->length = 0; /* Sockets of two kinds in turn would waste their spares. */
	*claimed = id;
	if (id)
		return id;
	stand_in = make_stand_in(sock, request, &likeness);
	if (stand_in < 0)
		return session_request(request, fd, NULL);
	request->open.spares = (uint16_t)(series->length / 2);
	id = session_request(request, stand_in, NULL);
	sys(SYS_close, stand_in);
	memcpy(&series->likeness, &likeness, sizeof(likeness));
	series->spares = id > 0 ? request->spares : (struct spares){ 0 };
	series->next = 0;
	return id;
}
