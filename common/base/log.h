/* acceld's messages: one line each, on standard error. */
#ifndef ACCEL_LOG_H
#define ACCEL_LOG_H

#include "common/base/base.h"

/* Prints one line. The text may quote a user or a program, so control characters become '?'. */
void log_line(const char *format, ...) PRINTF(1, 2);

/* Logs a start-up error, in the form "cause; remedy", and evaluates to false. */
#define fail(...) (log_line(__VA_ARGS__), false)

#endif
