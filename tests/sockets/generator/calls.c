/* The calls that a sequence is drawn from. None blocks, and none depends on a buffer's size. */
#include "world.h"

#include <sys/sendfile.h>

enum {
	/* Well within the smallest window that either stack starts with. */
	MOST_UNREAD = 20000,
	BUFFER_BYTES = 8192
};

#define PICK(step, ...) ((int[]){ __VA_ARGS__ }[(step)->choice % COUNT(((int[]){ __VA_ARGS__ }))])
#define FD (world->slots[step->slot].fd)

/* A call that does not look at `digest` still has the table's type. */
#define CALL(name)                                                     \
	static long name(struct world *world, const struct step *step, \
			 __attribute__((unused)) uint32_t *digest)

static char *stream;
static int file;

static char *bytes_for(const struct step *step)
{
	if (!stream)
		stream = stream_make(2 * BUFFER_BYTES);
	return stream + step->choice % BUFFER_BYTES;
}

/* What may be sent while nobody reads. */
static size_t size_to_send(const struct world *world, const struct step *step)
{
	for (int i = 0; i < SLOTS; i++)
		if (world->slots[i].fd >= 0 && unread_bytes(world->slots[i].fd) > MOST_UNREAD)
			return 0;
	return step->size;
}

static long digested(long count, const char *bytes, uint32_t *digest)
{
	for (long i = 0; i < count; i++)
		*digest = *digest * 31 + (unsigned char)bytes[i];
	return count;
}

/* An entry would outlive its descriptor while a copy is open, and then belong to no slot. */
static long vacate(struct world *world, int index)
{
	struct slot old = world->slots[index];

	world->slots[index] = (struct slot){ .fd = -1 };
	if (old.watched)
		must(epoll_ctl(world->set, EPOLL_CTL_DEL, old.fd, NULL));
	return close(old.fd);
}

static int prepared(int fd)
{
	/* Nagle's algorithm would make what has arrived depend on a timer. */
	set_int_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_nonblocking(fd, true);
	read_nothing(fd);
	return fd;
}

CALL(open_pair)
{
	if (step->slot == step->other || FD >= 0 || world->slots[step->other].fd >= 0)
		return 0;
	struct pair pair = world_pair(world);

	FD = prepared(pair.fd);
	world->slots[step->other].fd = prepared(pair.peer);
	return 1;
}

CALL(do_close)
{
	return vacate(world, step->slot);
}

CALL(do_dup)
{
	int copy = dup(FD);

	if (copy < 0)
		return copy;
	vacate(world, step->other);
	world->slots[step->other].fd = copy;
	return 0;
}

CALL(do_shutdown)
{
	return shutdown(FD, PICK(step, SHUT_WR, SHUT_WR, SHUT_RD, SHUT_RDWR, 9));
}

CALL(do_send)
{
	return send(FD, bytes_for(step), size_to_send(world, step),
		    PICK(step, 0, MSG_NOSIGNAL, MSG_DONTWAIT, MSG_EOR));
}

CALL(do_write)
{
	return write(FD, bytes_for(step), size_to_send(world, step));
}

CALL(do_writev)
{
	size_t size = size_to_send(world, step);
	struct iovec parts[] = { { bytes_for(step), size / 3 },
				 { NULL, 0 },
				 { bytes_for(step) + 1, size - size / 3 } };

	return writev(FD, parts, COUNT(parts));
}

CALL(do_sendfile)
{
	off_t offset = step->choice % BUFFER_BYTES;

	if (!file)
		file = stream_file(BUFFER_BYTES);
	long result = sendfile(FD, file, &offset, size_to_send(world, step));

	*digest = (uint32_t)offset;
	return result;
}

CALL(do_recv)
{
	char bytes[BUFFER_BYTES] = "";
	int flags = PICK(step, 0, 0, MSG_PEEK, MSG_WAITALL, MSG_TRUNC, MSG_PEEK | MSG_TRUNC,
			 MSG_PEEK | MSG_WAITALL, MSG_DONTWAIT);

	return digested(recv(FD, bytes, step->size, flags), bytes, digest);
}

