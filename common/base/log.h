/* acceld's messages: one line each, on standard error. */
#ifndef ACCEL_LOG_H
#define ACCEL_LOG_H

#include "common/base/base.h"

/* Control characters in the text, which may quote a user or a program, are shown as '?'. */
void log_line(const char *format, ...) PRINTF(1, 2);

/* For start-up errors, whose line reads "cause; remedy". */
#define fail(...) (log_line(__VA_ARGS__), false)

#endif
