#include "tests/unit/rig/app.h"

#include <errno.h>
#include <stdlib.h>

#include "slowpath/tcp/conn.h"

struct app *app_create(struct host *host)
{
	struct app *app = calloc(1, sizeof(*app));
	struct arena *arena = sparse_alloc(sizeof(*arena));
	uint32_t index = 1;

	while (index < HOST_APPS && host->apps[index])
		index++;
	require(app && index < HOST_APPS);
	host->apps[index] = app;
	app->host = host;
	app->send_chunks[false].limit = SMALL_CHUNKS;
	app->send_chunks[true].limit = LARGE_CHUNKS;
	list_init(&app->socks);
	program_init(&app->program, &host->stack, index, arena);
	return app;
}

void app_die(struct app *app)
{
	stack_release_all(&app->host->stack, &app->program);
}

void app_free(struct app *app)
{
	assert_int_equal(ids_in_use(&app->program.endpoints), 0);
	engine_forget_program(&app->host->engine, app->program.index);
	list_for_each(sock, &app->socks, struct sock, link)
		free(sock);
	id_alloc_free(&app->send_chunks[false]);
	id_alloc_free(&app->send_chunks[true]);
	program_free(&app->program);
	sparse_free(app->program.arena, sizeof(struct arena));
	free(app);
}

uint32_t app_receive_chunks(const struct app *app)
{
	const struct rx_allocator *rx_allocator = app->program.rx_allocator;

	return rx_allocator_used(rx_allocator, CLASS_SMALL) +
	       rx_allocator_used(rx_allocator, CLASS_LARGE) +
	       rx_allocator_used(rx_allocator, CLASS_PERSISTENT) - app->withheld_chunks[false] -
	       app->withheld_chunks[true];
}

void app_leave_chunks(struct app *app, uint32_t small, uint32_t large)
{
	const uint32_t withheld[] = { SMALL_CHUNKS - 1 - small, LARGE_CHUNKS - large };

	for (size_t class = 0; class < ARRAY_SIZE(withheld); class ++) {
		app->program.rx_allocator->classes[class].pool.used +=
			withheld[class] - app->withheld_chunks[class];
		app->withheld_chunks[class] = withheld[class];
	}
}

void app_add_holder(struct sock *sock, uint32_t slot)
{
	struct arena *arena = sock->app->program.arena;

	arena->process_slots = max_of(load_relaxed(&arena->process_slots), slot + 1);
	arena->tokens[slot] = slot;
	arena->holders[slot].endpoints[sock->id / 64] |= bit_of(sock->id);
}

void app_lose_process(struct app *app, uint32_t slot)
{
	app->program.arena->tokens[slot] = 0;
	stack_release_holder(&app->host->stack, &app->program, slot);
}

static struct sock *wrap_endpoint(struct app *app, int id)
{
	struct sock *sock = calloc(1, sizeof(*sock));

	require(sock && id > 0);
	sock->app = app;
	sock->id = (uint32_t)id;
	sock->endpoint = &app->program.arena->endpoints[id];
	sock->endpoint->watchers |= bit_of(APP_READY_SET);
	list_append(&app->socks, &sock->link);
	app_add_holder(sock, APP_SLOT);
	return sock;
}

struct sock *app_listen_on(struct app *app, const struct listen_key *key, uint32_t backlog)
{
	static uint64_t cookie;

	return wrap_endpoint(app, stack_listen(&app->host->stack, &app->program, key, backlog,
					       ++cookie, &app->settings));
}

struct sock *app_listen(struct app *app, uint16_t port, uint32_t backlog)
{
	return app_listen_on(app, &(struct listen_key){ { { 0 } }, htons(port) }, backlog);
}

struct sock *app_listen_beside(struct app *app, struct sock *listener)
{
	const struct listener *first = listener_of_endpoint(&listener->app->program, listener->id);

	return wrap_endpoint(app, stack_listen(&app->host->stack, &app->program, &first->key,
					       first->backlog - 1, first->cookie, &app->settings));
}

struct sock *sock_accept_pending(struct sock *listener)
{
	struct app *app = listener->app;
	int id = stack_accept(&app->host->stack, &app->program, listener->id);

	return id == -EAGAIN ? NULL : wrap_endpoint(app, id);
}

