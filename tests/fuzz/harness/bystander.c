#include "tests/fuzz/harness/bystander.h"

#include "tests/fuzz/harness/honest.h"
#include "tests/fuzz/harness/remote.h"

#define STATION 9

static struct remote *peer;
static struct honest *served, *pair[2];

struct app *bystander_begin(void)
{
	struct app *app = app_create(world.host);
	struct sock *listener = app_listen(app, BYSTANDER_PORT, 2);

	peer = remote_create(STATION, false, BYSTANDER_PORT + 1, BYSTANDER_PORT);
	peer->auto_ack = true;
	remote_send(peer, SEG_SYN, 0);
	served = honest_track(sock_accept(listener));
	pair[0] = honest_track(
		app_connect(app, BYSTANDER_PORT + 2, &world.host->address, BYSTANDER_PORT));
	pair[1] = honest_track(sock_accept(listener));
	require(honest_is_usable(served) && honest_is_usable(pair[0]) && honest_is_usable(pair[1]));
	sock_close(listener);
	world_settle();
	return app;
}

static void read_all(void)
{
	honest_read(served, STREAM_MAX);
	honest_read(pair[0], STREAM_MAX);
	honest_read(pair[1], STREAM_MAX);
}

static void talk(uint32_t length)
{
	read_all();
	remote_send(peer, SEG_ACK, length % 1400);
	honest_write(served, length);
	honest_write(pair[0], length);
	honest_write(pair[1], length / 2);
}

void bystander_talk(void)
{
	talk(take_size(14));
}

static bool all_arrived(void)
{
	return served->sock->endpoint->rx_consumed == peer->next &&
	       peer->received - served->first_seq == served->sock->bytes_written &&
	       pair[0]->sock->bytes_read == pair[1]->sock->bytes_written &&
	       pair[1]->sock->bytes_read == pair[0]->sock->bytes_written;
}

void bystander_finish(void)
{
	world_calm();
	talk(100);
	/* A stalled network device may have made the timers back off. */
	for (uint64_t wait = MILLISECOND; !all_arrived(); wait *= 2) {
		require(wait < 600 * SECOND);
		world_pass(wait);
		read_all();
	}
	require(served->sock->endpoint->status == STATUS_CONNECTED);
	for (int side = 0; side < 2; side++)
		require(pair[side]->sock->endpoint->status == (STATUS_CONNECTED | STATUS_LOCAL));
}
