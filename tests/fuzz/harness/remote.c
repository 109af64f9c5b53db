#include "tests/fuzz/harness/remote.h"

static struct remote remotes[16];
static uint32_t remote_count;

void remotes_forget_all(void)
{
	remote_count = 0;
}

struct remote *remote_create(uint8_t station, bool v6, uint16_t port, uint16_t host_port)
{
	require(remote_count < ARRAY_SIZE(remotes));
	remotes[remote_count] = (struct remote){
		.tuple = { world_address(HOST_STATION, v6), world_address(station, v6),
			   htons(host_port), htons(port) },
		.offers = OFFER_ALL,
		.scale = 7,
		.mss = 1460,
		.window = 0xffff,
		.next = world.origin + (1u << 31),
	};
	return &remotes[remote_count++];
}

static void hear(struct remote *remote, const struct segment *sent)
{
	uint32_t end = sent->seq + sent->length + !!(sent->flags & (SEG_SYN | SEG_FIN));
	bool syn = sent->flags & SEG_SYN;

	if (syn) {
		remote->host_isn = remote->host_next = remote->received = remote->acked = sent->seq;
		remote->host_scale = sent->options & OPTION_SCALE ? sent->scale : 0;
	}
	remote->stamps = sent->options & OPTION_TIMESTAMP && remote->offers & OFFER_TIMESTAMP;
	remote->host_stamp = sent->ts_value;
	remote->host_ack = sent->ack;
	remote->host_edge = sent->ack + ((uint32_t)sent->window << (syn ? 0 : remote->host_scale));
	if (end == sent->seq)
		return;
	remote->heard[remote->heard_count++ % HEARD_KEPT] = (struct interval){ sent->seq, end };
	remote->ack_pending = true;
	if (seq_after(end, remote->host_next))
		remote->host_next = end;
	if (!seq_after(sent->seq, remote->received) && seq_after(end, remote->received))
		remote->received = end;
}

void remotes_hear(const struct segment *sent)
{
	for (struct remote *remote = remotes; remote < remotes + remote_count; remote++) {
		if (!memcmp(&remote->tuple, &sent->tuple, sizeof(sent->tuple)))
			hear(remote, sent);
	}
}

static void queue_next(struct remote *remote, uint8_t flags, uint32_t length)
{
	struct draft draft = remote_draft(remote, flags, 0);

	draft.ack = remote->received;
	draft.length = length;
	remote_queue(remote, &draft);
}

bool remotes_answer(void)
{
	bool any = false;

	for (struct remote *remote = remotes; remote < remotes + remote_count; remote++) {
		if (remote->auto_ack && remote->ack_pending) {
			queue_next(remote, SEG_ACK, 0);
			any = true;
		}
	}
	return any;
}

struct draft remote_draft(const struct remote *remote, uint8_t flags, uint32_t stamp_error)
{
	const uint32_t stamps[] = { (uint32_t)(world.host->now / MILLISECOND) + stamp_error,
				    remote->host_stamp };
	const uint32_t mss = remote->mss, scale = remote->scale;
	uint8_t offers = flags & SEG_SYN ? remote->offers : remote->stamps ? OFFER_TIMESTAMP : 0;
	struct draft draft = {
		remote->tuple, remote->next, remote->acked, 0, remote->window, flags
	};

	if (offers & OFFER_MSS)
		draft_option(&draft, KIND_MSS, &mss, 1, 2);
	if (offers & OFFER_SCALE)
		draft_option(&draft, KIND_SCALE, &scale, 1, 1);
	if (offers & OFFER_SACK)
		draft_option(&draft, KIND_SACK_PERMITTED, NULL, 0, 0);
	if (offers & OFFER_TIMESTAMP)
		draft_option(&draft, KIND_TIMESTAMP, stamps, 2, 4);
	if (offers & OFFER_ECN)
		draft.flags |= flags & SEG_ACK ? SEG_ECE : SEG_ECE | SEG_CWR;
	return draft;
}

void remote_queue(struct remote *remote, const struct draft *draft)
{
	struct packet packet;

	if (draft->seq == remote->next)
		remote->next += draft->length + !!(draft->flags & (SEG_SYN | SEG_FIN));
	if (draft->flags & SEG_ACK &&
	    draft->ack - remote->acked <= remote->host_next - remote->acked)
		remote->acked = draft->ack;
	remote->ack_pending = false;
	packet_from_draft(&packet, &world.host->shm->interfaces[0].mac, draft);
	world_queue(&packet, true, CHECKSUM_UNCHECKED);
}

void remote_send(struct remote *remote, uint8_t flags, uint32_t length)
{
	queue_next(remote, flags, length);
	world_settle();
}

void remote_fill(uint8_t *to, uint16_t port, uint32_t seq, uint32_t length)
{
	uint32_t offset = seq - world.origin, before_wrap = min_of(length, -offset);

	memcpy(to, pattern_at(port, offset), before_wrap);
	memcpy(to + before_wrap, pattern_at(port, 0), length - before_wrap);
}
