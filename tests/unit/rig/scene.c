#include "tests/unit/rig/scene.h"

struct scene scene;

int in_closed(void **state UNUSED)
{
	scene = (struct scene){ .host = host_create(1, 1) };
	scene.app = app_create(scene.host);
	scene.peer = peer_make(scene.host, CLIENT_PORT, SERVER_PORT);
	host_run(scene.host);
	return 0;
}

int scene_end(void **state UNUSED)
{
	SILENCE(0);
	host_destroy(scene.host);
	return 0;
}

int in_listen(void **state)
{
	in_closed(state);
	scene.listener = app_listen(scene.app, SERVER_PORT, BACKLOG);
	return 0;
}

void scene_connect(void)
{
	scene.peer.tuple.local_port = htons(SERVER_PORT);
	scene.peer.tuple.remote_port = htons(CLIENT_PORT);
	scene.sock = app_connect(scene.app, CLIENT_PORT, &scene.peer.tuple.local, SERVER_PORT);
}

void scene_expect_segments_at(uint32_t seq, uint32_t ack, uint32_t count, const char *file,
			      int line)
{
	for (uint32_t i = 0; i < count; i++)
		peer_expect_at(&scene.peer, (struct step){ ACK, seq + i * MSS, ack, MSS }, file,
			       line);
}

int in_syn_sent(void **state)
{
	in_closed(state);
	scene_connect();
	EXPECT(SYN);
	return 0;
}

int in_syn_received(void **state)
{
	in_listen(state);
	SEND(SYN);
	EXPECT(SYN_ACK, 0, 1);
	return 0;
}

void scene_handshake(struct peer *peer)
{
	peer_send(peer, SYN);
	peer_expect(peer, SYN_ACK, 0, 1);
	expect_silence(peer->host, RTT);
	peer_send(peer, ACK, 1, 1);
}

void scene_establish(void)
{
	scene.listener = app_listen(scene.app, SERVER_PORT, BACKLOG);
	scene_handshake(&scene.peer);
	scene.sock = sock_accept(scene.listener);
	require(scene.sock);
}

int in_established(void **state)
{
	in_closed(state);
	scene_establish();
	return 0;
}

int in_fin_wait_1(void **state)
{
	in_established(state);
	sock_request(scene.sock, REQUEST_SHUT_WRITE);
	EXPECT(FIN_ACK, 1, 1);
	assert_state(CONN_FIN_WAIT_1);
	return 0;
}

int in_fin_wait_2(void **state)
{
	in_fin_wait_1(state);
	SEND(ACK, 1, 2);
	assert_state(CONN_FIN_WAIT_2);
	return 0;
}

int in_closing(void **state)
{
	in_fin_wait_1(state);
	SEND(FIN_ACK, 1, 1);
	EXPECT(ACK, 2, 2);
	assert_state(CONN_CLOSING);
	return 0;
}

int in_time_wait(void **state)
{
	in_fin_wait_2(state);
	SEND(FIN_ACK, 1, 2);
	EXPECT(ACK, 2, 2);
	assert_stat(connections_time_wait, 1);
	return 0;
}

int in_close_wait(void **state)
{
	in_established(state);
	SEND(FIN_ACK, 1, 1);
	EXPECT(ACK, 1, 2);
	assert_state(CONN_CLOSE_WAIT);
	return 0;
}

int in_last_ack(void **state)
{
	in_close_wait(state);
	sock_request(scene.sock, REQUEST_SHUT_WRITE);
	EXPECT(FIN_ACK, 1, 2);
	assert_state(CONN_LAST_ACK);
	return 0;
}
