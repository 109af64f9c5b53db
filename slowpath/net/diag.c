#include "slowpath/net/diag.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/net/loopback.h"
#include "slowpath/util/sockets.h"

/* In idiag_timer. It also marks the remains of a closed socket in FIN_WAIT_2. */
#define KERNEL_TIMER_TIME_WAIT 3

/*
 * How long an answer about a listener is cached. A listener that has been closed may get clients
 * for this long, as if it had been closed later.
 */
#define VERDICT_LIFE (2 * MILLISECOND)

/* Returns the first message of the answer, or NULL if that is an error. */
static const struct nlmsghdr *ask(struct diag *diag, uint16_t type,
				  const struct inet_diag_req_v2 *question, uint16_t flags)
{
	void *header;
	struct nlmsghdr *request =
		netlink_begin(&diag->netlink, type, flags, sizeof(*question), &header);

	memcpy(header, question, sizeof(*question));
	return netlink_ask(&diag->netlink, request);
}

void diag_open(struct diag *diag)
{
	const struct inet_diag_req_v2 nothing = { AF_INET, IPPROTO_TCP };
	const struct nlmsghdr *answer = NULL;

	if (netlink_open(&diag->netlink, NETLINK_SOCK_DIAG))
		answer = ask(diag, SOCK_DIAG_BY_FAMILY, &nothing, NLM_F_DUMP);
	if (answer && answer->nlmsg_type == NLMSG_DONE &&
	    !*(const int *)mnl_nlmsg_get_payload(answer))
		return;
	log_line("cannot ask the kernel about its sockets, so a program could keep a port that it "
		 "has closed, and no connection can be taken over; load the module tcp_diag");
	netlink_close(&diag->netlink);
}

/* The socket that would get a segment of @tuple, valid until the next question. Or NULL. */
static const struct inet_diag_msg *look_up(struct diag *diag, int ifindex,
					   const struct tuple *tuple)
{
	bool v4 = address_is_v4(&tuple->local);
	size_t skip = v4 ? 3 : 0, size = (4 - skip) * sizeof(uint32_t);
	struct inet_diag_req_v2 question = {
		.sdiag_family = v4 ? AF_INET : AF_INET6,
		.sdiag_protocol = IPPROTO_TCP,
		.idiag_ext = 1 << (INET_DIAG_INFO - 1), /* which brings the MD5 keys */
		.idiag_states = UINT32_MAX,
		.id = { .idiag_sport = tuple->local_port,
			.idiag_dport = tuple->remote_port,
			.idiag_if = address_is_loopback(&tuple->local) ? LOOPBACK_INDEX : ifindex,
			.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } },
	};
	const struct nlmsghdr *answer;

	if (!diag->netlink.socket)
		return NULL;
	memcpy(question.id.idiag_src, tuple->local.words + skip, size);
	memcpy(question.id.idiag_dst, tuple->remote.words + skip, size);
	answer = ask(diag, SOCK_DIAG_BY_FAMILY, &question, 0);
	return answer && answer->nlmsg_type == SOCK_DIAG_BY_FAMILY ? mnl_nlmsg_get_payload(answer)
								   : NULL;
}

bool diag_has_connection(struct diag *diag, int ifindex, const struct tuple *tuple)
{
	const struct inet_diag_msg *found = look_up(diag, ifindex, tuple);

	return found && found->idiag_state != KERNEL_STATE_LISTEN &&
	       found->idiag_state != KERNEL_STATE_TIME_WAIT;
}

static bool destroy(struct diag *diag, const struct inet_diag_msg *found)
{
	/* The id includes the socket's cookie, so no later socket on the tuple can be hit. */
	const struct inet_diag_req_v2 order = { found->idiag_family, IPPROTO_TCP, .id = found->id };
	const struct nlmsghdr *answer = ask(diag, SOCK_DESTROY, &order, NLM_F_ACK);

	return answer && answer->nlmsg_type == NLMSG_ERROR; /* an acknowledgement */
}

bool diag_end_time_wait(struct diag *diag, int ifindex, const struct tuple *tuple)
{
	const struct inet_diag_msg *found = look_up(diag, ifindex, tuple);

	return found && found->idiag_timer == KERNEL_TIMER_TIME_WAIT && destroy(diag, found);
}

static uint64_t cookie_of(const struct inet_diag_msg *found)
{
	return (uint64_t)found->id.idiag_cookie[1] << 32 | found->id.idiag_cookie[0];
}

bool diag_destroy(struct diag *diag, const struct socket_id *id)
{
	const struct inet_diag_msg *found = look_up(diag, id->device, &id->tuple);

	return found && cookie_of(found) == id->cookie && destroy(diag, found);
}

/* Reads the answer that look_up() has just returned. */
static struct diag_socket read_answer(const struct diag *diag, const struct inet_diag_msg *found)
{
	const struct nlattr *attributes[ATTRIBUTES_MAX], *cgroup, *shut_down;

