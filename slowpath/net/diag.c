#include "slowpath/net/diag.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>

#include "common/base/log.h"
#include "slowpath/net/routes.h"
#include "slowpath/util/netlink.h"

#define KERNEL_STATE_TIME_WAIT 6
#define KERNEL_STATE_LISTEN 10
/* In idiag_timer. It also marks the remains of a closed socket in FIN_WAIT_2. */
#define KERNEL_TIMER_TIME_WAIT 3
#define LOOPBACK_INDEX 1

/* A listener that has been closed draws clients for this long, as if it had been closed later. */
#define VERDICT_LIFE (2 * MILLISECOND)
#define VERDICTS 64u

static struct verdict {
	struct listen_key key;
	struct address address;
	uint64_t until;
	bool agrees, has_other;
} verdicts[VERDICTS];

static struct mnl_socket *diag;

/* Returns the first message of the answer, or NULL. It has come by the time the send returns. */
static const struct nlmsghdr *ask(uint16_t type, const struct inet_diag_req_v2 *question,
				  uint16_t flags)
{
	static _Alignas(struct nlmsghdr) char buffer[NETLINK_BUFFER];
	static uint32_t sequence;
	struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);

	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST | flags;
	message->nlmsg_seq = ++sequence;
	memcpy(mnl_nlmsg_put_extra_header(message, sizeof(*question)), question, sizeof(*question));
	if (mnl_socket_sendto(diag, message, message->nlmsg_len) < 0)
		return NULL;
	do {
		if (mnl_socket_recvfrom(diag, buffer, sizeof(buffer)) < 0)
			return NULL;
	} while (message->nlmsg_seq != sequence);
	return message;
}

void diag_init(void)
{
	const struct inet_diag_req_v2 nothing = { AF_INET, IPPROTO_TCP };
	const struct nlmsghdr *answer = NULL;

	diag = mnl_socket_open2(NETLINK_SOCK_DIAG, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (diag && !mnl_socket_bind(diag, 0, MNL_SOCKET_AUTOPID))
		answer = ask(SOCK_DIAG_BY_FAMILY, &nothing, NLM_F_DUMP);
	if (answer && answer->nlmsg_type == NLMSG_DONE &&
	    !*(const int *)mnl_nlmsg_get_payload(answer))
		return;
	log_line("cannot ask the kernel about its sockets, so a program could keep a port that it "
		 "has closed; load the module tcp_diag");
	if (diag)
		mnl_socket_close(diag);
	diag = NULL;
}

static bool is_loopback(const struct address *address)
{
	return address_is_v4(address) ? ntohl(address->words[3]) >> 24 == IN_LOOPBACKNET
				      : !memcmp(address, &in6addr_loopback, sizeof(*address));
}

/* The socket that would get a segment of @tuple, valid until the next question. Or NULL. */
static const struct inet_diag_msg *look_up(const struct tuple *tuple)
{
	bool v4 = address_is_v4(&tuple->local);
	size_t skip = v4 ? 3 : 0, size = (4 - skip) * sizeof(uint32_t);
	struct inet_diag_req_v2 question = {
		.sdiag_family = v4 ? AF_INET : AF_INET6,
		.sdiag_protocol = IPPROTO_TCP,
		.idiag_states = UINT32_MAX,
		.id = { .idiag_sport = tuple->local_port,
			.idiag_dport = tuple->remote_port,
			.idiag_if =
				is_loopback(&tuple->local) ? LOOPBACK_INDEX : routes_port_index(),
			.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } },
	};
	const struct nlmsghdr *answer;

	memcpy(question.id.idiag_src, tuple->local.words + skip, size);
	memcpy(question.id.idiag_dst, tuple->remote.words + skip, size);
	answer = ask(SOCK_DIAG_BY_FAMILY, &question, 0);
	return answer && answer->nlmsg_type == SOCK_DIAG_BY_FAMILY ? mnl_nlmsg_get_payload(answer)
								   : NULL;
}

bool diag_has_connection(const struct tuple *tuple)
{
	const struct inet_diag_msg *found = diag ? look_up(tuple) : NULL;

	return found && found->idiag_state != KERNEL_STATE_LISTEN &&
	       found->idiag_state != KERNEL_STATE_TIME_WAIT;
}

bool diag_end_time_wait(const struct tuple *tuple)
{
	const struct inet_diag_msg *found = diag ? look_up(tuple) : NULL;
	struct inet_diag_req_v2 order = { .sdiag_protocol = IPPROTO_TCP };
	const struct nlmsghdr *answer;

	if (!found || found->idiag_timer != KERNEL_TIMER_TIME_WAIT)
		return false;
	/* The id includes the socket's cookie, so no later socket on the tuple can be hit. */
	order.sdiag_family = found->idiag_family;
	order.id = found->id;
	answer = ask(SOCK_DESTROY, &order, NLM_F_ACK);
	return answer && answer->nlmsg_type == NLMSG_ERROR &&
	       !((const struct nlmsgerr *)mnl_nlmsg_get_payload(answer))->error;
}

static uint64_t cookie_of(const struct inet_diag_msg *found)
{
	return (uint64_t)found->id.idiag_cookie[1] << 32 | found->id.idiag_cookie[0];
}

/* Of an SO_REUSEPORT group the kernel names any one member. */
static bool is_in_group(const struct inet_diag_msg *found, const struct listen_key *key)
{
	struct address address = address_from_v4(found->id.idiag_src[0]);

	if (found->idiag_family == AF_INET6)
		memcpy(&address, found->id.idiag_src, sizeof(address));
	return found->idiag_uid == key->origin.owner && address_equal(&address, &key->address) &&
	       (found->id.idiag_if != 0) == key->port_only;
}

static bool is_about(const struct verdict *verdict, const struct listen_key *key,
		     const struct address *address)
{
	const struct listen_key *known = &verdict->key;

	return known->port == key->port && known->cookie == key->cookie &&
	       known->origin.owner == key->origin.owner && known->port_only == key->port_only &&
	       address_equal(&known->address, &key->address) &&
	       address_equal(&verdict->address, address);
}

bool diag_kernel_agrees(struct stack *stack, const struct listen_key *key,
			const struct address *address)
{
	struct verdict *verdict =
		&verdicts[(ntohs(key->port) + ntohl(address->words[3])) % VERDICTS];

	if (!diag)
		return true;
	if (stack->now >= verdict->until || !is_about(verdict, key, address)) {
		/* No connection has the remote port 0. */
		const struct inet_diag_msg *found =
			look_up(&(struct tuple){ *address, *address, key->port, 0 });

		*verdict = (struct verdict){ *key, *address, stack->now + VERDICT_LIFE };
		verdict->agrees = found && (key->cookie ? cookie_of(found) == key->cookie
							: is_in_group(found, key));
		verdict->has_other = found && !verdict->agrees;
	}
	stat_add(stack->stats, kernel_other_listener, verdict->has_other);
	return verdict->agrees;
}