CALL(do_read)
{
	char bytes[BUFFER_BYTES];

	return digested(read(FD, bytes, step->size), bytes, digest);
}

CALL(do_readv)
{
	char bytes[BUFFER_BYTES];
	size_t first = step->size / 2;
	struct iovec parts[] = { { bytes, first }, { bytes + first, step->size - first } };

	return digested(readv(FD, parts, COUNT(parts)), bytes, digest);
}

CALL(do_splice)
{
	char bytes[BUFFER_BYTES];
	int ends[2];

	must(pipe(ends));
	/* A pipe holds a fixed number of buffers, and the two stacks cut the stream differently. */
	must(fcntl(ends[1], F_SETPIPE_SZ, MIB));
	long count = splice(FD, NULL, ends[1], NULL, step->size, SPLICE_F_NONBLOCK);
	int error = errno;

	if (count > 0)
		digested(must(read(ends[0], bytes, sizeof(bytes))), bytes, digest);
	must(close(ends[0]));
	must(close(ends[1]));
	errno = error;
	return count;
}

CALL(get_error)
{
	return getsockopt(FD, SOL_SOCKET, SO_ERROR, digest, &(socklen_t){ sizeof(*digest) });
}

CALL(set_low_water)
{
	return setsockopt(FD, SOL_SOCKET, SO_RCVLOWAT, &PICK(step, 0, 1, 1, 5, 300), sizeof(int));
}

CALL(set_zero_linger)
{
	return setsockopt(FD, SOL_SOCKET, SO_LINGER, &(struct linger){ PICK(step, 1, 1, 0), 0 },
			  sizeof(struct linger));
}

CALL(listen_on_it)
{
	struct sockaddr_in name;

	/* Skip a connection that has ended: the result would depend on whether its port is free. */
	if (getpeername(FD, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }) != 0)
		return -1;
	return step->choice % 2 ? listen(FD, 1) : accept(FD, NULL, NULL);
}

/* Level-triggered, since Linux is free to report an edge twice. */
CALL(do_epoll_ctl)
{
	int operation = PICK(step, EPOLL_CTL_ADD, EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL);
	uint32_t events =
		EPOLLERR | (step->choice / 4 & (EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI));
	struct epoll_event event = { .events = events, .data.u32 = step->slot };
	int result = epoll_ctl(world->set, operation, FD, &event);

	if (result == 0)
		world->slots[step->slot].watched = operation == EPOLL_CTL_DEL ? 0 : events;
	return result;
}

static void close_it(int fd)
{
	close(fd);
}

CALL(close_in_a_child)
{
	child_finish(child_start(close_it, FD));
	return 0;
}

CALL(leave_accel)
{
	return setsockopt(FD, SOL_SOCKET, SO_MARK, &(int){ 7 }, sizeof(int));
}

const struct call calls[] = {
	{ "open_pair", open_pair, 30, false },
	{ "close", do_close, 8, false },
	{ "dup", do_dup, 3, false },
	{ "shutdown", do_shutdown, 8, false },
	{ "send", do_send, 14, false },
	{ "write", do_write, 6, false },
	{ "writev", do_writev, 5, false },
	{ "sendfile", do_sendfile, 3, false },
	{ "recv", do_recv, 16, false },
	{ "read", do_read, 6, false },
	{ "readv", do_readv, 5, false },
	{ "splice", do_splice, 3, false },
	{ "SO_ERROR", get_error, 3, false },
	{ "SO_RCVLOWAT", set_low_water, 3, false },
	{ "SO_LINGER", set_zero_linger, 3, false },
	{ "listen or accept", listen_on_it, 1, false },
	{ "epoll_ctl", do_epoll_ctl, 10, false },
	{ "close in a child", close_in_a_child, 1, false },
	{ "SO_MARK", leave_accel, 4, true },
};

const size_t call_count = COUNT(calls);
