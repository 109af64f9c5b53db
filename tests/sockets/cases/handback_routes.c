/*
 * Each feature that causes a hand-back, such as stdio or urgent data, works as on Linux afterwards.
 */
#include "../harness/raw.h"
#include "../suite.h"

#include <aio.h>
#include <stdio.h>
#include <sys/sendfile.h>

int __dprintf_chk(int fd, int level, const char *format, ...);

static void stdio_reads_writes_and_closes(void)
{
	struct pair pair = pair_holding("skip one\ntwo\n");
	char line[16];

	expect_text(pair.fd, "skip ");
	FILE *input = fdopen(pair.fd, "r");
	FILE *output = fdopen(dup(pair.fd), "w");

	assert_string_equal(fgets(line, sizeof(line), input), "one\n");
	assert_string_equal(fgets(line, sizeof(line), input), "two\n");
	assert_returns(fprintf(output, "%d lines", 2), 7);
	assert_returns(fclose(output), 0);
	expect_text(pair.peer, "2 lines");
	assert_returns(fclose(input), 0);
	expect_end(pair.peer);
}

static void dprintf_follows_earlier_sends(void)
{
	struct pair plain = pair_open();
	struct pair fortified = pair_open();

	send_text(plain.fd, "1");
	assert_returns(dprintf(plain.fd, "%d", 2), 1);
	send_text(plain.fd, "3");
	expect_text(plain.peer, "123");
	assert_carried(fortified.fd);
	assert_returns(__dprintf_chk(fortified.fd, 1, "%d", 4), 1);
	expect_text(fortified.peer, "4");
}

static void use_the_standard_streams(int fd)
{
	must(dup2(fd, STDIN_FILENO));
	must(dup3(fd, STDOUT_FILENO, 0));
	must(close(fd));
	assert_returns(getchar(), 'q');
	assert_returns(printf("answer"), 6);
	assert_returns(fflush(stdout), 0);
}

static void standard_input_and_output(void)
{
	struct pair pair = pair_holding("q");

	child_finish(child_start(use_the_standard_streams, pair.fd));
	assert_handed_back(pair.fd);
	expect_text(pair.peer, "answer");
}

static void complain(int fd)
{
	must(close(STDERR_FILENO));
	if (dup(fd) != STDERR_FILENO || fputs("oops", stderr) < 0)
		_exit(EXIT_FAILURE);
}

static void standard_error_by_dup(void)
{
	struct pair pair = pair_open();

	child_finish(child_start(complain, pair.fd));
	expect_text(pair.peer, "oops");
}

static void accept_onto_standard_input(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int peer = peer_queue_on(listener);

	send_text(peer, "q");
	must(close(STDIN_FILENO));
	assert_returns(call_accept(listener.fd), STDIN_FILENO);
	assert_returns(getchar(), 'q');
}

static void serve_what_is_passed(int channel)
{
	int fd = receive_descriptor(channel);

	expect_text(fd, "request");
	send_text(fd, "reply");
}

static void passed_connection_outlives_the_senders_copy(void)
{
	int channel[2];

	must(socketpair(AF_UNIX, SOCK_DGRAM, 0, channel));
	pid_t child = child_start(serve_what_is_passed, channel[1]);
	struct pair pair = pair_holding("request");

	pass_descriptor(channel[0], pair.fd);
	must(close(pair.fd));
	expect_text(pair.peer, "reply");
	expect_end(pair.peer);
	child_finish(child);
}

static void assert_urgent_byte_crosses(int from, int to)
{
	char byte = 0;

	send_text(from, "ab");
	assert_returns(send(from, "!", 1, MSG_OOB), 1);
	send_text(from, "cd");
	await_events(to, POLLPRI);
	assert_handed_back(to);
	assert_returns(recv(to, &byte, 1, MSG_OOB), 1);
	assert_int_equal(byte, '!');
	assert_returns(sockatmark(to), 0);
	assert_returns(call_recv(to), 2);
	assert_returns(sockatmark(to), 1);
	/* Once the urgent byte has been read, the receiver may be taken over again. */
	expect_text(to, "cd");
	assert_handed_back(from);
}

static void urgent_data_sent(void)
{
	struct pair pair = pair_open();

	assert_urgent_byte_crosses(pair.fd, pair.peer);
}

static void urgent_data_received(void)
{
	struct pair pair = pair_open();

	assert_fails(recv(pair.fd, &(char){ 0 }, 1, MSG_OOB), EINVAL);
	assert_carried(pair.fd);
	assert_urgent_byte_crosses(pair.peer, pair.fd);
}

static void urgent_data_received_inline(void)
{
	struct pair pair = pair_open();

	set_int_option(pair.fd, SOL_SOCKET, SO_OOBINLINE, 1);
	assert_returns(send(pair.peer, "ab!", 3, MSG_OOB), 3);
	await_events(pair.fd, POLLPRI);
	assert_handed_back(pair.fd);
	expect_text(pair.fd, "ab!");
}

static void urgent_data_raises_sigurg(void)
{
	struct pair pair = pair_open();

	count_signal(SIGURG, SA_RESTART);
	must(fcntl(pair.fd, F_SETOWN, getpid()));
	assert_returns(send(pair.peer, "!", 1, MSG_OOB), 1);
	await(signals_counted() > 0);
}

static void by_fioasync(int fd)
{
	must(ioctl(fd, FIOASYNC, &(int){ 1 }));
}

