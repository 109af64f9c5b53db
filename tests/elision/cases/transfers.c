/* The hooked calls on pipes and kernel sockets, with the flags that change their meaning. */
#include "../suite.h"

#include <limits.h>

#define MESSAGE (60 * KIB)

/* Bytes go from `peer` to `fd`. There is room for several times SIZE. */
static struct pair local_pair(int type)
{
	int ends[2];

	must(socketpair(AF_UNIX, type, 0, ends));
	set_int_option(ends[1], SOL_SOCKET, SO_SNDBUFFORCE, 4 * MIB);
	return (struct pair){ ends[0], ends[1] };
}

static struct pair udp_pair(void)
{
	int fd = must(socket(AF_INET, SOCK_DGRAM, 0)), peer = must(socket(AF_INET, SOCK_DGRAM, 0));

	must(bind_to(fd, local_endpoint(0)));
	set_int_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, 4 * MIB);
	must(connect_to(peer, own_name(fd)));
	return (struct pair){ fd, peer };
}

static void put(int fd, size_t offset, size_t length)
{
	assert_returns(write(fd, source_bytes + offset, length), length);
}

static struct pair open_medium(enum medium medium)
{
	int ends[2];

	if (medium == ON_SOCKET)
		return local_pair(SOCK_STREAM);
	if (medium == ON_FILE) {
		char path[64];

		ends[1] = must(memfd_create("medium", 0));
		snprintf(path, sizeof(path), "/proc/self/fd/%d", ends[1]);
		return (struct pair){ must(open(path, O_RDONLY)), ends[1] };
	}
	must(pipe(ends));
	must(fcntl(ends[0], F_SETPIPE_SZ, 2 * SIZE));
	return (struct pair){ ends[0], ends[1] };
}

/* Also checks that a call that succeeds leaves errno alone. */
static void move_by(const struct transfer_call *call, int fd, char *bytes)
{
	errno = EDOM;
	ssize_t moved = call->make((struct transfer){ fd, &(struct iovec){ bytes, SIZE }, 1, 0 });

	assert_int_equal(errno, EDOM);
	check_returns(HERE, call->name, moved, SIZE);
}

static void every_input_is_lazy(void)
{
	lazy_pages(0);
	for (enum medium medium = ON_FILE; medium <= ON_SOCKET; medium *= 2) {
		for (size_t i = 0; i < INPUT_CALLS; i++) {
			if (!(input_calls[i].media & medium))
				continue;
			struct pair pair = open_medium(medium);
			char *bytes = map_pages(2 * SIZE) + i;

			put(pair.peer, i, SIZE);
			move_by(&input_calls[i], pair.fd, bytes);
			assert_lazy(bytes, SIZE);
			assert_holds(bytes, i, SIZE);
		}
	}
}

static void every_output_leaves_its_source_lazy(void)
{
	char *bytes = lazy_pages(1), *got = map_with(SIZE, MAP_SHARED | MAP_ANONYMOUS, -1);

	for (enum medium medium = ON_FILE; medium <= ON_SOCKET; medium *= 2) {
		for (size_t i = 0; i < OUTPUT_CALLS; i++) {
			if (!(output_calls[i].media & medium))
				continue;
			struct pair pair = open_medium(medium);

			move_by(&output_calls[i], pair.peer, bytes);
			assert_lazy(bytes, SIZE);
			memset(got, 0, SIZE);
			assert_returns(read(pair.fd, got, SIZE), SIZE);
			assert_reads(got, 1, SIZE);
		}
	}
}

static void every_copy_is_lazy(void)
{
	char *from = lazy_pages(2);

	for (size_t i = 0; i < COPY_CALLS; i++) {
		char *to = map_pages(2 * SIZE) + 1000 * i;

		errno = EDOM;
		copy_calls[i].make(to, from, SIZE);
		assert_int_equal(errno, EDOM);
		assert_lazy(to, SIZE);
		assert_holds(to, 2, SIZE);
	}
}

