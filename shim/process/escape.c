/* The events that send many sockets to the kernel at once. */
#include <fcntl.h>

#include "shim/daemon/pin.h"
#include "shim/elide/elide.h"
#include "shim/persist/persist.h"
#include "shim/process/process.h"
#include "shim/socket/sock.h"

static enum reason kernel_reason = NO_REASON; /* under the process lock */

void process_before_exec(void)
{
	pin_lift();
	persist_before_spawn();
	for_each_fd(fd, file, FILE_SOCKET | FILE_EPOLL) {
		if (!sys(SYS_fcntl, fd, F_GETFD))
			fd_escape(fd, REASON_exec);
	}
}

void process_cut_off_vfork_child(void)
{
	process_before_exec();
	self.cut_off = (pid_t)sys(SYS_getpid);
}

void process_goes_asynchronous(void)
{
	process_lock();
	elide_forbid(REFUSED_pinned);
	persist_withdraw();
	process_leave_sockets(REASON_async_io);
	process_unlock();
}

void process_leave_sockets(enum reason reason)
{
	kernel_reason = reason;
	for_each_fd(fd, file, FILE_SOCKET)
		fd_escape(fd, reason);
}

enum reason process_kernel_reason(void)
{
	return kernel_reason;
}
