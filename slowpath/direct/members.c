/* The processes that have joined the broker, their users, and their tickets. */
#include <stdlib.h>

#include "slowpath/direct/pairs.h"
#include "slowpath/util/memfd.h"
#include "slowpath/util/sockets.h"

#define TICKET_NAME "accel-ticket"

/* The send buffer of a member's control connection: room for about a thousand unread grants. */
#define GRANT_QUEUE_BYTES (512 * KIB)

/* Programs report their own byte counts. Those that lie must not make a counter wrap around. */
#define MOST_COUNTED (INT64_MAX / 2)

int broker_make_ticket(uid_t user)
{
	return make_memory_for_user(TICKET_NAME, user, 0);
}

uid_t broker_ticket_user(int ticket)
{
	return user_of_memory(ticket, TICKET_NAME, 0);
}

void member_add(struct member *member, enum stat_id id, int64_t amount)
{
	_Atomic uint64_t *total = &member->broker->stack->stats->values[id];

	amount = min_of(amount, max_of(MOST_COUNTED - (int64_t)load_relaxed(total), 0));
	store_relaxed(total, load_relaxed(total) + (uint64_t)amount);
	member->stats[id] += (uint64_t)amount;
}

static struct direct_user *hold_user(struct broker *broker, uid_t id)
{
	struct direct_user *fresh;

	list_for_each(user, &broker->users, struct direct_user, link) {
		if (user->id == id) {
			user->members++;
			return user;
		}
	}
	fresh = malloc(sizeof(*fresh));
	if (!fresh)
		return NULL;
	*fresh = (struct direct_user){ .id = id,
				       .account = account_hold(broker->stack, id),
				       .members = 1 };
	if (!fresh->account) {
		free(fresh);
		return NULL;
	}
	list_append(&broker->users, &fresh->link);
	return fresh;
}

static void release_user(struct direct_user *user)
{
	if (--user->members)
		return;
	account_release(user->account);
	list_remove(&user->link);
	free(user);
}

struct member *broker_join(struct broker *broker, int control, pid_t pid, uid_t user)
{
	struct member *member = calloc(1, sizeof(*member));

	if (!member)
		return NULL;
	member->index = id_take(&broker->members, member);
	member->user = member->index ? hold_user(broker, user) : NULL;
	if (!member->user) {
		if (member->index)
			id_return(&broker->members, member->index);
		free(member);
		return NULL;
	}
	member->broker = broker;
	member->serial = ++broker->stack->programs_made;
	member->control = control;
	member->pid = pid;
	member->hang_up_at = NEVER;
	list_init(&member->offers);
	list_init(&member->ends);
	socket_force_send_buffer(control, GRANT_QUEUE_BYTES);
	stat_add(broker->stack->stats, processes_direct, 1);
	return member;
}

void broker_leave(struct member *member)
{
	struct broker *broker = member->broker;

	list_for_each(offer, &member->offers, struct offer, member_link)
		offers_remove(offer);
	list_for_each(end, &member->ends, struct pair_end, member_link)
		pair_finish_end(end);
	stat_add(broker->stack->stats, processes_direct, -1);
	release_user(member->user);
	id_return(&broker->members, member->index);
	cgroups_free(&member->cgroups);
	free(member);
}