static void assert_sigio_comes(escape_route *route)
{
	struct pair pair = pair_open();

	count_signal(SIGIO, SA_RESTART);
	hand_back(pair.fd, route);
	must(fcntl(pair.fd, F_SETOWN, getpid()));
	int before = signals_counted();

	send_text(pair.peer, "x");
	await(signals_counted() > before);
}

static void o_async_raises_sigio(void)
{
	assert_sigio_comes(by_o_async);
}

static void fioasync_raises_sigio(void)
{
	assert_sigio_comes(by_fioasync);
}

static void posix_aio_reads(void)
{
	struct pair pair = pair_holding("abc");
	char got[8] = "";
	struct aiocb request = { .aio_fildes = pair.fd, .aio_buf = got, .aio_nbytes = sizeof(got) };

	must(aio_read(&request));
	await(aio_error(&request) != EINPROGRESS);
	assert_returns(aio_return(&request), 3);
	assert_string_equal(got, "abc");
}

static void assert_option_takes_effect(int level, int name, int value)
{
	struct pair pair = pair_holding("kept");

	set_int_option(pair.fd, level, name, value);
	assert_handed_back(pair.fd);
	assert_returns(int_option(pair.fd, level, name), value);
	expect_raw_text(pair.fd, "kept");
	assert_talks(pair.fd, pair.peer);
}

static void unmodelled_options_take_effect(void)
{
	assert_option_takes_effect(SOL_SOCKET, SO_MARK, 7);
	assert_option_takes_effect(SOL_SOCKET, SO_TIMESTAMP, 1);
	assert_option_takes_effect(IPPROTO_TCP, TCP_THIN_LINEAR_TIMEOUTS, 1);
	assert_option_takes_effect(IPPROTO_IP, IP_MINTTL, 2);
}

static void another_congestion_control(void)
{
	struct pair pair = pair_open();
	char name[16] = "";

	must(setsockopt(pair.fd, IPPROTO_TCP, TCP_CONGESTION, "reno", 4));
	assert_handed_back(pair.fd);
	must(getsockopt(pair.fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){ sizeof(name) }));
	assert_string_equal(name, "reno");
}

static void connect_to_no_address_disconnects(void)
{
	struct pair pair = pair_open();

	assert_returns(connect_to(pair.fd, (struct sockaddr_in){ .sin_family = AF_UNSPEC }), 0);
	await_reset(pair.peer);
	struct listener remote = peer_listener();

	assert_returns(connect_to(pair.fd, remote.address), 0);
	assert_talks(pair.fd, peer_accept(remote.fd));
}

static void only_the_one_connection_goes(void)
{
	struct listener listener = tested_listener(BACKLOG);
	struct pair pairs[3];

	for (size_t i = 0; i < COUNT(pairs); i++) {
		pairs[i].peer = peer_queue_on(listener);
		pairs[i].fd = tested_accept(listener.fd);
		if (i == 1)
			hand_back(pairs[i].fd, by_fdopen);
	}
	assert_undisturbed(pairs[0]);
	assert_talks(pairs[1].fd, pairs[1].peer);
	assert_undisturbed(pairs[2]);
}

static void assert_ipv6_socket_goes(struct sockaddr_in6 name, bool ipv4_peer)
{
	int listener = must(socket(AF_INET6, SOCK_STREAM, 0));
	struct sockaddr_in6 after;
	socklen_t length = sizeof(name);

	must(bind(listener, (struct sockaddr *)&name, length));
	must(listen(listener, BACKLOG));
	must(getsockname(listener, (struct sockaddr *)&name, &length));
	int peer = ipv4_peer ? peer_connect(local_endpoint(name.sin6_port)) : peer_connect6(name);
	int fd = must(accept(listener, (struct sockaddr *)&name, &length));

	send_text(peer, "kept");
	await_events(fd, POLLIN);
	hand_back(fd, by_fdopen);
	must(RAW(getpeername, fd, &after, &length));
	assert_memory_equal(&after, &name, sizeof(name));
	expect_raw_text(fd, "kept");
	assert_talks(fd, peer);
}

static void dual_stack_socket(void)
{
	assert_ipv6_socket_goes((struct sockaddr_in6){ .sin6_family = AF_INET6 }, true);
}

static void ipv6_socket(void)
{
	assert_ipv6_socket_goes(
		(struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_addr = placement.local_ipv6 },
		false);
}

static void sendfile_from_a_device(void)
{
	struct pair pair = pair_open();

	send_text(pair.fd, "head");
	/* Linux 6.1 cannot send from /dev/zero. */
	assert_returns(sendfile(pair.fd, must(open("/dev/urandom", O_RDONLY)), NULL, 10), 10);
	expect_text(pair.peer, "head");
	await(unread_bytes(pair.peer) == 10);
}

static const struct suite_case cases[] = {
	CASE(stdio_reads_writes_and_closes),
	CASE(dprintf_follows_earlier_sends),
	CASE(standard_input_and_output),
	CASE(standard_error_by_dup),
	CASE(accept_onto_standard_input),
	CASE(passed_connection_outlives_the_senders_copy),
	CASE(urgent_data_sent),
	CASE(urgent_data_received),
	CASE(urgent_data_received_inline),
	CASE(urgent_data_raises_sigurg),
	CASE(o_async_raises_sigio),
	CASE(fioasync_raises_sigio),
	CASE(posix_aio_reads),
	CASE(unmodelled_options_take_effect),
	CASE(another_congestion_control),
	CASE(connect_to_no_address_disconnects),
	CASE(only_the_one_connection_goes),
	CASE(dual_stack_socket),
	CASE(ipv6_socket),
	CASE(sendfile_from_a_device),
};

GROUP(handback_routes, cases);