	netlink_attributes((const struct nlmsghdr *)diag->netlink.buffer, sizeof(*found),
			   attributes);
	cgroup = attributes[INET_DIAG_CGROUP_ID];
	shut_down = attributes[INET_DIAG_SHUTDOWN];
	return (struct diag_socket){ cgroup ? mnl_attr_get_u64(cgroup) : 0, found->idiag_rqueue,
				     found->idiag_wqueue, shut_down && mnl_attr_get_u8(shut_down),
				     attributes[INET_DIAG_MD5SIG] };
}

bool diag_read_established(struct diag *diag, const struct socket_id *id,
			   struct diag_socket *socket)
{
	const struct inet_diag_msg *found = look_up(diag, id->device, &id->tuple);

	if (!found || cookie_of(found) != id->cookie ||
	    found->idiag_state != KERNEL_STATE_ESTABLISHED)
		return false;
	*socket = read_answer(diag, found);
	return true;
}

/* No connection has the remote port 0, so this finds only a listener. */
static const struct inet_diag_msg *find_listener(struct diag *diag, int ifindex,
						 const struct address *address, uint16_t port)
{
	return look_up(diag, ifindex, &(struct tuple){ *address, *address, port, 0 });
}

bool diag_has_listener(struct diag *diag, const struct socket_id *id)
{
	return find_listener(diag, id->device, &id->tuple.local, id->tuple.local_port);
}

/* The kernel lists only a socket that listens or is connected. */
uint64_t diag_own_cgroup(struct diag *diag)
{
	const struct address loopback = address_from_v4(htonl(INADDR_LOOPBACK));
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	const struct inet_diag_msg *found = NULL;
	union socket_name name;
	socklen_t size = name_join(&name, AF_INET, &loopback, 0);

	if (fd < 0)
		return 0;
	if (socket_set(fd, IPPROTO_IP, IP_FREEBIND, true) && !bind(fd, &name.any, size) &&
	    !listen(fd, 0) && !getsockname(fd, &name.any, &size))
		found = find_listener(diag, 0, &loopback, name.v4.sin_port);
	close(fd);
	return found ? read_answer(diag, found).cgroup : 0;
}

bool diag_is_held(struct diag *diag, const struct tuple *tuple, uint64_t cookie)
{
	const struct inet_diag_msg *found = look_up(diag, 0, tuple);

	return found && cookie_of(found) == cookie && found->idiag_inode;
}

bool diag_is_established(struct diag *diag, const struct tuple *tuple, uint64_t cookie)
{
	const struct inet_diag_msg *found = look_up(diag, 0, tuple);

	return found && found->idiag_state == KERNEL_STATE_ESTABLISHED && !found->id.idiag_if &&
	       cookie_of(found) == cookie;
}

void diag_describe(struct diag *diag, uint64_t cookie, struct socket_entry *entry)
{
	const struct inet_diag_msg *found = look_up(diag, 0, &entry->tuple);

	if (!found || cookie_of(found) != cookie)
		return;
	entry->state = found->idiag_state;
	entry->receive_queue = found->idiag_rqueue;
	entry->send_queue = found->idiag_wqueue;
}

/* Whether @found is in the SO_REUSEPORT group of @key. The kernel names any one member. */
static bool is_in_group(const struct inet_diag_msg *found, const struct listen_key *key)
{
	struct address address = address_from_v4(found->id.idiag_src[0]);

	if (found->idiag_family == AF_INET6)
		memcpy(&address, found->id.idiag_src, sizeof(address));
	return found->idiag_uid == key->origin.owner && address_equal(&address, &key->address) &&
	       (found->id.idiag_if != 0) == key->netdev_only;
}

static bool is_about(const struct diag_verdict *verdict, const struct listen_key *key,
		     const struct address *address)
{
	const struct listen_key *known = &verdict->key;

	return known->port == key->port && known->cookie == key->cookie &&
	       known->origin.owner == key->origin.owner && known->netdev_only == key->netdev_only &&
	       address_equal(&known->address, &key->address) &&
	       address_equal(&verdict->address, address);
}

bool diag_kernel_agrees(struct diag *diag, int ifindex, struct stack *stack,
			const struct listen_key *key, const struct address *address)
{
	struct diag_verdict *verdict =
		&diag->verdicts[(ntohs(key->port) + ntohl(address->words[3])) % DIAG_VERDICTS];

	if (!diag->netlink.socket)
		return true;
	if (stack->now >= verdict->until || verdict->ifindex != ifindex ||
	    !is_about(verdict, key, address)) {
		const struct inet_diag_msg *found =
			find_listener(diag, ifindex, address, key->port);

		*verdict =
			(struct diag_verdict){ *key, *address, ifindex, stack->now + VERDICT_LIFE };
		verdict->agrees = found && (key->cookie ? cookie_of(found) == key->cookie
							: is_in_group(found, key));
		verdict->has_other = found && !verdict->agrees;
	}
	stat_add(stack->stats, kernel_other_listener, verdict->has_other);
	return verdict->agrees;
}