/* Starting elision, a refused mapping and a fault all make system calls that can fail. */
static void errno_is_kept(void)
{
	char *bytes = map_pages(SIZE), *shared = map_with(SIZE, MAP_SHARED | MAP_ANONYMOUS, -1);
	char *block = malloc(SIZE);

	errno = EDOM;
	copy_into(bytes, 0, SIZE);
	copy_into(shared, 0, SIZE);
	copy_into(block, 0, SIZE);
	block = realloc(block, 4 * SIZE);
	assert_reads(block, 0, SIZE);
	free(block);
	must(mprotect(bytes, SIZE, PROT_READ));
	must(madvise(bytes, SIZE, MADV_DONTNEED));
	assert_int_equal(errno, EDOM);
}

static void failed_and_short_reads_keep_the_rest(void)
{
	struct pair pair = local_pair(SOCK_STREAM | SOCK_NONBLOCK);
	char *bytes = lazy_pages(0);
	size_t part = SIZE / 2 + 5;

	assert_fails(read(pair.fd, bytes, SIZE), EAGAIN);
	assert_fails(read(closed_descriptor(), bytes, SIZE), EBADF);
	assert_fails(pread(pair.fd, bytes, SIZE, 0), ESPIPE);
	assert_fails(pread(source_file, bytes, SIZE, -1), EINVAL);
	assert_fails(recv(source_file, bytes, SIZE, 0), ENOTSOCK);
	assert_writes(bytes, 0, SIZE);
	put(pair.peer, 99, part);
	must(close(pair.peer));
	assert_returns(read(pair.fd, bytes, SIZE), part);
	assert_returns(read(pair.fd, bytes, SIZE), 0);
	assert_holds(bytes, 99, part);
	assert_holds(bytes + part, part, SIZE - part);
}

/* Each message is pieced together from many reads. */
static void keeps_boundaries(struct pair pair)
{
	char *message = map_pages(SIZE), *got = lazy_pages(0);

	for (size_t at = 0; at < MESSAGE; at += 12 * KIB)
		copy_into(message + at, 5 + at, 12 * KIB);
	for (size_t i = 0; i < 3; i++)
		assert_returns(write(pair.peer, message + i, MESSAGE - i), MESSAGE - i);
	for (size_t i = 0; i < 3; i++) {
		assert_returns(read(pair.fd, got, SIZE), MESSAGE - i);
		assert_writes(got, 5 + i, MESSAGE - i);
	}
	assert_fails(recv(pair.fd, got, SIZE, MSG_DONTWAIT), EAGAIN);
	assert_holds(got + MESSAGE, MESSAGE, SIZE - MESSAGE);
}

static void datagram_boundaries(void)
{
	keeps_boundaries(local_pair(SOCK_DGRAM));
	keeps_boundaries(local_pair(SOCK_SEQPACKET));
	keeps_boundaries(udp_pair());
}

static void truncated_datagrams(void)
{
	struct pair pair = udp_pair();
	char *bytes = lazy_pages(0);
	struct sockaddr_in sender[2];
	struct iovec half = { bytes, MESSAGE / 2 };
	struct msghdr message = { sender, sizeof(sender), &half, 1 };

	put(pair.peer, 11, MESSAGE);
	put(pair.peer, 22, MESSAGE);
	assert_returns(recv(pair.fd, bytes, half.iov_len, MSG_TRUNC), MESSAGE);
	assert_writes(bytes, 11, half.iov_len);
	assert_returns(recvmsg(pair.fd, &message, 0), half.iov_len);
	assert_int_equal(message.msg_flags, MSG_TRUNC);
	assert_int_equal(message.msg_namelen, sizeof(*sender));
	assert_ptr_equal(message.msg_iov, &half);
	assert_same_endpoint(*sender, own_name(pair.peer));
	assert_holds(bytes, 22, half.iov_len);
	assert_holds(bytes + half.iov_len, half.iov_len, SIZE - half.iov_len);
}

static void peek_and_discard_on_tcp(void)
{
	struct pair pair = pair_open();
	char *bytes = lazy_pages(0);
	const size_t part = 20 * KIB;

	put(pair.peer, 33, 2 * part);
	await(unread_bytes(pair.fd) == (int)(2 * part));
	assert_returns(recv(pair.fd, bytes, part, MSG_TRUNC), part);
	assert_writes(bytes, 0, SIZE);
	assert_returns(recv(pair.fd, bytes, SIZE, MSG_PEEK), part);
	assert_returns(recv(pair.fd, bytes + part, SIZE - part, 0), part);
	assert_holds(bytes, 33 + part, part);
	assert_holds(bytes + part, 33 + part, part);
	assert_holds(bytes + 2 * part, 2 * part, SIZE - 2 * part);
}

