#include "shim/socket/options.h"

#include <linux/socket.h>
#include <sys/time.h>

#include "shim/daemon/session.h"

#define TLS "tls"

static const struct option {
	int level, name;
	uint32_t traits;
} table[OPTION_COUNT] = {
#define X(id, level, name, traits) { level, name, traits },
	INT_OPTIONS(X)
#undef X
		[OPT_LINGER] = { SOL_SOCKET, SO_LINGER, SETTING },
	[OPT_RCVTIMEO] = { SOL_SOCKET, SO_RCVTIMEO, 0 },
	[OPT_SNDTIMEO] = { SOL_SOCKET, SO_SNDTIMEO, 0 },
	[OPT_CONGESTION] = { IPPROTO_TCP, TCP_CONGESTION, SETTING },
	[OPT_TLS] = { IPPROTO_TCP, TCP_ULP, NOT_INHERITED },
};

/*
 * Whether accel honours this value of the option. Its algorithms for congestion control count only
 * while an acceld with a network device runs.
 */
static bool is_known_value(enum option_id id, const char *value, socklen_t length)
{
	if (id == OPT_CONGESTION)
		return congestion_named(value, length) && session_reaches_network();
	return id != OPT_TLS ||
	       (value && strnlen(value, length) == strlen(TLS) && !memcmp(value, TLS, strlen(TLS)));
}

enum option_id option_find(int level, int name, const void *value, socklen_t length)
{
	enum option_id id = 0;

	if (level == SOL_SOCKET && (name == SO_RCVBUFFORCE || name == SO_SNDBUFFORCE))
		return name == SO_RCVBUFFORCE ? OPT_RCVBUF : OPT_SNDBUF;
	while (id < OPTION_COUNT && (table[id].level != level || table[id].name != name))
		id++;
	return is_known_value(id, value, length) ? id : OPTION_COUNT;
}

uint32_t option_traits(enum option_id id)
{
	return table[id].traits;
}

static int read_int(int fd, enum option_id id)
{
	int value = 0;
	socklen_t length = sizeof(value);

	sys(SYS_getsockopt, fd, table[id].level, table[id].name, &value, &length);
	return value;
}

/*
 * Converts a struct timeval to microseconds, with 0 for no time-out. Linux takes a negative time as
 * "never wait", and a huge one as "for ever".
 */
