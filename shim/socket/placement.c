/*
 * Hands a connection back when the kernel would serve its traffic better, and has it tracked again
 * after any hand-back whose cause may pass. evidence.h has the rule.
 */
#include "shim/socket/direct/tracked.h"
#include "shim/socket/sock.h"

/*
 * A connection that acceld hands back this soon after its takeover will probably fail again, as
 * when its replies come by another interface. Each such stay in a row quadruples the wait.
 */
#define BRIEF_STAY SECOND
#define FIRST_WAIT (250 * MILLISECOND)
#define MOST_BRIEF_STAYS 6

void placement_begin(struct sock *sock, bool is_on_interface, uint8_t brief_stays)
{
	sock->is_weighed = is_on_interface && settings.takeover == TAKEOVER_AUTO;
	sock->taken_over_at = clock_now();
	sock->brief_stays = brief_stays;
}

void placement_review(struct sock *sock, int fd)
{
	const enum reason reason = sock->bulk > BULK_LIMIT ? REASON_bulk : REASON_idle;

	if (settings.takeover == TAKEOVER_RANDOM) {
		if (sock_status(sock) == STATUS_CONNECTED &&
		    evidence_draws_move(settings.takeover_seed))
			sock_escape(sock, fd, REASON_seeded);
		return;
	}
	sock->bulk = 0;
	store_relaxed(&sock->wants_review, false);
	if (!daemon_is_stalled())
		sock_escape(sock, fd, reason);
}

bool reason_may_pass(enum reason reason)
{
	return reason_is_for_speed(reason) || reason == REASON_seeded || reason == REASON_shared ||
	       reason == REASON_resources;
}

bool placement_may_return(struct sock *sock)
{
	struct sock_state *state = sock_state(sock);
	const uint32_t shut = REQUEST_SHUT_READ | REQUEST_SHUT_WRITE;

	assert_locked(&state->lock);
	/* Holders that follow one by one have no record in common by which to count each other. */
	state->stays_in_kernel |=
		another_process_holds(offsetof(struct holder, endpoints), sock->id);
	return !state->stays_in_kernel && sock->file.fd_count &&
	       !(load_relaxed(&sock->endpoint->requests) & shut) &&
	       !(sock_status(sock) & STATUS_PEER_FIN) && sock_status(sock) & STATUS_CONNECTED;
}

uint64_t placement_wait(struct sock *sock, uint64_t now)
{
	bool was_brief = now - sock->taken_over_at < BRIEF_STAY && !sock->has_chosen_to_leave &&
			 !session.lost && !session_is_stale();

	sock->brief_stays = was_brief ? min_of(sock->brief_stays + 1, MOST_BRIEF_STAYS) : 0;
	return was_brief ? FIRST_WAIT << 2 * (sock->brief_stays - 1) : 0;
}
