/* What getsockopt() reports: settings from every source, and the facts in TCP_INFO. */
#include "../suite.h"

#include <linux/sockios.h>

/* glibc's struct tcp_info stops short of these. */
struct long_info {
	struct tcp_info start;
	uint64_t pacing_rates[2];
	uint64_t bytes_acked;
	uint64_t bytes_received;
	uint32_t segments[2];
	uint32_t unsent;
};

static struct long_info long_info_of(int fd)
{
	struct long_info info = { 0 };

	must(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }));
	return info;
}

static void set_on_a_connection(void)
{
	struct pair pair = pair_open();

	settings_apply(pair.fd);
	assert_undisturbed(pair);
	assert_settings(pair.fd);
}

static void set_before_connect(void)
{
	struct listener remote = peer_listener();
	int fd = tested_socket(0);

	settings_apply(fd);
	must(connect_to(fd, remote.address));
	assert_undisturbed((struct pair){ fd, peer_accept(remote.fd) });
	assert_settings(fd);
}

static void assert_inherits(struct listener listener)
{
	int peer = peer_queue_on(listener);
	int fd = tested_accept(listener.fd);

	assert_settings(fd);
	assert_undisturbed((struct pair){ fd, peer });
}

static void set_before_listen(void)
{
	struct listener listener = tested_bound();

	settings_apply(listener.fd);
	must(listen(listener.fd, BACKLOG));
	assert_inherits(listener);
}

static void set_on_a_listener(void)
{
	struct listener listener = tested_listener(BACKLOG);

	settings_apply(listener.fd);
	assert_inherits(listener);
	assert_settings(listener.fd);
}

static void accepted_socket_does_not_change_its_listener(void)
{
	struct listener listener = tested_listener(BACKLOG);

	peer_queue_on(listener);
	settings_apply(tested_accept(listener.fd));
	peer_queue_on(listener);
	assert_returns(int_option(tested_accept(listener.fd), IPPROTO_TCP, TCP_NODELAY), 0);
	assert_returns(int_option(listener.fd, SOL_SOCKET, SO_KEEPALIVE), 0);
}

static void inherited_zero_linger_resets(void)
{
	struct listener listener = tested_listener(BACKLOG);

	set_linger(listener.fd, 0);
	int peer = peer_queue_on(listener);

	must(close(tested_accept(listener.fd)));
	assert_fails(call_recv(peer), ECONNRESET);
}

static void bad_values_are_refused(void)
{
	struct pair pair = pair_open();
	int zero = 0;

	assert_fails(setsockopt(pair.fd, IPPROTO_TCP, TCP_NODELAY, &zero, 1), EINVAL);
	assert_fails(setsockopt(pair.fd, IPPROTO_TCP, TCP_NODELAY, NULL, sizeof(int)), EFAULT);
	assert_fails(setsockopt(pair.fd, IPPROTO_TCP, TCP_KEEPIDLE, &zero, sizeof(int)), EINVAL);
	assert_fails(setsockopt(pair.fd, SOL_SOCKET, SO_LINGER, &zero, sizeof(int)), EINVAL);
	assert_fails(setsockopt(pair.fd, SOL_SOCKET, 9999, &zero, sizeof(int)), ENOPROTOOPT);
	assert_undisturbed(pair);
}

static void maxseg_before_connect_bounds_both_ends(void)
{
	struct listener remote = peer_listener();
	int fd = tested_socket(0);

	set_int_option(fd, IPPROTO_TCP, TCP_MAXSEG, 700);
	must(connect_to(fd, remote.address));
	assert_in_range(int_option(fd, IPPROTO_TCP, TCP_MAXSEG), 660, 700);
	assert_in_range(int_option(peer_accept(remote.fd), IPPROTO_TCP, TCP_MAXSEG), 660, 700);
	assert_carried(fd);
}

static void info_describes_an_established_connection(void)
{
	struct pair pair = pair_open();

	assert_talks(pair.fd, pair.peer);
	await(tcp_info_of(pair.fd).tcpi_unacked == 0);
	struct tcp_info info = tcp_info_of(pair.fd);

	assert_int_equal(info.tcpi_state, TCP_ESTABLISHED);
	assert_int_equal(info.tcpi_snd_mss, int_option(pair.fd, IPPROTO_TCP, TCP_MAXSEG));
	assert_in_range(info.tcpi_snd_mss, 536, info.tcpi_pmtu - 40);
	assert_in_range(info.tcpi_rtt, 1, PATIENCE_MS * 1000);
	assert_true(info.tcpi_rto > info.tcpi_rtt);
	assert_true(info.tcpi_snd_cwnd > 0);
	assert_true(info.tcpi_options & TCPI_OPT_WSCALE);
	assert_int_equal(info.tcpi_snd_wscale, tcp_info_of(pair.peer).tcpi_rcv_wscale);
	assert_carried(pair.fd);
}

