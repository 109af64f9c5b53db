/* What getsockopt() reports: settings from every source, and the facts in TCP_INFO. */
#include "../suite.h"

#include <linux/filter.h>
#include <linux/sock_diag.h>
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

static void low_water_mark_is_inherited(void)
{
	struct listener listener = tested_listener(BACKLOG);

	set_int_option(listener.fd, SOL_SOCKET, SO_RCVLOWAT, 2);
	peer_queue_on(listener);
	assert_returns(int_option(must(call_accept(listener.fd)), SOL_SOCKET, SO_RCVLOWAT), 2);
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
	assert_in_range(info.tcpi_rtt, 1, WAIT_LIMIT_MS * 1000);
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

static void corked_bytes_are_unsent_at_once(void)
{
	struct pair pair = pair_open();
	int64_t start = now_ms();
	int unsent = 0;

	assert_returns(send(pair.fd, "abc", 3, MSG_MORE), 3);
	must(ioctl(pair.fd, SIOCOUTQNSD, &unsent));
	assert_true(unsent == 3 || now_ms() - start >= 190);
}

static void info_counts_the_syn_and_each_fin(void)
{
	struct pair pair = pair_holding("abc");

	must(shutdown(pair.fd, SHUT_WR));
	assert_int_not_equal(tcp_info_of(pair.fd).tcpi_state, TCP_ESTABLISHED);
	await(long_info_of(pair.fd).bytes_acked == 1u + placement.tested_connects);
	peer_finishes(pair);
	assert_int_equal(long_info_of(pair.fd).bytes_received, 4);
}

static void info_tells_how_long_each_direction_has_been_idle(void)
{
	const int tick = 10; /* the kernel's longest */
	struct pair pair = pair_open();
	int64_t start = now_ms();

	send_text(pair.fd, "abc");
	expect_text(pair.peer, "abc");
	usleep(TIMEOUT_MS * 1000);
	int64_t middle = now_ms();

	/* A stack may read its clock, lose the CPU, and only then find the segment. */
	usleep(TIMEOUT_MS * 1000);
	deliver(pair, "d");
	usleep(TIMEOUT_MS * 1000);
	struct tcp_info info = tcp_info_of(pair.fd);

	assert_in_range(info.tcpi_last_data_recv, TIMEOUT_MS - tick, now_ms() - middle + tick);
	assert_in_range(info.tcpi_last_ack_recv, TIMEOUT_MS - tick, now_ms() - middle + tick);
	assert_in_range(info.tcpi_last_data_sent, 2 * TIMEOUT_MS,
			now_ms() - start + tick + info.tcpi_rtt / 1000);
}

static void memory_info_describes_both_queues(void)
{
	struct pair pair = pair_holding("abc");
	uint32_t figures[SK_MEMINFO_VARS];

	stream_fill(pair.fd, 0);
	must(getsockopt(pair.fd, SOL_SOCKET, SO_MEMINFO, figures, &(socklen_t){ sizeof(figures) }));
	assert_in_range(figures[SK_MEMINFO_RMEM_ALLOC], 3, figures[SK_MEMINFO_RCVBUF]);
	assert_true(figures[SK_MEMINFO_WMEM_QUEUED] >= (uint32_t)queued_bytes(pair.fd));
	assert_true(figures[SK_MEMINFO_WMEM_QUEUED] >= figures[SK_MEMINFO_SNDBUF] / 2);
	assert_int_equal(figures[SK_MEMINFO_RCVBUF], int_option(pair.fd, SOL_SOCKET, SO_RCVBUF));
	assert_true(figures[SK_MEMINFO_SNDBUF] > 16384);
	assert_carried(pair.fd);
}

static void peer_name_option_outlives_a_reset(void)
{
	struct pair pair = pair_open();
	struct sockaddr_in expected = peer_name(pair.fd), name;

	peer_resets(pair);
	must(getsockopt(pair.fd, SOL_SOCKET, SO_PEERNAME, &name, &(socklen_t){ sizeof(name) }));
	assert_same_endpoint(name, expected);
}

static void connection_has_a_cpu_a_window_and_a_path(void)
{
	struct pair pair = pair_holding("abc");

	assert_in_range(int_option(pair.fd, SOL_SOCKET, SO_INCOMING_CPU), 0,
			sysconf(_SC_NPROCESSORS_CONF) - 1);
	assert_in_range(int_option(pair.fd, IPPROTO_TCP, TCP_WINDOW_CLAMP), 16384,
			int_option(pair.fd, SOL_SOCKET, SO_RCVBUF));
	assert_int_equal(int_option(pair.fd, IPPROTO_IP, IP_MTU), tcp_info_of(pair.fd).tcpi_pmtu);
}

static void zerocopy_receive_leaves_a_few_bytes_to_recv(void)
{
	struct pair pair = pair_holding("abc");
	struct tcp_zerocopy_receive request = { 0 };

	must(getsockopt(pair.fd, IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE, &request,
			&(socklen_t){ sizeof(request) }));
	assert_int_equal(request.length, 0);
	assert_int_equal(request.recv_skip_hint, 3);
	expect_text(pair.fd, "abc");
	assert_undisturbed(pair);
}

/* Reading the first filter back takes eight times the room that its length says. */
static void long_filter_can_be_replaced(void)
{
	struct sock_filter steps[60];
	const struct sock_fprog filter = { COUNT(steps), steps };
	int fd = tested_socket(0);

	for (size_t i = 0; i < COUNT(steps); i++)
		steps[i] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, UINT32_MAX);
	for (int i = 0; i < 2; i++)
		must(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)));
}

