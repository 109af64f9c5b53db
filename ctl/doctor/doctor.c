#include "ctl/doctor/doctor.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "ctl/commands.h"
#include "ctl/survey.h"
#include "ctl/text.h"

void diagnose(struct doctor *doctor, enum severity severity, const char *kind, const char *format,
	      ...)
{
	struct diagnosis *finding =
		survey_grow(&doctor->findings, &doctor->count, sizeof(*finding));
	va_list arguments;

	finding->kind = kind;
	finding->severity = severity;
	va_start(arguments, format);
	vsnprintf(finding->problem, sizeof(finding->problem), format, arguments);
	va_end(arguments);
}

void prescribe(struct doctor *doctor, const char *format, ...)
{
	struct diagnosis *finding = &doctor->findings[doctor->count - 1];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(finding->advice, sizeof(finding->advice), format, arguments);
	va_end(arguments);
}

const char *plain_word(const char *text, const char *placeholder)
{
	for (const char *at = text; *at; at++) {
		if (!isalnum((unsigned char)*at) && !strchr("/._-@:+", *at))
			return placeholder;
	}
	return text[0] && text[0] != '-' ? text : placeholder;
}

static bool is_clear(const struct doctor *doctor)
{
	for (size_t i = 0; i < doctor->count; i++) {
		if (doctor->findings[i].severity == BLOCKER)
			return false;
	}
	return true;
}

static void write_findings(struct writer *out, const struct doctor *doctor)
{
	write_list(out, "findings");
	for (size_t i = 0; i < doctor->count; i++) {
		const struct diagnosis *finding = &doctor->findings[i];

		write_row(out);
		write_string(out, "kind", finding->kind);
		write_string(out, "severity", finding->severity == BLOCKER ? "blocker" : "note");
		write_string(out, "problem", finding->problem);
		write_string(out, "advice", finding->advice);
		write_row_end(out);
	}
	write_list_end(out);
}

static void write_prose(struct writer *out, const struct doctor *doctor, enum severity severity,
			const char *heading)
{
	for (size_t i = 0; i < doctor->count; i++) {
		if (doctor->findings[i].severity != severity)
			continue;
		if (heading)
			write_line(out, "\n", heading);
		heading = NULL;
		write_line(out, "* ", doctor->findings[i].problem);
		write_line(out, "    ", doctor->findings[i].advice);
	}
}

static void report(const struct doctor *doctor, const char *unit, bool json)
{
	struct writer out = { stdout, json };

	write_begin(&out);
	write_string(&out, "socket", doctor->socket);
	write_string(&out, "shim", doctor->shim.text);
	write_string(&out, "unit", unit ?: "");
	write_flag(&out, "ok", is_clear(doctor));
	if (json) {
		write_findings(&out, doctor);
	} else {
		write_prose(&out, doctor, BLOCKER, "In the way:");
		write_prose(&out, doctor, NOTE, "Notes:");
	}
	write_end(&out);
}

static int run(const struct invocation *call)
{
	struct doctor doctor = { .socket = call->socket };
	const char *unit = call->operands[0];
	int status = EXIT_USAGE;

	if (unit && call->operands[1]) {
		log_line("cannot use '%s'; name one unit at a time", call->operands[1]);
		return status;
	}
	examine_host(&doctor);
	if (!unit || examine_unit(&doctor, unit)) {
		report(&doctor, unit, call->json);
		status = is_clear(&doctor) ? EXIT_SUCCESS : EXIT_FAILURE;
	}
	free(doctor.findings);
	return status;
}

const struct command doctor_command = {
	.name = "doctor",
	.summary = "what stands between this host, or a unit, and acceleration",
	.run = run,
	.details = "Gives a remedy for each finding, and changes nothing. UNIT is a service of "
		   "systemd.\n"
		   "The exit status is 0 if nothing is in the way, 1 if something is, and 2 if the "
		   "unit\n"
		   "cannot be examined. Root sees more than other users.",
	.operands = "[UNIT]",
	.has_json = true,
};
