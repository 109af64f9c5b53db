/* The report of `accelctl tune`. */
#ifndef ACCEL_TUNE_H
#define ACCEL_TUNE_H

#include <stdio.h>

#include "ctl/survey.h"

void tune_report(const struct survey *survey, FILE *file, bool json);

#endif
