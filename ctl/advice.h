/* What an operator could do about a survey. */
#ifndef ACCEL_ADVICE_H
#define ACCEL_ADVICE_H

#include "ctl/survey.h"

/*
 * `problem` may quote other programs' names. `remedy` may be pasted into a shell, so it never does.
 */
struct finding {
	const char *kind;
	char problem[512], remedy[512];
};

struct findings {
	struct finding *all; /* the caller frees it */
	size_t count;
};

struct findings advise(const struct survey *survey);

#endif