static void descriptors_travel_with_the_bytes(void)
{
	struct pair pair = local_pair(SOCK_STREAM);
	struct {
		struct cmsghdr header;
		int fd, room[8];
	} control = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS }, ready_pipe() };
	struct iovec part = { lazy_pages(4), 20 * KIB };
	struct msghdr message = { NULL, 0, &part, 1, &control, CMSG_SPACE(sizeof(int)) };
	char byte;

	assert_returns(sendmsg(pair.peer, &message, 0), 20 * KIB);
	part = (struct iovec){ lazy_pages(0), SIZE };
	message.msg_controllen = sizeof(control);
	control.fd = -1;
	assert_returns(recvmsg(pair.fd, &message, 0), 20 * KIB);
	assert_int_equal(message.msg_controllen, CMSG_SPACE(sizeof(int)));
	assert_returns(read(control.fd, &byte, 1), 1);
	assert_holds(part.iov_base, 4, 20 * KIB);
}

/* Where the parts of a vector overlap, the later part's bytes stay. */
static void overlapping_parts(void)
{
	char *bytes = lazy_pages(9);
	struct iovec parts[] = { { bytes, SIZE }, { bytes + SIZE / 4, SIZE / 2 }, { bytes, 100 } };

	assert_returns(preadv(source_file, parts, 3, 0), SIZE + SIZE / 2 + 100);
	assert_holds(bytes, SIZE + SIZE / 2, 100);
	assert_holds(bytes + 100, 100, SIZE / 4 - 100);
	assert_holds(bytes + SIZE / 4, SIZE, SIZE / 2);
	assert_holds(bytes + 3 * SIZE / 4, 3 * SIZE / 4, SIZE / 4);
}

/* No room is left to split a part into its lazy and its ordinary pages. */
static void longest_vector(void)
{
	static struct iovec parts[IOV_MAX + 1];
	const size_t each = 3 * PAGE;
	char *bytes = lazy_pages(0);
	int file = must(memfd_create("vector", 0));

	for (size_t i = 0; i < COUNT(parts); i++)
		parts[i] = (struct iovec){ bytes + 100 * i, each };
	for (size_t at = 0; at < SIZE; at += 4 * PAGE)
		assert_reads(bytes + at, at, 1);
	assert_fails(writev(file, parts, IOV_MAX + 1), EINVAL);
	assert_fails(readv(source_file, parts, IOV_MAX + 1), EINVAL);
	assert_returns(writev(file, parts, IOV_MAX), IOV_MAX * each);
	char *written = map_with(IOV_MAX * each, MAP_SHARED, file);

	for (size_t i = 0; i < IOV_MAX; i++)
		assert_reads(written + i * each, 100 * i, each);
}

/* The kernel reads the pages long after send() has returned. */
static void zero_copy_send(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int fd = kernel_connect(listener.address), peer = must(accept(listener.fd, NULL, NULL));
	char *bytes = map_pages(SIZE), *got = map_pages(SIZE);

	set_int_option(fd, SOL_SOCKET, SO_ZEROCOPY, 1);
	set_int_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, 4 * MIB);
	set_int_option(fd, IPPROTO_TCP, TCP_CORK, 1);
	load(bytes, 6, SIZE);
	assert_returns(send(fd, bytes, SIZE, MSG_ZEROCOPY), SIZE);
	must(munmap(bytes, SIZE));
	copy_into(got, 0, SIZE);
	churn(8 * MIB);
	set_int_option(fd, IPPROTO_TCP, TCP_CORK, 0);
	assert_returns(recv(peer, got, SIZE, MSG_WAITALL), SIZE);
	assert_holds(got, 6, SIZE);
}

static const struct suite_case cases[] = {
	CASE(every_input_is_lazy),
	CASE(every_output_leaves_its_source_lazy),
	CASE(every_copy_is_lazy),
	CASE(errno_is_kept),
	CASE(failed_and_short_reads_keep_the_rest),
	CASE(datagram_boundaries),
	CASE(truncated_datagrams),
	CASE(peek_and_discard_on_tcp),
	CASE(descriptors_travel_with_the_bytes),
	CASE(overlapping_parts),
	CASE(longest_vector),
	CASE(zero_copy_send),
};

GROUP(transfers, cases);
