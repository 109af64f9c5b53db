#include "tests/fuzz/harness/bystander.h"

#include "tests/fuzz/harness/honest.h"
#include "tests/fuzz/harness/remote.h"

#define STATION 9

static struct remote *peer;
static struct honest *served;

struct app *bystander_begin(void)
{
	struct app *app = app_create(world.host);
	struct sock *listener = app_listen(app, BYSTANDER_PORT, 2);

	peer = remote_create(STATION, false, BYSTANDER_PORT + 1, BYSTANDER_PORT);
	peer->auto_ack = true;
	remote_send(peer, SEG_SYN, 0);
	served = honest_track(sock_accept(listener));
	require(honest_is_usable(served));
	sock_close(listener);
	world_settle();
	return app;
}

static void talk(uint32_t length)
{
	honest_read(served, STREAM_MAX);
	remote_send(peer, SEG_ACK, length % 1400);
	honest_write(served, length);
}

void bystander_talk(void)
{
	talk(take_size(14));
}

static bool all_arrived(void)
{
	return served->sock->endpoint->rx_consumed == peer->next &&
	       peer->received - served->first_seq == served->sock->bytes_written;
}

void bystander_finish(void)
{
	world_calm();
	talk(100);
	/* A stalled network device may have made the timers back off. */
	for (uint64_t wait = MILLISECOND; !all_arrived(); wait *= 2) {
		require(wait < 600 * SECOND);
		world_pass(wait);
		honest_read(served, STREAM_MAX);
	}
	require(served->sock->endpoint->status == STATUS_CONNECTED);
}
