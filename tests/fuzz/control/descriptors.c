/* Makes the descriptors that clients send to acceld: TCP sockets in any state, and other files. */
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/fuzz/control/control.h"

static struct shown kept[12], foreign[2];
static uint32_t made;

uint16_t take_port(void)
{
	static const uint16_t ports[] = { 80, 80, 80, 81, 82, 0 };

	return htons(take_from(ports));
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static void set_linger(int fd, int seconds)
{
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ true, seconds },
		   sizeof(struct linger));
}

static int new_socket(int family, int type, int protocol)
{
	return socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);
}

void descriptors_make_foreign(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(foreign); i++)
		foreign[i] = (struct shown){ new_socket(AF_INET, SOCK_STREAM, 0), UNSUITABLE };
	require(!listen(foreign[1].fd, 1));
}

/* Closes with a reset, so that the kernel keeps nothing for the next input to run into. */
static void discard(struct shown *shown)
{
	if (shown->fd > 0) {
		set_linger(shown->fd, 0);
		close(shown->fd);
	}
	shown->fd = 0;
}

static struct shown *keep(int fd, enum socket_kind kind)
{
	struct shown *shown = &kept[made++ % ARRAY_SIZE(kept)];

	require(fd > 0);
	discard(shown);
	*shown = (struct shown){ fd, kind };
	return shown;
}

void descriptors_keep(int fd, enum socket_kind kind)
{
	keep(fd, kind);
}

void descriptors_close_all(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
		discard(&kept[i]);
	made = 0;
}

/* Binds or connects. A failure is ignored, as it only gives a socket in another state. */
static void name_socket(int fd, typeof(bind) *call, bool wildcard)
{
	const struct address address = wildcard ? (struct address){ { 0 } } : take_address();
	socklen_t size = sizeof(int);
	union socket_name name;
	int family = AF_INET;

	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size);
	if (family == AF_INET6 || (family == AF_INET && (wildcard || address_is_v4(&address)))) {
		size = name_join(&name, family, &address, take_port());
		call(fd, &name.any, size);
	}
}

static int make_tcp(bool listening)
{
	int fd = new_socket(take_one_in(2) ? AF_INET6 : AF_INET, SOCK_STREAM, 0);
	uint32_t quirks = take_one_in(2) ? take8() : 0;

	set_linger(fd, quirks & 1);
	set_option(fd, SOL_SOCKET, SO_REUSEPORT, !(quirks & 2));
	set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, !!(quirks & 4));
	if (quirks & 8)
		set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, quirks & 16 ? 1 : daemon_ifindex());
	set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, !!(quirks & 32));
	if (listening || quirks & 64)
		name_socket(fd, bind, !(quirks & 128));
	if (listening)
		listen(fd, (int)take_size(13));
	return fd;
}

/* No host answers behind the device, so the connection is made up in repair mode. */
static int make_established(void)
{
	static const uint8_t unread[3 * SMALL_CHUNK];
	int fd = make_tcp(false);

	set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON);
	name_socket(fd, connect, false);
	set_option(fd, IPPROTO_TCP, TCP_REPAIR_QUEUE,
		   take_one_in(8) ? TCP_SEND_QUEUE : TCP_RECV_QUEUE);
	send(fd, unread, take_size(13) % sizeof(unread), MSG_NOSIGNAL);
	set_option(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP);
	return fd;
}

static int make_unsuitable(void)
{
	switch (take_below(5)) {
	case 0:
		return new_socket(AF_INET, SOCK_DGRAM, 0);
	case 1:
		return new_socket(AF_INET, SOCK_RAW, IPPROTO_TCP);
	case 2:
		return new_socket(AF_UNIX, SOCK_STREAM, 0);
	case 3:
		return new_socket(AF_INET6, SOCK_DGRAM, 0);
	default:
		return eventfd(0, EFD_CLOEXEC);
	}
}

static struct shown *take_old(void)
{
	return &kept[(made - 1 - take_below(ARRAY_SIZE(kept))) % ARRAY_SIZE(kept)];
}

struct shown *take_descriptor(enum socket_kind usual)
{
	struct shown *old;

	switch (take_below(12)) {
	case 8:
	case 9:
		old = take_old();
		if (old->fd)
			return old;
		break;
	case 10:
		return &take_from(foreign);
	case 11:
		usual = take_below(4);
		break;
	default:
		break;
	}
	if (usual == ESTABLISHED_SOCKET)
		return keep(make_established(), usual);
	return keep(usual == UNSUITABLE ? make_unsuitable() : make_tcp(usual == LISTENING_SOCKET),
		    usual);
}

void descriptors_meddle(void)
{
	struct shown *shown = take_old();

	if (!shown->fd)
		return;
	switch (take_below(5)) {
	case 0:
		discard(shown);
		break;
	case 1:
		shutdown(shown->fd, SHUT_RDWR);
		break;
	case 2:
		if (shown->kind != UNSUITABLE)
			listen(shown->fd, take8());
		break;
	case 3:
		name_socket(shown->fd, bind, false);
		break;
	default:
		name_socket(shown->fd, connect, false);
	}
}
