#include "slowpath/net/mute.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/xfrm.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/wire/wire.h"
#include "slowpath/util/sockets.h"

/* Declared again, so that clang's analyser does not assume that it frees nothing. */
void bpf_object__destroy_skeleton(struct bpf_object_skeleton *skeleton);

#include "mute.skel.h"

_Static_assert(sizeof(struct mute_tuple) == sizeof(struct tuple), "they are copied as bytes");

/* The map takes 8 bytes of the kernel's memory for each descriptor. */
#define MOST_DESCRIPTORS (1u << 20)

/* A round of the event loop handles at most this many strays, and as many deaths. */
#define EVENTS_PER_ROUND 64

bool mute_set_policy(int fd, const struct tuple *tuple, bool on)
{
	/* The selector has the family of the packets, also on a socket with a v4-mapped peer. */
	const struct xfrm_userpolicy_info block = {
		.sel.family = address_is_v4(&tuple->remote) ? AF_INET : AF_INET6,
		.dir = XFRM_POLICY_OUT,
		.action = XFRM_POLICY_BLOCK,
	};
	bool v6 = socket_option(fd, SO_DOMAIN) == AF_INET6;

	return !setsockopt(fd, v6 ? IPPROTO_IPV6 : IPPROTO_IP,
			   v6 ? IPV6_XFRM_POLICY : IP_XFRM_POLICY, on ? &block : NULL,
			   on ? sizeof(block) : 0);
}

bool mute_set_filter(const struct muter *muter, int fd, bool on)
{
	return socket_set(fd, SOL_SOCKET, on ? SO_ATTACH_BPF : SO_DETACH_BPF,
			  bpf_program__fd(muter->skeleton->progs.report_stray));
}

static bool put_in_map(const struct bpf_map *map, uint32_t key, int fd)
{
	return !bpf_map_update_elem(bpf_map__fd(map), &key, &(uint64_t){ (uint64_t)fd }, BPF_ANY);
}

/*
 * The filter comes last. The caller has just steered the tuple away, and a segment that was already
 * past that point then has time to reach the socket.
 */
bool mute(struct muter *muter, int fd, const struct tuple *tuple, void *owner)
{
	/* With no events asked for, epoll reports only an error or a hang-up. */
	struct epoll_event death = { .data.ptr = owner };

	return put_in_map(muter->skeleton->maps.muted, (uint32_t)fd, fd) &&
	       !epoll_ctl(muter->deaths.fd, EPOLL_CTL_ADD, fd, &death) &&
	       mute_set_policy(fd, tuple, true) && mute_set_filter(muter, fd, true);
}

void mute_unwatch(struct muter *muter, int fd)
{
	epoll_ctl(muter->deaths.fd, EPOLL_CTL_DEL, fd, NULL);
}

void unmute(struct muter *muter, int fd, const struct tuple *tuple)
{
	mute_set_policy(fd, tuple, false);
	mute_set_filter(muter, fd, false);
	mute_unwatch(muter, fd);
	bpf_map_delete_elem(bpf_map__fd(muter->skeleton->maps.muted), &fd);
}

bool mute_read_numbers(struct muter *muter, int fd, struct sequence_numbers *numbers)
{
	const uint8_t frame[ETHERNET_BYTES] = { 0 };
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame, .data_size_in = sizeof(frame));

	muter->skeleton->bss->asked = (uint32_t)fd;
	if (bpf_prog_test_run_opts(bpf_program__fd(muter->skeleton->progs.read_numbers), &run))
		return false;
	*numbers = muter->skeleton->bss->numbers;
	return run.retval;
}

void muter_cover(struct muter *muter, const struct tuple *tuple)
{
	memcpy(&muter->skeleton->bss->moving, tuple ?: &(struct tuple){ .local_port = 0 },
	       sizeof(*tuple));
}

static int take_report(void *context, void *report, size_t size UNUSED)
{
	struct muter *muter = context;

	muter->on_stray(muter->context, report);
	return --muter->reports_left ? 0 : -EAGAIN;
}

static void on_strays(struct watch *watch)
{
	struct muter *muter = container_of(watch, struct muter, strays);

	muter->reports_left = EVENTS_PER_ROUND;
	ring_buffer__consume(muter->reports);
}