static uint64_t timeout_from(const void *value)
{
	struct timeval time;

	memcpy(&time, value, sizeof(time));
	if (time.tv_sec < 0)
		return 1;
	return time.tv_sec > UINT32_MAX ? 0
					: (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_usec;
}

static bool is_on(const void *value)
{
	int number;

	memcpy(&number, value, sizeof(number));
	return number;
}

static void record(struct options *options, int fd, enum option_id id, const void *value)
{
	if (table[id].traits & SWITCH)
		options->values[id] = is_on(value);
	else if (id < INT_OPTION_COUNT)
		options->values[id] = read_int(fd, id);
	else if (id == OPT_LINGER)
		memcpy(&options->linger, value, sizeof(options->linger));
	else if (id == OPT_RCVTIMEO)
		options->receive_timeout = timeout_from(value);
	else if (id == OPT_SNDTIMEO)
		options->send_timeout = timeout_from(value);
}

int option_try_tls(void)
{
	int blank = (int)sys(SYS_socket, AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int result = (int)sys(SYS_setsockopt, blank, IPPROTO_TCP, TCP_ULP, TLS, strlen(TLS));

	if (blank < 0)
		return -ENOMEM;
	sys(SYS_close, blank);
	return result == -ENOTCONN ? 0 : result;
}

int option_set(struct options *options, int fd, enum option_id id, int name, const void *value,
	       socklen_t length, bool may_defer)
{
	uint32_t bit = 1u << id;
	int result = 0;

	if (may_defer && table[id].traits & SWITCH && value && (int)length >= (int)sizeof(int)) {
		options->values[id] = is_on(value);
		options->pending |= bit;
	} else {
		/*
		 * The kernel caps the low-water mark by the receive buffer, which may be pending.
		 */
		if (id == OPT_RCVLOWAT)
			options_flush(options, fd, false);
		result = (int)sys(SYS_setsockopt, fd, table[id].level, name, value, length);
		if (id == OPT_CONGESTION) {
			/*
			 * The kernel may lack this algorithm. If it has it, it uses it after a
			 * hand-back.
			 */
			options->congestion = congestion_named(value, length);
			result = 0;
		} else if (id == OPT_TLS && may_defer && result == -ENOTCONN) {
			result = options->set & bit ? -EEXIST : 0;
			options->pending |= bit;
		} else if (!result) {
			/* Linux accepts a missing value for a few options, and takes it as zero. */
			record(options, fd, id, value ?: &(struct timeval){ 0 });
			options->pending &= ~bit;
		}
	}
	options->set |= result ? 0 : bit;
	return result;
}

/* Sets an option on the kernel's socket @fd to the value that @options records. */
static void replay(const struct options *options, int fd, enum option_id id)
{
	uint64_t timeout = id == OPT_RCVTIMEO ? options->receive_timeout : options->send_timeout;
	struct timeval time = { (time_t)(timeout / SECOND), (suseconds_t)(timeout % SECOND) };
	const void *value = &time;
	size_t length = sizeof(time);
	int number;

	if (id < INT_OPTION_COUNT) {
		number = options->values[id] / (table[id].traits & DOUBLED ? 2 : 1);
		value = &number;
		length = sizeof(number);
	} else if (id == OPT_LINGER) {
		value = &options->linger;
		length = sizeof(options->linger);
	} else if (id == OPT_CONGESTION || id == OPT_TLS) {
		value = id == OPT_TLS ? TLS : congestion_name(options->congestion);
		length = strlen(value);
	}
	sys(SYS_setsockopt, fd, table[id].level, table[id].name, value, length);
	/* A buffer beyond net.core.wmem_max or rmem_max was forced, and must be forced again. */
	if (table[id].traits & DOUBLED && read_int(fd, id) < options->values[id])
		sys(SYS_setsockopt, fd, SOL_SOCKET,
		    id == OPT_SNDBUF ? SO_SNDBUFFORCE : SO_RCVBUFFORCE, value, length);
}

void options_flush(struct options *options, int fd, bool connected)
{
	uint32_t due = options->pending & ~(connected ? 0 : 1u << OPT_TLS);

	for_each_bit(id, due)
		replay(options, fd, (enum option_id)id);
	options->pending &= ~due;
}

void options_copy(int from, int to)
{
	/* Reading a buffer's size does not tell whether the program has chosen it. */
	int chosen = 0;

	sys(SYS_getsockopt, from, SOL_SOCKET, SO_BUF_LOCK, &chosen, &(socklen_t){ sizeof(chosen) });
	for (enum option_id id = 0; id < OPT_TLS; id++) {
		const struct option *option = &table[id];
		int value[4] = { 0 }, present[4] = { 0 };
		socklen_t length = sizeof(value);

		sys(SYS_getsockopt, to, option->level, option->name, present,
		    &(socklen_t){ sizeof(present) });
		if (id == OPT_MAXSEG ||
		    sys(SYS_getsockopt, from, option->level, option->name, value, &length) ||
		    !memcmp(value, present, sizeof(value)))
			continue;
		if (option->traits & DOUBLED) {
			if (!(chosen & (id == OPT_SNDBUF ? SOCK_SNDBUF_LOCK : SOCK_RCVBUF_LOCK)))
				continue;
			value[0] /= 2;
		}
		sys(SYS_setsockopt, to, option->level, option->name, value, length);
	}
}

void options_note_v6only(struct options *options, int fd)
{
	options->values[OPT_V6ONLY] = read_int(fd, OPT_V6ONLY);
	options->set |= options->values[OPT_V6ONLY] ? 1u << OPT_V6ONLY : 0;
}

void options_inherit(struct options *options, const struct options *listeners)
{
	*options = *listeners;
	for_each_bit(id, options->set) {
		if (!(table[id].traits & NOT_INHERITED))
			continue;
		options->set &= ~(1u << id);
		if (id < INT_OPTION_COUNT)
			options->values[id] = 0;
	}
	options->pending = options->set;
}

struct tcp_settings options_settings(const struct options *options)
{
	const int *values = options->values;

	return (struct tcp_settings){
		.receive_buffer = (uint32_t)values[OPT_RCVBUF],
		.receive_low_water = (uint32_t)values[OPT_RCVLOWAT],
		.max_segment = (uint32_t)values[OPT_MAXSEG],
		.ttl = (uint32_t)values[OPT_TTL],
		.tos = (uint32_t)values[OPT_TOS],
		.traffic_class = (uint32_t)values[OPT_TCLASS],
		.congestion = options->congestion,
		.keepalive = (uint32_t)values[OPT_KEEPALIVE],
		.keep_idle_s = (uint32_t)values[OPT_KEEPIDLE],
		.keep_interval_s = (uint32_t)values[OPT_KEEPINTVL],
		.keep_count = (uint32_t)values[OPT_KEEPCNT],
		.user_timeout_ms = (uint32_t)values[OPT_USER_TIMEOUT],
		.syn_retries = (uint32_t)values[OPT_SYNCNT],
		.defer_accept_s = (uint32_t)values[OPT_DEFER_ACCEPT],
		.reset_on_close = options->linger.l_onoff && !options->linger.l_linger,
	};
}
