/*
 * Copies frames to packet captures. Root's captures get every frame as it comes or goes. Another
 * user's captures get the frames of that user's flows: from here, or from acceld for frames that
 * are forwarded to it.
 */
#include "fastpath/engine/engine.h"

static uint32_t captures_of_program(const struct engine *engine, uint32_t program)
{
	uid_t user = program ? engine->shm->rx_allocators[program % MAX_PROGRAMS].user : ROOT_USER;

	return user == ROOT_USER ? 0 : captures_of(&engine->captures, user);
}

/*
 * Offers @frame to the captures of its flow's user. Returns the flow's program, or 0 for no flow.
 */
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
	/*
	 * A frame that had no flow above and was not forwarded has found a flow that acceld opened
	 * meanwhile. acceld never sees that frame, so capture it here.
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