/* Fetches one event at a time, since the handler of one may free the owner of another. */
static void on_deaths(struct watch *watch)
{
	struct muter *muter = container_of(watch, struct muter, deaths);
	struct epoll_event death;

	for (int i = 0; i < EVENTS_PER_ROUND && epoll_wait(watch->fd, &death, 1, 0) == 1; i++)
		muter->on_death(muter->context, death.data.ptr);
}

/* A dual-stack listener can stand in for a socket of either family. Nothing can connect to it. */
static bool open_stand_in(struct muter *muter)
{
	const struct address loopback = address_from_v4(htonl(INADDR_LOOPBACK));
	int family = AF_INET6, fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	union socket_name name;
	socklen_t size;

	if (fd < 0)
		fd = socket(family = AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	muter->stand_in = fd;
	size = name_join(&name, family, &loopback, 0);
	socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, false);
	return socket_set(fd, IPPROTO_IP, IP_FREEBIND, true) && mute_set_filter(muter, fd, true) &&
	       !bind(fd, &name.any, size) && !listen(fd, 0) &&
	       put_in_map(muter->skeleton->maps.stand_in, 0, fd);
}

/* The link's descriptor stays open for as long as acceld lives. */
static bool attach_to_namespace(const struct bpf_program *program)
{
	int namespace = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	bool attached = namespace >= 0 && bpf_link_create(bpf_program__fd(program), namespace,
							  BPF_SK_LOOKUP, NULL) >= 0;

	if (namespace >= 0)
		close(namespace);
	return attached;
}

static bool load(struct muter *muter, uint32_t descriptor_limit)
{
	struct mute_bpf *skeleton;

	libbpf_set_print(NULL);
	skeleton = muter->skeleton = mute_bpf__open();
	if (!skeleton ||
	    bpf_map__set_max_entries(skeleton->maps.muted,
				     min_of(descriptor_limit, MOST_DESCRIPTORS)) ||
	    mute_bpf__load(skeleton))
		return false;
	muter->reports =
		ring_buffer__new(bpf_map__fd(skeleton->maps.strays), take_report, muter, NULL);
	return muter->reports &&
	       !bpf_prog_attach(bpf_program__fd(skeleton->progs.refuse_write),
				bpf_map__fd(skeleton->maps.muted), BPF_SK_MSG_VERDICT, 0) &&
	       open_stand_in(muter) && attach_to_namespace(skeleton->progs.cover_gap) &&
	       loop_add(&muter->strays, bpf_map__fd(skeleton->maps.strays), on_strays) &&
	       loop_add(&muter->deaths, epoll_create1(EPOLL_CLOEXEC), on_deaths);
}

/*
 * Whether the policy keeps a socket of @family from finding a route to @peer. The socket is in
 * repair mode, so it sends nothing even if the policy fails.
 */
static bool policy_blocks(int family, struct address peer)
{
	int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	union socket_name name;
	socklen_t size = name_join(&name, family, &peer, htons(1));
	bool blocks;

	if (fd < 0)
		return errno == EAFNOSUPPORT;
	socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, false);
	errno = ENOTSUP;
	blocks = socket_set(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON) &&
		 mute_set_policy(fd, &(struct tuple){ .remote = peer }, true) &&
		 connect(fd, &name.any, size);
	close(fd);
	return blocks;
}

static bool policy_works(void)
{
	const struct address v4 = address_from_v4(htonl(INADDR_LOOPBACK));
	const struct address v6 = { { 0, 0, 0, htonl(1) } };
	/* Opening this loads the module xfrm_user, which parses the policies of sockets. */
	int loader = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_XFRM);

	if (loader >= 0)
		close(loader);
	return policy_blocks(AF_INET, v4) && policy_blocks(AF_INET6, v4) &&
	       policy_blocks(AF_INET6, v6);
}

bool muter_open(struct muter *muter, uint32_t descriptor_limit)
{
	if (!policy_works())
		return fail("cannot mute a socket: %s, so no connection is taken over from the "
			    "kernel; load the module xfrm_user, and give acceld CAP_NET_ADMIN",
			    strerror(errno));
	return load(muter, descriptor_limit) ||
	       fail("cannot load the BPF programs for muted sockets: %s, so no connection is taken "
		    "over from the kernel; give acceld CAP_SYS_ADMIN outside any user namespace",
		    strerror(errno));
}
