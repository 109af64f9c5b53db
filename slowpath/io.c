/* Joins the slow path's TCP, which does no I/O of its own, to the port, the kernel and programs. */
#include "slowpath/control/registry.h"
#include "slowpath/control/server.h"
#include "slowpath/daemon.h"
#include "slowpath/net/diag.h"
#include "slowpath/net/repair.h"
#include "slowpath/net/routes.h"
#include "slowpath/net/sysctl_reader.h"

static bool steer_flow(struct stack *stack UNUSED, const struct tuple *tuple, bool on)
{
	return !acceld.device->steer_flow || acceld.device->steer_flow(tuple, on);
}

static bool steer_listener(struct stack *stack UNUSED, const struct listen_key *key, bool on)
{
	return !acceld.device->steer_listener || acceld.device->steer_listener(key, on);
}

static void steer_cookies(struct stack *stack UNUSED, const struct listen_key *key, uint64_t until)
{
	if (acceld.device->steer_cookies)
		acceld.device->steer_cookies(key, until);
}

static bool kernel_has(struct stack *stack UNUSED, const struct tuple *tuple)
{
	return diag_has_connection(tuple);
}

static void to_kernel(struct stack *stack, uint8_t *frame, uint32_t length)
{
	if (!acceld.device->to_kernel || !acceld.device->to_kernel(frame, length))
		stat_add(stack->stats, dropped_queue_full, 1);
}

const struct stack_io acceld_io = {
	.route = routes_find,
	.neighbour = routes_neighbour,
	.steer_flow = steer_flow,
	.steer_listener = steer_listener,
	.steer_cookies = steer_cookies,
	.kernel_agrees = diag_kernel_agrees,
	.kernel_has = kernel_has,
	.refresh_sysctls = sysctl_reader_refresh,
	.to_kernel = to_kernel,
	.wake_program = registry_wake,
	.program_idle = registry_program_idle,
	.memory_of = registry_memory_of,
	.reserve_port = sockets_reserve_port,
	.give_port = repair_bind,
	.release_port = repair_close,
	.rebuild = repair_rebuild,
	.clear_error = repair_clear_error,
	.reset_on_close = repair_reset_on_close,
};
