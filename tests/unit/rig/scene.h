/* A fixture for each TCP state: one host, one program, one socket and a scripted peer. */
#ifndef RIG_SCENE_H
#define RIG_SCENE_H

#include <errno.h>

#include "slowpath/tcp/conn.h"
#include "tests/unit/rig/peer.h"

#define SERVER_PORT 80
#define CLIENT_PORT 40000
#define BACKLOG 2

/* The payload of a full segment, the handshake's RTT, and the RTO that results from it. */
#define MSS 1000
#define RTT (10 * MILLISECOND)
#define RTO (RTT + MIN_RTO)

/* Long enough for any timer to expire. */
#define AGES (3600 * SECOND)

extern struct scene {
	struct host *host;
	struct app *app;
	struct sock *listener, *sock;
	struct peer peer;
} scene;

/*
 * No data has been sent in any of these states. Each but the first three comes from a passive open.
 */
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

/* A test that starts in @state. It fails if it leaves a segment unexamined, or leaks anything. */
#define TEST_IN(state, name) TEST_WITH(name, in_##state, scene_end)

/* Takes @peer through a handshake with a listener. */
void scene_handshake(struct peer *peer);
/*
 * Listens with the program's current settings, and accepts a connection from scene.peer with its
 * current options.
 */
void scene_establish(void);
/* Starts an active open to scene.peer. */
void scene_connect(void);

#define SEND(...) peer_send(&scene.peer, __VA_ARGS__)
#define EXPECT(...) peer_expect(&scene.peer, __VA_ARGS__)
#define SILENCE(duration) expect_silence(scene.host, duration)

/* Asserts that the next segment comes after exactly @delay, and is the given one. */
#define EXPECT_AFTER(delay, ...)                                             \
	do {                                                                 \
		assert_int_equal(host_await_frame(scene.host, AGES), delay); \
		EXPECT(__VA_ARGS__);                                         \
	} while (0)

/* Expects @count full segments from @seq on, which acknowledge @ack. */
#define EXPECT_SEGMENTS(seq, ack, count) \
	scene_expect_segments_at(seq, ack, count, __FILE__, __LINE__)
void scene_expect_segments_at(uint32_t seq, uint32_t ack, uint32_t count, const char *file,
			      int line);

#define assert_state(state) assert_int_equal(sock_info(scene.sock).tcpi_state, state)
#define assert_stat(name, value) assert_int_equal(host_stat(scene.host, name), value)

#define assert_ended(sock, errno_value)                                 \
	do {                                                            \
		assert_true(sock_has(sock, STATUS_ENDED));              \
		assert_int_equal((sock)->endpoint->error, errno_value); \
	} while (0)

#endif