int app_try_connect(struct app *app, uint16_t from, const struct address *address, uint16_t port)
{
	struct opening opening = { { address_from_v4(0), *address, htons(from), htons(port) } };
	struct stack *stack = &app->host->stack;
	int result = stack_plan_connect(stack, &app->program, &opening);

	if (!result && !account_admits_connection(stack, &app->program))
		result = CONTROL_USE_KERNEL;
	if (!result)
		result = stack_connect(stack, &app->program, &opening.tuple, &opening.route,
				       &app->settings, from);
	app->host->reserved_ports += result > 0;
	return result;
}

struct sock *app_connect(struct app *app, uint16_t from, const struct address *address,
			 uint16_t port)
{
	return wrap_endpoint(app, app_try_connect(app, from, address, port));
}

struct sock *app_connect_by_mirror(struct app *app, uint16_t from, uint16_t port)
{
	const struct address mirror = station_address(MIRROR_STATION);
	struct sock *sock = app_connect(app, from, &mirror, port);

	host_run(app->host);
	return sock;
}

struct sock *app_take_over(struct app *app, struct opening opening, const struct kernel_tcp *state)
{
	struct host *host = app->host;
	struct conn *conn;
	int id;

	opening.settings = app->settings;
	path_find_route(&host->stack, &opening.tuple, &opening.origin, &app->settings,
			&opening.route);
	conn = takeover_begin(&host->stack, &app->program, &opening);
	id = conn ? takeover_finish(&host->stack, &app->program, conn, state,
				    (struct way_back){ MUTED_SOCKET, RESERVE_SOCKET })
		  : -1;
	host->muted_sockets += id > 0;
	host->reserved_ports += id > 0;
	return id > 0 ? wrap_endpoint(app, id) : NULL;
}

struct sock *sock_accept(struct sock *listener)
{
	struct arena *arena = listener->app->program.arena;
	struct accept_queue *queue = &arena->accept_queues[listener->endpoint->accept_queue];
	uint32_t place = queue->consumed % MAX_BACKLOG;
	struct sock *sock;

	if (queue->consumed == queue->produced)
		return NULL;
	sock = wrap_endpoint(listener->app, (int)queue->entries[place].endpoint);
	assert_int_equal(sock->endpoint->generation, queue->entries[place].generation);
	queue->consumed++;
	return sock;
}

/*
 * Posts @id. Returns whether the caller must wake the daemon. The mailbox is disarmed at once,
 * since the rig's wake-up takes no time.
 */
static bool post(struct mailbox *mailbox, uint32_t id)
{
	bool wake = mailbox_post(mailbox, id);

	mailbox_disarm(mailbox, mailbox->armed);
	return wake;
}

void sock_kick(struct sock *sock)
{
	struct program *program = &sock->app->program;
	struct host *host = sock->app->host;

	if (!post(arena_mailbox(program->arena, sock->id % MAX_ENDPOINTS), sock->id))
		return;
	sock->app->rings++;
	host_engine_io.catch_up(&host->engine);
	engine_poll_program(&host->engine, program->index);
	host->fast_rung = true;
}

void sock_post(struct sock *sock)
{
	if (post(&sock->app->program.arena->to_slow, sock->id))
		sock->app->rang_slow_path = sock->app->host->slow_rung = true;
}

void sock_request(struct sock *sock, uint32_t requests)
{
	sock->endpoint->requests |= requests;
	sock_kick(sock);
	sock_post(sock);
}

void sock_close(struct sock *sock)
{
	sock->app->program.arena->holders[APP_SLOT].endpoints[sock->id / 64] &= ~bit_of(sock->id);
	sock->endpoint->requests |= REQUEST_CLOSE;
	sock_post(sock);
}

bool sock_take_event(struct sock *sock)
{
	struct bitset *changed = &sock->app->program.arena->ready_sets[APP_READY_SET].changed;

	return atomic_fetch_and(&changed->leaves[sock->id / 64], ~bit_of(sock->id)) &
	       bit_of(sock->id);
}

struct tcp_info sock_info(struct sock *sock)
{
	struct conn_info info;

	require(!stack_info(&sock->app->host->stack, &sock->app->program, sock->id, &info));
	return info.tcp;
}