static void time_out_survives_an_option_and_urgent_data(void)
{
	struct pair pair = pair_open();

	deliver(pair, "unread");
	stream_fill(pair.fd, 0);
	set_int_option(pair.fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1);
	await_events(pair.fd, POLLERR);
	set_int_option(pair.fd, SOL_SOCKET, SO_PRIORITY, 3);
	assert_returns(int_option(pair.fd, SOL_SOCKET, SO_PRIORITY), 3);
	expect_text(pair.fd, "unread");
	assert_fails(send(pair.fd, "!", 1, MSG_OOB | MSG_NOSIGNAL), ETIMEDOUT);
}

static void fast_open_is_refused_on_a_connection(void)
{
	struct pair pair = pair_open();

	assert_fails(send(pair.fd, "!", 1, MSG_FASTOPEN), EISCONN);
	assert_undisturbed(pair);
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
	CASE(low_water_mark_is_inherited),
	CASE(set_on_a_listener),
	CASE(accepted_socket_does_not_change_its_listener),
	CASE(inherited_zero_linger_resets),
	CASE(bad_values_are_refused),
	CASE(maxseg_before_connect_bounds_both_ends),
	CASE(info_describes_an_established_connection),
	CASE(info_counts_bytes),
	CASE(info_counts_unsent_bytes),
	CASE(corked_bytes_are_unsent_at_once),
	CASE(info_counts_the_syn_and_each_fin),
	CASE(info_tells_how_long_each_direction_has_been_idle),
	CASE(memory_info_describes_both_queues),
	CASE(peer_name_option_outlives_a_reset),
	CASE(connection_has_a_cpu_a_window_and_a_path),
	CASE(zerocopy_receive_leaves_a_few_bytes_to_recv),
	CASE(long_filter_can_be_replaced),
	CASE(time_out_survives_an_option_and_urgent_data),
	CASE(fast_open_is_refused_on_a_connection),
	CASE(info_follows_an_orderly_close),
	CASE(info_shows_a_pending_connect_and_a_reset),
	CASE(info_of_a_listener_counts_its_queue),
	CASE(info_fits_a_short_buffer),
	CASE(congestion_control_can_be_set_to_what_it_is),
};

GROUP(option_values, cases);
