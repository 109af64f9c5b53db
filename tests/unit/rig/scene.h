/* A fixture for each TCP state: one host, one program, one socket and a scripted peer. */
#ifndef RIG_SCENE_H
#define RIG_SCENE_H

#include <errno.h>

#include "slowpath/tcp/conn.h"
#include "tests/unit/rig/peer.h"

#define SERVER_PORT 80
#define CLIENT_PORT 40000
#define BACKLOG 2

/* The payload of a full segment, the handshake's round trip, and the time-out that follows. */
#define MSS 1000
#define RTT (10 * MILLISECOND)
#define RTO (RTT + MIN_RTO)

/* Long enough for any timer to show itself. */
#define AGES (3600 * SECOND)

extern struct scene {
	struct host *host;
	struct app *app;
	struct sock *listener, *sock;
	struct peer peer;
} scene;

/* No data has been sent in any of these. Each but the first three comes from a passive open. */
int in_closed(void **state);
int in_listen(void **state);
int in_syn_sent(void **state);
int in_syn_received(void **state);
int in_established(void **state);
int in_fin_wait_1(void **state);
int in_fin_wait_2(void **state);
int in_closing(void **state);
int in_time_wait(void **state);
int in_close_wait(void **state);
int in_last_ack(void **state);
int scene_end(void **state);

/* Each test ends with no segment unexamined, and with nothing leaked. */
#define TEST_IN(state, name) TEST_WITH(name, in_##state, scene_end)

/* Takes @peer through a handshake with a listener. */
void scene_handshake(struct peer *peer);
/* Listens with the program's present settings, and accepts the scene's peer as it is now. */
void scene_establish(void);
void scene_connect(void);

#define SEND(...) peer_send(&scene.peer, __VA_ARGS__)
#define EXPECT(...) peer_expect(&scene.peer, __VA_ARGS__)
#define SILENCE(duration) expect_silence(scene.host, duration)

/* Nothing comes until exactly @delay has passed, and then this. */
#define EXPECT_AFTER(delay, ...)                                             \
	do {                                                                 \
		assert_int_equal(host_await_frame(scene.host, AGES), delay); \
		EXPECT(__VA_ARGS__);                                         \
	} while (0)

/* @count full segments from @seq on, which acknowledge @ack. */
#define EXPECT_RUN(seq, ack, count)                            \
	for (uint32_t nth = 0; nth < (uint32_t)(count); nth++) \
	EXPECT(ACK, (seq) + nth * MSS, ack, MSS)

#define assert_state(state) assert_int_equal(sock_info(scene.sock).tcpi_state, state)
#define assert_stat(name, value) assert_int_equal(host_stat(scene.host, name), value)

#define assert_ended(sock, errno_value)                                 \
	do {                                                            \
		assert_true(sock_has(sock, STATUS_ENDED));              \
		assert_int_equal((sock)->endpoint->error, errno_value); \
	} while (0)

#endif
