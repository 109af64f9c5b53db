/* The events that send many sockets to the kernel at once. */
#include <fcntl.h>

#include "shim/elide/elide.h"
#include "shim/persist/persist.h"
#include "shim/pin/pin.h"
#include "shim/process/process.h"
#include "shim/socket/sock.h"

static _Atomic bool asynchronous;

void process_before_exec(void)
{
	pin_lift();
	persist_before_spawn();
	for_each_fd(fd, file, FILE_SOCKET) {
		if (!sys(SYS_fcntl, fd, F_GETFD))
			fd_escape(fd, REASON_exec);
	}
}

void process_before_filter(void)
{
	persist_forbid();
	elide_forbid(REFUSED_confined);
	session_forsake();
}

void process_goes_asynchronous(void)
{
	process_lock();
	store_relaxed(&asynchronous, true);
	elide_forbid(REFUSED_pinned);
	persist_withdraw();
	for_each_fd(fd, file, FILE_SOCKET)
		fd_escape(fd, REASON_async_io);
	process_unlock();
}

bool process_is_asynchronous(void)
{
	return load_relaxed(&asynchronous);
}
