/*
 * Maps and unmaps the captures' memory as acceld asks. A change takes effect while all cores are
 * paused. So no core can write to an unmapped area, or check one capture's user and then write to
 * the capture that replaced it.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "fastpath/worker/worker.h"

static struct capture wanted[MAX_CAPTURES];

static void unmap(struct capture_area *area)
{
	if (area)
		munmap(area, sizeof(*area));
}

void capture_areas_request(uint32_t slot, uid_t user, int fd)
{
	if (wanted[slot].area != fastpath.workers[0].engine.captures.each[slot].area)
		unmap(wanted[slot].area);
	/* If the area cannot be mapped, the capture never begins, and its reader reports that. */
	wanted[slot] =
		(struct capture){ fd < 0 ? NULL : map_shared(fd, sizeof(struct capture_area)),
				  user };
	if (fd >= 0)
		close(fd);
}

void capture_areas_apply(void)
{
	for (uint32_t slot = 0; slot < MAX_CAPTURES; slot++) {
		struct capture_area *old = fastpath.workers[0].engine.captures.each[slot].area;

		if (old == wanted[slot].area)
			continue;
		for (uint32_t index = 0; index < fastpath.steering.engine_count; index++)
			captures_set(&fastpath.workers[index].engine.captures, slot,
				     wanted[slot].area, wanted[slot].user);
		unmap(old);
		if (wanted[slot].area)
			store_release(&wanted[slot].area->begun, true);
	}
}
