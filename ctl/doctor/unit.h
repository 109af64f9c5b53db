/* What the doctor knows of the unit that it examines. */
#ifndef ACCEL_DOCTOR_UNIT_H
#define ACCEL_DOCTOR_UNIT_H

#include "ctl/doctor/doctor.h"
#include "ctl/doctor/properties.h"

struct unit {
	struct properties properties;
	const char *name; /* fit for advice */
	struct path shim; /* the one that it preloads, or else ours */
	struct path socket;
};

#define setting(unit, name) property(&(unit)->properties, name)

/* Advice to add a line to the unit. */
#define prescribe_line(doctor, unit, format, ...)                                         \
	prescribe(doctor, "systemctl edit %s  # add to [Service]: " format, (unit)->name, \
		  ##__VA_ARGS__)

/* What its confinement denies the shim. */
void examine_sandbox(struct doctor *doctor, const struct unit *unit);

#endif
