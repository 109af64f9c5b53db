/* What the doctor knows of the unit that it examines. */
#ifndef ACCEL_DOCTOR_UNIT_H
#define ACCEL_DOCTOR_UNIT_H

#include "ctl/doctor/doctor.h"
#include "ctl/doctor/properties.h"

struct unit {
	struct properties properties;
	const char *name; /* safe to paste into a shell */
	struct path shim; /* the shim that the unit preloads, or else accelctl's own */
	struct path socket;
};

#define setting(unit, name) property(&(unit)->properties, name)

/* Advice to add a line to the unit. */
#define prescribe_line(doctor, unit, format, ...)                                         \
	prescribe(doctor, "systemctl edit %s  # add to [Service]: " format, (unit)->name, \
		  ##__VA_ARGS__)

/* Reports whatever the unit's sandboxing settings deny the shim. */
void examine_sandbox(struct doctor *doctor, const struct unit *unit);

#endif