static void info_counts_bytes(void)
{
	struct pair pair = pair_open();
	struct long_info before = long_info_of(pair.fd);

	stream_send(pair.fd, 0, 30000);
	stream_expect(pair.peer, 0, 30000);
	deliver(pair, "12345");
	await(long_info_of(pair.fd).bytes_acked - before.bytes_acked == 30000);
	assert_int_equal(long_info_of(pair.fd).bytes_received - before.bytes_received, 5);
}

static void info_counts_unsent_bytes(void)
{
	struct pair pair = pair_open();
	int unsent = 0;

	stream_fill(pair.fd, 0);
	await(must(ioctl(pair.fd, SIOCOUTQNSD, &unsent)) == 0 && unsent == queued_bytes(pair.fd) &&
	      unsent == (int)long_info_of(pair.fd).unsent);
	assert_true(unsent > 0);
}

#define await_state(fd, state) await(tcp_info_of(fd).tcpi_state == (state))

static void info_follows_an_orderly_close(void)
{
	struct pair pair = pair_open();

	must(shutdown(pair.fd, SHUT_WR));
	await_state(pair.fd, TCP_FIN_WAIT2);
	await_state(pair.peer, TCP_CLOSE_WAIT);
	must(shutdown(pair.peer, SHUT_WR));
	await_state(pair.fd, TCP_CLOSE);
	await_state(pair.peer, TCP_CLOSE);
}

static void info_shows_a_pending_connect_and_a_reset(void)
{
	struct pair pair = pair_open();

	peer_resets(pair);
	assert_int_equal(tcp_info_of(pair.fd).tcpi_state, TCP_CLOSE);
	assert_int_equal(tcp_info_of(tested_connect_start(peer_full_listener().address)).tcpi_state,
			 TCP_SYN_SENT);
}

static void info_of_a_listener_counts_its_queue(void)
{
	struct listener listener = tested_listener(BACKLOG);

	peer_connect(listener.address);
	peer_connect(listener.address);
	await(tcp_info_of(listener.fd).tcpi_unacked == 2);
	assert_int_equal(tcp_info_of(listener.fd).tcpi_state, TCP_LISTEN);
	assert_int_equal(tcp_info_of(listener.fd).tcpi_sacked, BACKLOG);
}

static void info_fits_a_short_buffer(void)
{
	unsigned char bytes[2] = { 0, 0x55 };
	socklen_t length = 1;

	must(getsockopt(pair_open().fd, IPPROTO_TCP, TCP_INFO, bytes, &length));
	assert_int_equal(length, 1);
	assert_int_equal(bytes[0], TCP_ESTABLISHED);
	assert_int_equal(bytes[1], 0x55);
}

static void congestion_control_can_be_set_to_what_it_is(void)
{
	struct pair pair = pair_open();
	char name[16] = "";

	must(getsockopt(pair.fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){ sizeof(name) }));
	must(setsockopt(pair.fd, IPPROTO_TCP, TCP_CONGESTION, name, strlen(name)));
	assert_undisturbed(pair);
}

static const struct suite_case cases[] = {
	CASE(set_on_a_connection),
	CASE(set_before_connect),
	CASE(set_before_listen),
	CASE(set_on_a_listener),
	CASE(accepted_socket_does_not_change_its_listener),
	CASE(inherited_zero_linger_resets),
	CASE(bad_values_are_refused),
	CASE(maxseg_before_connect_bounds_both_ends),
	CASE(info_describes_an_established_connection),
	CASE(info_counts_bytes),
	CASE(info_counts_unsent_bytes),
	CASE(info_follows_an_orderly_close),
	CASE(info_shows_a_pending_connect_and_a_reset),
	CASE(info_of_a_listener_counts_its_queue),
	CASE(info_fits_a_short_buffer),
	CASE(congestion_control_can_be_set_to_what_it_is),
};

GROUP(option_values, cases);
