/* What steering by tc and by XDP have in common: the programs of steer.bpf.c, and their maps. */
#ifndef ACCEL_STEERING_H
#define ACCEL_STEERING_H

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "slowpath/net/netdev.h"
#include "slowpath/net/steer.h"

/*
 * clang's analyser assumes that a function from a system header frees nothing, and would find a
 * leak in the skeleton. Declared again here, this one is no longer taken for such a function.
 */
void bpf_object__destroy_skeleton(struct bpf_object_skeleton *skeleton);

#include "steer.skel.h"

/*
 * Finds the interfaces, and loads the programs for tc or else for XDP. Logs a failure, which is an
 * interface that can never be served or that another acceld serves, or a lack of privilege.
 */
bool steering_open(struct netdev *netdev, bool by_tc);

/* Tells the programs what an interface is like now. Returns their record of it. */
struct steer_interface *steering_describe(struct netdev *netdev, uint32_t interface);

/* Has @frame arrive on an interface as if from its wire. @tag is one of those in steer.h. */
bool steering_inject(struct netdev *netdev, uint32_t interface, uint32_t tag, const uint8_t *frame,
		     uint32_t length);

/* For struct netdev_ops. */
bool steering_set_flow(struct netdev *netdev, const struct tuple *tuple, uint32_t interface,
		       bool on);
bool steering_to_kernel(struct netdev *netdev, uint32_t interface, const uint8_t *frame,
			uint32_t length);
void steering_count_drops(struct netdev *netdev);

#endif
