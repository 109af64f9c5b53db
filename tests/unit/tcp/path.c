/* IPv6, ICMP errors, and routes that change. */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "common/wire/headers.h"
#include "tests/unit/rig/scene.h"

#define ICMP_BYTES 8
#define GATEWAY 9

static int in_ipv6(void **state)
{
	in_closed(state);
	host_use_ipv6(scene.host);
	scene.peer = peer_make(scene.host, CLIENT_PORT, SERVER_PORT);
	scene.peer.mss = 1440;
	scene_establish();
	return 0;
}

static void put_sum(uint8_t *field, uint64_t start, const uint8_t *bytes, size_t length)
{
	uint16_t sum = 0;

	memcpy(field, &sum, sizeof(sum));
	sum = (uint16_t)~checksum_fold(checksum_add(start, bytes, length));
	memcpy(field, &sum, sizeof(sum));
}

/* Sends an ICMP error from the peer, about the host's segment at @seq. */
static void send_icmp(uint8_t type, uint8_t code, uint32_t mtu, uint32_t seq)
{
	const struct segment quoted = { .tuple = tuple_reversed(&scene.peer.tuple),
					.seq = scene.peer.host_isn + seq };
	uint32_t quote = header_bytes_to(&scene.host->address), ip_bytes = quote - TCP_BYTES;
	uint32_t length = ICMP_BYTES + quote;
	struct frame inner, frame;
	uint8_t *ip = frame.bytes + ETHERNET_BYTES, *icmp = ip + ip_bytes;
	uint64_t pseudo_sum = 0;

	frame_build(&inner, &scene.host->shm->interfaces[0].mac, &quoted);
	peer_build(&scene.peer, (struct step){ .length = length - TCP_BYTES - TIMESTAMP_BYTES + 8 },
		   &frame);
	memset(icmp, 0, length + 8);
	icmp[0] = type;
	icmp[1] = code;
	memcpy(icmp + 4, &(uint32_t){ htonl(mtu) }, sizeof(mtu));
	memcpy(icmp + ICMP_BYTES, inner.bytes + ETHERNET_BYTES, quote);
	if (ip_bytes == IPV6_BYTES) {
		((struct ipv6_header *)ip)->protocol = IPPROTO_ICMPV6;
		pseudo_sum = ipv6_pseudo_sum((struct ipv6_header *)ip, length + 8);
	} else {
		((struct ipv4_header *)ip)->protocol = IPPROTO_ICMP;
		put_sum(ip + offsetof(struct ipv4_header, checksum), 0, ip, ip_bytes);
	}
	put_sum(icmp + 2, pseudo_sum, icmp, length + 8);
	host_receive(scene.host, &(struct rx_frame){ frame.bytes, frame.length }, 1);
}

TEST_IN(ipv6, segments_leave_room_for_the_longer_header)
{
	assert_int_equal(scene.peer.last.mss, 1440);
	SEND(ACK, 1, 1, 100);
	assert_int_equal(sock_read(scene.sock, MIB), 100);
	sock_write(scene.sock, 1500);
	EXPECT(ACK, 1, 101, 1428);
	EXPECT(ACK, 1429, 101, 72);
}

TEST_IN(ipv6, addresses_that_differ_only_at_the_front_are_other_connections)
{
	struct peer other = scene.peer;

	other.tuple.local.words[1] = 1;
	peer_send(&other, ACK, 1, 1, 10);
	other.tuple.local = station_address(PEER_STATION);
	other.tuple.remote = station_address(1);
	peer_send(&other, ACK, 1, 1, 10);
	assert_int_equal(sock_unread(scene.sock), 0);
	assert_stat(frames_to_kernel, 2);
}

TEST_IN(established, a_smaller_path_mtu_is_used_at_once_and_for_ten_minutes)
{
	sock_write(scene.sock, MSS);
	EXPECT(ACK, 1, 1, MSS);
	send_icmp(ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, 652, 1);
	EXPECT(ACK, 1, 1, 600);
	EXPECT(ACK, 601, 1, 400);
	SEND(ACK, 1, 1001);
	assert_int_equal(sock_info(scene.sock).tcpi_pmtu, 652);

	struct peer next = peer_make(scene.host, CLIENT_PORT + 1, SERVER_PORT);

	scene_handshake(&next);
	assert_int_equal(sock_info(sock_accept(scene.listener)).tcpi_snd_mss, 600);
	SILENCE(600 * SECOND);
	assert_int_equal(sock_info(scene.sock).tcpi_snd_mss, MSS);
}

TEST_IN(established, an_ipv4_path_below_the_floor_needs_the_kernels_fragments)
{
	scene.host->kernel_rebuilds = true;
	sock_write(scene.sock, MSS);
	EXPECT(ACK, 1, 1, MSS);
	send_icmp(ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, 400, 1);
	assert_stat(handed_back_route, 1);
}

TEST_IN(ipv6, the_path_mtu_never_falls_below_1280)
{
	sock_write(scene.sock, 1300);
	EXPECT(ACK, 1, 1, 1300);
	send_icmp(ICMP6_PACKET_TOO_BIG, 0, 100, 1);
	EXPECT(ACK, 1, 1, 1208);
	EXPECT(ACK, 1209, 1, 92);
}

TEST_IN(established, an_error_about_bytes_that_are_not_in_flight_is_ignored)
{
	sock_write(scene.sock, MSS);
	EXPECT(ACK, 1, 1, MSS);
	send_icmp(ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, 652, 0);
	send_icmp(ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, 652, 1 + MSS);
	assert_stat(path_mtu_reductions, 0);
}

TEST_IN(syn_sent, an_unreachable_network_ends_a_handshake)
{
	send_icmp(ICMP_DEST_UNREACH, ICMP_NET_UNREACH, 0, 1);
	assert_state(CONN_SYN_SENT);
	send_icmp(ICMP_DEST_UNREACH, ICMP_NET_UNREACH, 0, 0);
	assert_ended(scene.sock, ENETUNREACH);
}

TEST_IN(established, an_open_connection_reports_an_icmp_error_only_if_it_times_out)
{
	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 1, 10);
	host_advance(scene.host, SECOND);
	send_icmp(ICMP_DEST_UNREACH, ICMP_HOST_UNREACH, 0, 1);
	assert_state(CONN_ESTABLISHED);
	host_advance(scene.host, AGES);
	host_discard_frames(scene.host);
	assert_ended(scene.sock, EHOSTUNREACH);
}

TEST_IN(established, an_open_connection_follows_its_route)
{
	const struct mac gateway = station_mac(GATEWAY);
	struct frame *frame;

	scene.host->detour =
		(struct route){ ROUTE_NETDEV, scene.host->address, station_address(GATEWAY), 752 };
	stack_routes_changed(&scene.host->stack);
	sock_write(scene.sock, MSS);
	host_run(scene.host);
	frame = list_first(&scene.host->sent, struct frame, link);
	require(frame);
	assert_memory_equal(frame->bytes, &gateway, sizeof(gateway));
	assert_int_equal(frame->length, ETHERNET_BYTES + 752);
	host_discard_frames(scene.host);

	scene.host->kernel_rebuilds = true;
	scene.host->detour.kind = ROUTE_ELSEWHERE;
	stack_routes_changed(&scene.host->stack);
	assert_stat(handed_back_route, 1);
}
