#include "slowpath/control/pools.h"

#include <errno.h>
#include <unistd.h>

#include "common/daemons/pool_guard.h"
#include "slowpath/control/server.h"

/*
 * The whole pool file counts against its user's memory limit, since the program could punch holes
 * in it that the daemons would then fill.
 */
static int map(struct attached_program *attached, int fd, uint32_t chunks)
{
	struct server *server = attached->server;
	struct program *program = &attached->program;

	if (attached->pool.chunks)
		return -EEXIST;
	if (!account_has_room_for_memory(program, (uint64_t)chunks * LARGE_CHUNK))
		return -EDQUOT;
	if (!fd_quota_allows(server->fd_quota, FD_QUOTA_POOL_FILE, program->user, 0))
		return -EMFILE;
	return pool_guard_map(server->stack->shm, program->index, program->arena, fd, chunks);
}

int pools_accept(struct attached_program *attached, int *fd, uint32_t chunks)
{
	struct server *server = attached->server;
	struct program *program = &attached->program;
	int error = map(attached, *fd, chunks);

	if (error) {
		program_count(server->stack, program, pool_files_refused, 1);
		return error;
	}
	attached->pool = (struct pool_file){ chunks, *fd };
	fd_quota_charge(server->fd_quota, *fd, FD_QUOTA_POOL_FILE, program->user, 0);
	program_count(server->stack, program, pool_files, 1);
	supervisor_send(server->supervisor, LINK_POOL, program->index, chunks,
			&(struct fd_list){ 1, { *fd } });
	*fd = -1;
	return 0;
}

void pools_forget(struct attached_program *attached)
{
	struct server *server = attached->server;

	if (!attached->pool.chunks)
		return;
	pool_guard_forget(attached->program.index);
	fd_quota_release(server->fd_quota, attached->pool.fd);
	close(attached->pool.fd);
	program_count(server->stack, &attached->program, pool_files, -1);
}
