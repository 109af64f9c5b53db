/*
 * Fuzzes the packet path: peers send anything, between a program's calls and the passing of time.
 * Whatever they send at a sequence number is always the same byte, so every read can be checked.
 */
#include "tests/fuzz/harness/bystander.h"
#include "tests/fuzz/packets/packets.h"

struct party parties[REMOTES + 1];
static uint32_t current;

struct party *take_party(bool remote_only)
{
	uint32_t choice = take_below(64);

	if (choice >= 64 - ARRAY_SIZE(parties))
		current = 63 - choice;
	return &parties[remote_only ? current % REMOTES : current];
}

static void choose_options(struct remote *remote)
{
	static const uint16_t sizes[] = { 1460, 1012, 536, 200, 64, 1, 0, 9000, 0xffff };

	remote->offers = OFFER_ALL & ~(take_one_in(2) ? take8() : 0);
	remote->mss = take_from(sizes);
	remote->scale = 7 ^ take_below(16);
}

/* Each letter is a step: the program's Shutdown or Close, or the peer's Ack, Fin or Reset. */
static void end_with(struct party *party)
{
	static const char *const endings[] = { "S",  "SA", "SF", "CF",	"C",
					       "CA", "F",  "FS", "FCA", "R" };

	for (const char *step = take_from(endings); *step; step++) {
		if (*step == 'S')
			program_shut_down(party);
		else if (*step == 'C')
			program_close(party);
		else
			remote_send(party->remote,
				    SEG_ACK | (*step == 'F'   ? SEG_FIN
					       : *step == 'R' ? SEG_RST
							      : 0),
				    0);
		world_settle();
	}
}

/* A handshake from either side, which may stop half way, and then data or an ending. */
static void open_with(struct party *party)
{
	struct remote *remote = party->remote;
	bool active = take_one_in(3);

	choose_options(remote);
	if (active) {
		world.host->neighbours_unknown |= take_one_in(8);
		program_connect(party);
		world_settle();
	} else {
		remote_send(remote, SEG_SYN, 0);
	}
	if (take_one_in(6))
		return;
	world_pass(take_size(18));
	remote_send(remote, SEG_ACK | (take_one_in(16) ? SEG_RST : active ? SEG_SYN : 0), 0);
	program_accept_all();
	if (take_one_in(3))
		end_with(party);
	else
		honest_write(party->honest, take_one_in(2) ? take_size(16) : 20000);
	world_settle();
}

static void end_connection(void)
{
	end_with(take_party(true));
}

static void open_connection(void)
{
	open_with(take_party(true));
}

/* Round trips of good behaviour, which let windows and buffers grow. */
static void behave(void)
{
	struct party *party = take_party(true);
	uint32_t round_trip = take_size(17), length = take_size(16);
	uint8_t flags = SEG_ACK | (take_one_in(4) ? SEG_ECE : 0);

	for (uint32_t rounds = 1 + take_below(8); rounds; rounds--) {
		honest_write(party->honest, length);
		world_pass(round_trip);
		party->remote->received = party->remote->host_next;
		remote_send(party->remote, flags, 0);
	}
}

static action_fn *const actions[] = {
	send_crafted,	   send_crafted,  send_crafted,	 send_acks,	send_acks,
	send_spaced_sacks, send_bulk,	  send_mangled,	 send_raw,	send_error,
	send_flood,	   behave,	  program_write, program_write, program_read,
	program_call,	   program_call,  world_wait,	 world_wait,	open_connection,
	end_connection,	   world_trouble,
};

/* At times the next step comes in the same burst, or before the daemons have run. */
static void after_step(void)
{
	if (!take_one_in(4))
		world_settle();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	input_begin(data, size);
	world_begin();
	bystander_begin();
	memset(parties, 0, sizeof(parties));
	for (uint16_t i = 0; i < REMOTES; i++)
		parties[i].remote = remote_create(FIRST_STATION + i / 4, i & 1, 1000 + i,
						  SERVER_PORT + i / 2 % SERVERS);
	program_begin();
	for (current = 3; current;)
		open_with(&parties[--current]);

	input_play(actions, ARRAY_SIZE(actions), after_step);

	bystander_finish();
	program_check_recovery(take_party(true));
	program_check_timeouts();
	world_end();
	return 0;
}
