/* How a port is shared with the kernel. There is one of these for each kind of port. */
#ifndef ACCEL_DEVICE_H
#define ACCEL_DEVICE_H

#include "common/daemons/link.h"
#include "slowpath/tcp/stack.h"

/* Any function may be NULL. Those that can fail log why. */
struct device {
	/* Returns the kernel's name for the port, or NULL. Nothing that it does outlives acceld. */
	const char *(*open)(void);
	/* Before each start of the fast path: says what that must open. */
	void (*prepare)(char devargs[LINK_TEXT_MAX]);
	/* After each start. */
	bool (*started)(void);
	void (*close)(void);

	bool (*steer_flow)(const struct tuple *tuple, bool on);
	bool (*steer_listener)(const struct listen_key *key, bool on);
	void (*steer_cookies)(const struct listen_key *key, uint64_t until);
	bool (*to_kernel)(const uint8_t *frame, uint32_t length);
};

/* --interface: the kernel owns the device, and an XDP program picks out accel's segments. */
extern const struct device xdp_device;
/* --port: accel owns the device, and passes what is not its own through a tap. */
extern const struct device tap_device;

#endif
