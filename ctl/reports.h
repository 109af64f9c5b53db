/* What the listing commands print, apart from how they ask for it. */
#ifndef ACCEL_REPORTS_H
#define ACCEL_REPORTS_H

#include "ctl/listing.h"

void connections_report(FILE *file, const struct listing *sockets, bool json);
void programs_report(FILE *file, const struct listing *programs, bool json);
void metrics_report(FILE *file, const struct sample *sample);
/* The busiest programs first, and no more than @most. Returns false if there is no memory. */
bool top_report(FILE *file, const struct sample *before, const struct sample *after, size_t most,
		bool json);

#endif
