/*
 * The broker of direct connections (common/abi/direct_rings.h). Two processes each offer one end of
 * a kernel connection. The broker proves that the ends are peers, applies the operator's policy,
 * and grants rings. After that it only reads the two sides' reports, and revokes the rings if the
 * policy changes. It keeps no socket, and it needs neither a network device nor the fast path.
 */
#ifndef ACCEL_BROKER_H
#define ACCEL_BROKER_H

#include "slowpath/direct/proof.h"
#include "slowpath/policy/admission.h"

/*
 * Each direct connection costs acceld one of its mappings, of which vm.max_map_count allows 65,530
 * by default. A user other than root may have ends of half of them.
 */
#define MAX_DIRECT_CONNECTIONS 16384u
#define DIRECT_ENDS_PER_USER (MAX_DIRECT_CONNECTIONS / 2)

/* Limits on the offers that wait for their other end. */
#define MAX_OFFERS 65536u
#define OFFERS_PER_USER 4096u

#define MAX_MEMBERS 65536u

#define DIRECT_BUCKETS 4096u

#define MAX_STRANDED 256u

/*
 * An end whose peer has left bytes in the ring, and whose socket the kernel no longer lists. It may
 * have been closed, or only reset. So its pair is freed, and this much is kept for a rescue.
 */
struct stranded_reader {
	struct proven_end reader, writer;
	bool rescued;
};

/* What the members of one user have together. */
struct direct_user {
	struct list link;
	uid_t id;
	struct account *account;
	uint32_t members, offers, ends;
};

/* A process that has done CONTROL_JOIN_DIRECT, for as long as that control connection lasts. */
struct member {
	struct broker *broker;
	struct direct_user *user;
	uint32_t index;	 /* in broker->members */
	uint64_t serial; /* from the same series as the programs' */
	int control;	 /* its control connection, which the server owns */
	pid_t pid;
	struct cgroups cgroups;
	uint64_t followed_at; /* when its cgroup was last looked up */
	struct list offers, ends;
	/* It has shared rings with another user, who could hide a revocation from it. */
	bool exposed;
	/* It gets no more rings, and its control connection ends at `hang_up_at` or has ended. */
	bool dismissed;
	uint64_t hang_up_at;
	uint64_t stats[STAT_COUNT]; /* its share of the daemon's counters */
};

struct broker {
	/* The owner sets these, zeroes the rest, and calls broker_init(). */
	struct stack *stack;
	struct netdev *netdev;
	const struct admission *admission;

	struct id_alloc members;
	struct list users;

	struct list offers; /* oldest first */
	struct list offers_by_tuple[DIRECT_BUCKETS];
	uint32_t offer_count;

	struct list pairs; /* the one whose reports were read longest ago comes first */
	struct list ends_by_cookie[DIRECT_BUCKETS];
	struct id_alloc ends; /* numbers the ends for listings */
	uint32_t pair_count;
	struct stranded_reader stranded[MAX_STRANDED]; /* the latest */
	uint32_t stranded_count;
	uint64_t collected_at; /* when all reports were last read */

	uint64_t next_sweep, next_firewall_check;
	uint64_t next_hang_up;	    /* NEVER unless a dismissed member is still connected */
	enum filters firewall_seen; /* the state of the firewall that all grants agree with */
	bool policy_changed;
	/* The slots of the captures that have a filter, and have had their connections revoked. */
	uint32_t captures_applied;
};

void broker_init(struct broker *broker);

/* Returns a ticket that names @user, or -1. */
int broker_make_ticket(uid_t user);
/* The user of a ticket that this or an earlier acceld made, or -1 for any other file. */
uid_t broker_ticket_user(int ticket);

/* Returns NULL for lack of memory, or if there are too many members or users. */
struct member *broker_join(struct broker *broker, int control, pid_t pid, uid_t user);
/* Frees a member whose control connection has ended. */
void broker_leave(struct member *member);

/*
 * CONTROL_OFFER has two steps, between which the caller closes the socket. Each returns a result
 * of that request, and counts a refusal. @fd is -1 if acceld had no descriptor for the socket.
 */
int broker_inspect(struct member *member, int fd, struct proven_end *proven);
int broker_offer(struct member *member, const struct proven_end *proven, uint32_t id);
void broker_withdraw(struct member *member, uint32_t id);

/* Brings the counters up to date with every connection's reports. */
void broker_collect(struct broker *broker);

/* Has the connections checked against allow-in, allow-out and the limits, which have changed. */
void broker_review(struct broker *broker);

/* Revokes all rings, and ends each member's control connection once it has reported. */
void broker_drain(struct broker *broker);
/* Whether a drain still waits for reports. */
bool broker_is_draining(const struct broker *broker);

/* Call it after admission_serve(). Returns when to call it again. */
uint64_t broker_serve(struct broker *broker, uint64_t now);

/* Adds @amount, which may be negative for a gauge, to the daemon's counter and the member's. */
void member_add(struct member *member, enum stat_id id, int64_t amount);
#define member_count(member, name, amount) member_add(member, STAT_##name, amount)

#endif
