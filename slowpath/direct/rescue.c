#include "slowpath/direct/rescue.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "common/base/sysfs.h"
#include "slowpath/direct/pairs.h"
#include "slowpath/net/repair.h"
#include "slowpath/util/memfd.h"
#include "slowpath/util/sockets.h"

struct rescue {
	struct member *member;
	struct fd_quota *quota;
	int old; /* the reader's socket */
	struct tcp_info info;
	bool *is_done; /* in the record of the connection, which gets only one rescue */
	struct proven_end reader, writer;
	const uint8_t *bytes;
	uint32_t length;
};

/* Whether the connection of the old socket has ended in the direction that it reads. */
static bool has_ended(const struct tcp_info *info)
{
	return info->tcpi_state == KERNEL_STATE_CLOSE ||
	       info->tcpi_state == KERNEL_STATE_CLOSE_WAIT ||
	       info->tcpi_state == KERNEL_STATE_LAST_ACK;
}

/*
 * Unlike the old socket, the new one is bound to its port and belongs to acceld's cgroup. Its
 * holder could disconnect it, and then listen on that port, or connect past its own cgroup's
 * filters.
 */
static bool would_lend_privilege(const struct rescue *rescue)
{
	struct member *member = rescue->member;
	long first_free = sysfs_number("/proc/sys/net/ipv4/ip_unprivileged_port_start", 1024);

	if (ntohs(rescue->reader.tuple.local_port) < first_free &&
	    (member->user->id != ROOT_USER || rescue->reader.owner != ROOT_USER))
		return true;
	admission_follow(member->broker->admission, &member->cgroups, member->pid,
			 &member->followed_at, true);
	return cgroups_now(&member->cgroups) != FILTERS_NONE;
}

/* One end of an idle connection, whose streams both began at sequence number 0. */
static struct snapshot snapshot_of(const struct proven_end *end, int family)
{
	return (struct snapshot){
		.socket = -1,
		.origin = { family, end->owner, .outgoing = end->role == ROLE_CONNECTED },
		.tuple = end->tuple,
		.snd_wnd = UINT16_MAX,
		.rcv_wnd = UINT16_MAX,
		.mss = TCP_MSS_DESIRED,
		.writer_active = true,
		.quiet = true,
	};
}

static void end_stand_in(struct fd_quota *quota, int stand_in, enum rescue_ending ending)
{
	if (ending != RESCUE_RESET)
		shutdown(stand_in, SHUT_WR);
	if (ending != RESCUE_FIN)
		repair_reset_on_close(stand_in);
	/*
	 * After a FIN it lives on as an orphan, and answers data with a reset as the writer's did.
	 */
	repair_close(quota, stand_in);
}

static int rebuild(const struct rescue *rescue, enum rescue_ending ending)
{
	struct netdev *netdev = rescue->member->broker->netdev;
	struct snapshot reader =
		snapshot_of(&rescue->reader, socket_option(rescue->old, SO_DOMAIN));
	struct snapshot writer = snapshot_of(
		&rescue->writer, address_is_v4(&rescue->writer.tuple.local) ? AF_INET : AF_INET6);
	const int mark = socket_option(rescue->old, SO_MARK);

	reader.received = rescue->bytes;
	reader.unread.end = writer.unacknowledged.start = writer.unacknowledged.end =
		writer.unsent.start = writer.unsent.end = rescue->length;
	/* Frees the tuple. The reset that this sends ends the writer's orphan too. */
	socket_disconnect(rescue->old);
	if (!repair_rebuild(netdev, rescue->quota, &reader))
		return -ENOBUFS;
	if (!repair_rebuild(netdev, rescue->quota, &writer)) {
		repair_reset_on_close(reader.socket);
		repair_close(rescue->quota, reader.socket);
		return -ENOBUFS;
	}
	/* The shim copies the other options, but may lack the privilege for this one. */
	setsockopt(reader.socket, SOL_SOCKET, SO_MARK, &mark, sizeof(mark));
	end_stand_in(rescue->quota, writer.socket, ending);
	fd_quota_release(rescue->quota, reader.socket);
	return reader.socket;
}

static bool find_connection(struct rescue *rescue, uint64_t cookie)
{
	struct broker *broker = rescue->member->broker;
	struct pair_end *end = pairs_find(broker, cookie);

	if (end) {
		rescue->reader = end->proven;
		rescue->writer = pair_other_end(end)->proven;
		rescue->is_done = &end->rescued;
	}
	for (uint32_t i = 0; i < MAX_STRANDED && !rescue->is_done; i++) {
		struct stranded_reader *stranded = &broker->stranded[i];

		if (stranded->reader.cookie != cookie)
			continue;
		rescue->reader = stranded->reader;
		rescue->writer = stranded->writer;
		rescue->is_done = &stranded->rescued;
	}
	return rescue->is_done;
}

/* Returns 0 if the connection of the old socket may be rescued, or a negative errno. */
static int examine(struct rescue *rescue)
{
	struct netns *netns = rescue->member->broker->netdev->netns;
	uint64_t cookie;

	if (!socket_read_tcp_info(rescue->old, &rescue->info) ||
	    !socket_get(rescue->old, SOL_SOCKET, SO_COOKIE, &cookie, sizeof(cookie)) ||
	    !netns_has_socket(netns, rescue->old) || !find_connection(rescue, cookie))
		return -ENOENT;
	if (diag_is_held(&netns->diag, &rescue->writer.tuple, rescue->writer.cookie))
		return -EBUSY;
	return *rescue->is_done || would_lend_privilege(rescue) ? -EPERM : 0;
}

int rescue_begin(struct member *member, int old)
{
	int result = examine(&(struct rescue){ .member = member, .old = old });

	if (!result)
		result = make_sealed_memory("accel-rescue", RESCUE_BYTES);
	/* The shim tries again after -EBUSY. */
	member_count(member, direct_rescues_failed, result < 0 && result != -EBUSY);
	return result;
}

static int try_rescue(struct rescue *rescue, int file, struct rescue_request request)
{
	int result = examine(rescue);
	void *bytes;

	if (result)
		return result;
	if (!has_ended(&rescue->info))
		return -EBUSY;
	/* A file that has seals lies in memory, so reading it cannot block. */
	if (request.ending >= RESCUE_ENDINGS || fcntl(file, F_GET_SEALS) < 0)
		return -EINVAL;
	if (request.length > RESCUE_BYTES ||
	    request.length > rescue->info.tcpi_bytes_received + DIRECT_RING_BYTES)
		return -EMSGSIZE;
	/* Only the kernel reads this mapping, so a file that is too short gives EFAULT. */
	bytes = mmap(NULL, RESCUE_BYTES, PROT_READ, MAP_SHARED, file, 0);
	if (bytes == MAP_FAILED)
		return -errno;
	*rescue->is_done = true;
	rescue->bytes = bytes;
	rescue->length = request.length;
	result = rebuild(rescue, request.ending);
	munmap(bytes, RESCUE_BYTES);
	return result;
}

int rescue_finish(struct member *member, struct fd_quota *quota, int old, int file,
		  struct rescue_request request)
{
	int result = try_rescue(&(struct rescue){ member, quota, old }, file, request);

	member_add(member, result < 0 ? STAT_direct_rescues_failed : STAT_direct_rescues, 1);
	return result;
}
