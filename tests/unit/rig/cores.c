#include "tests/unit/rig/cores.h"

#include <stdlib.h>

static struct cores *only;

static void flush(struct engine *engine)
{
	struct rig_core *own = &only->each[engine->index];

	for (uint32_t i = 0; i < engine->tx.count; i++, own->tx_count++) {
		struct frame *frame = malloc(sizeof(*frame));

		require(frame);
		frame->length = engine->tx.frames[i].length;
		memcpy(frame->bytes, engine->tx.frames[i].bytes, frame->length);
		list_append(&own->tx, &frame->link);
	}
	engine->tx.count = 0;
	engine->tx.room = own->tx_count < only->tx_slots ? BURST : 0;
	for (uint32_t i = 0; i < BURST; i++)
		engine->tx.frames[i].bytes = own->buffers[i];
}

static void catch_up(struct engine *engine)
{
	for (uint32_t program = 0; program < HOST_APPS; program++) {
		if (only->host->apps[program])
			engine->programs[program].arena = only->host->apps[program]->program.arena;
	}
}

static void wake_program(struct engine *engine UNUSED, uint32_t program, uint32_t ready_set,
			 enum ready_set_sleep how)
{
	host_engine_io.wake_program(&only->host->engine, program, ready_set, how);
}

static void wake_slow_path(struct engine *engine UNUSED)
{
	only->host->slow_rung = true;
}

static void wake_core(struct engine *engine UNUSED, uint32_t index)
{
	only->each[index].rung = true;
}

static const struct engine_io io = { flush, catch_up, wake_program, wake_slow_path, wake_core };

struct cores *cores_create(struct host *host, uint32_t queues)
{
	struct cores *cores = only = sparse_alloc(sizeof(*cores));

	cores->host = host;
	cores->steering.queues = queues;
	cores->tx_slots = UINT32_MAX;
	for (uint32_t index = 0; index < RIG_CORES; index++) {
		struct engine *engine = index ? &cores->engines[index - 1] : &host->engine;

		engine_init(engine, host->shm, &io);
		flow_steering_join(&cores->steering, engine);
		list_init(&cores->rx[index]);
		list_init(&cores->each[index].tx);
		/* Make each core see a first doorbell event for each program, as link.c does. */
		memset(cores->each[index].rings_heard, 0xff,
		       sizeof(cores->each[index].rings_heard));
	}
	return cores;
}

void cores_destroy(struct cores *cores)
{
	struct engine *engine = &cores->host->engine;

	cores_change(cores, 1);
	engine->steering = NULL;
	engine->io = &host_engine_io;
	engine->io->flush(engine);
	sparse_free(cores, sizeof(*cores));
}

/* Handles the doorbells that have rung since this core last looked. Every core sees each ring. */
static bool hear_programs(struct cores *cores, struct engine *engine)
{
	uint32_t *heard = cores->each[engine->index].rings_heard;
	bool any = false;

	for (uint32_t program = 0; program < HOST_APPS; program++) {
		const struct app *app = cores->host->apps[program];

		if (!app || heard[program] == app->rings)
			continue;
		heard[program] = app->rings;
		catch_up(engine);
		engine_on_doorbell(engine, program);
		any = true;
	}
	return any;
}

static bool receive(struct cores *cores, struct engine *engine, uint32_t queue)
{
	struct frame *taken[BURST];
	struct rx_frame frames[BURST];
	uint32_t count = 0;

	if (!flow_steering_has_room(engine))
		return false;
	list_for_each(frame, &cores->rx[queue], struct frame, link) {
		list_remove(&frame->link);
		taken[count] = frame;
		frames[count] = (struct rx_frame){ frame->bytes, frame->length };
		if (++count == BURST)
			break;
	}
	if (count)
		flow_steering_receive(engine, frames, count, queue);
	for (uint32_t i = 0; i < count; i++)
		free(taken[i]);
	return count;
}

static bool run_engine(struct cores *cores, struct engine *engine)
{
	struct rig_core *own = &cores->each[engine->index];
	bool woken = hear_programs(cores, engine), worked = false;

	if (!engine->tx.room && own->tx_count < cores->tx_slots) {
		flush(engine);
		woken = true;
	}
	for_each_bit(queue, flow_steering_queues(engine))
		worked |= receive(cores, engine, (uint32_t)queue);
	if (!woken && !worked && !own->rung && engine->now < engine_deadline(engine))
		return false;
	engine_woke(engine);
	worked |= flow_steering_read_inbox(engine);
	worked |= engine_serve(engine);
	engine_flush(engine);
	own->rung = worked || !engine_prepare_sleep(engine);
	return true;
}

bool cores_run(struct cores *cores, uint32_t index)
{
	struct engine *engine = cores->steering.engines[index];
	struct host *host = cores->host;
	bool ran;

	if (index >= engine->cores)
		return false;
	engine->now = host->stack.now = host->now;
	ran = !index && host_run_slow_path(host);
	cores->each[0].rung |= host->stack.fast_path_needed;
	host->stack.fast_path_needed = false;
	return run_engine(cores, engine) || ran;
}

bool cores_transmit(struct cores *cores, uint32_t index)
{
	struct rig_core *own = &cores->each[index];
	bool any = own->tx_count;

	for (; own->tx_count; own->tx_count--, cores->host->sent_count++) {
		struct frame *frame = list_first(&own->tx, struct frame, link);

		list_remove(&frame->link);
		list_append(&cores->host->sent, &frame->link);
	}
	return any;
}

void cores_change(struct cores *cores, uint32_t count)
{
	flow_steering_settle(&cores->steering, cores->host->now);
	for (uint32_t index = 0; index < RIG_CORES; index++) {
		cores_transmit(cores, index);
		cores->each[index].rung = true;
	}
	flow_steering_set_cores(&cores->steering, count);
}

uint64_t cores_idle_time(const struct cores *cores)
{
	uint64_t time = host_idle_time(cores->host), now = cores->host->now;

	for (uint32_t index = 1; index < cores->host->engine.cores; index++) {
		uint64_t deadline = engine_deadline(cores->steering.engines[index]);

		if (deadline != NEVER)
			time = min_of(time, deadline - min_of(deadline, now));
	}
	return time;
}
