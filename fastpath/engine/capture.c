/*
 * What the fast path shows to captures. Root's get every frame as it comes or goes. Another user's
 * get the frames of that user's flows, and acceld adds those that are passed on to it.
 */
#include "fastpath/engine/engine.h"

static uint32_t captures_of_program(const struct engine *engine, uint32_t program)
{
	uid_t user = program ? engine->shm->rx_allocators[program % MAX_PROGRAMS].user : ROOT_USER;

	return user == ROOT_USER ? 0 : captures_of(&engine->captures, user);
}

/* Returns the program whose flow it was shown for, or 0. */
static uint32_t show_to_owner(struct engine *engine, const struct rx_frame *frame, uint64_t time)
{
	const struct sighting sighting = { frame->bytes, frame->length, time };
	uint32_t program = engine_program_of(engine, frame);

	captures_offer(&engine->captures, captures_of_program(engine, program), engine->index,
		       &sighting, engine->stats);
	return program;
}

void capture_receive(struct engine *engine, const struct rx_frame *frames, uint32_t count)
{
	uint32_t roots = captures_of(&engine->captures, ROOT_USER), unclaimed = 0;
	uint64_t time = capture_clock();

	for (uint32_t i = 0; i < count; i++) {
		const struct sighting sighting = { frames[i].bytes, frames[i].length, time };

		captures_offer(&engine->captures, roots, engine->index, &sighting, engine->stats);
		if (roots != engine->captures.active && !show_to_owner(engine, &frames[i], time))
			unclaimed |= 1u << i;
	}
	engine->forwarded = 0;
	engine_receive_burst(engine, frames, count);
	/* acceld may have opened a frame's flow since we looked, and then it never sees that frame.
	 */
	for_each_bit(i, unclaimed & ~engine->forwarded)
		show_to_owner(engine, &frames[i], time);
}

void capture_send(struct engine *engine)
{
	uint32_t roots = captures_of(&engine->captures, ROOT_USER);
	uint64_t time = capture_clock();

	for (uint32_t i = 0; i < engine->tx.count; i++) {
		const struct tx_frame *frame = &engine->tx.frames[i];
		const struct sighting sighting = { frame->bytes, frame->length, time,
						   frame->partial_checksum };

		captures_offer(&engine->captures,
			       roots | captures_of_program(engine, frame->program), engine->index,
			       &sighting, engine->stats);
	}
}
