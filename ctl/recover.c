/* accelctl recover: replays a crashed program's write log (a write-ahead log) into its files. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "ctl/commands.h"
#include "ctl/text.h"
#include "wlog/recovery.h"

struct findings {
	const char *directory;
	size_t count;
	struct finding {
		char file[PATH_MAX], saved_as[PATH_MAX];
		const char *reason;
		uint64_t offset, length;
	} list[WLOG_FILES];
};

static void note_unplaced(void *context, const struct wlog_unplaced *unplaced)
{
	struct findings *findings = context;
	struct finding *finding = &findings->list[findings->count++];

	*finding = (struct finding){ .reason = unplaced->reason,
				     .offset = unplaced->offset,
				     .length = unplaced->length };
	snprintf(finding->file, sizeof(finding->file), "%s", unplaced->file);
	snprintf(finding->saved_as, sizeof(finding->saved_as), "%s/%s", findings->directory,
		 unplaced->saved_as);
	log_line("%s was left alone, as %s; the %" PRIu64 " bytes meant for offset %" PRIu64
		 " are in %s",
		 finding->file, finding->reason, finding->length, finding->offset,
		 finding->saved_as);
}

/*
 * Root takes on the identity of the log's owner. The log names the files to write, so it must not
 * be replayed with more rights than its author had.
 */
static bool become_owner(const struct stat *log)
{
	const struct passwd *user = getpwuid(log->st_uid);
	gid_t group = user ? user->pw_gid : log->st_gid;

	if (geteuid() || !log->st_uid)
		return true;
	if ((user ? initgroups(user->pw_name, group) : setgroups(0, NULL)) ||
	    setresgid(group, group, group) || setresuid(log->st_uid, log->st_uid, log->st_uid))
		return fail("cannot become user %u, who owns the log: %s", log->st_uid,
			    strerror(errno));
	return true;
}

static bool recover_directory(const char *path, struct wlog_recovery *recovery)
{
	static struct wlog_directory directory;
	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC), error;
	struct stat log;

	if (fd < 0)
		return fail("cannot open %s: %s", path, strerror(errno));
	error = fstatat(fd, WLOG_LOG, &log, AT_SYMLINK_NOFOLLOW) ? errno : 0;
	close(fd);
	if (error)
		return error == ENOENT || fail("cannot look into %s: %s", path, strerror(error));
	if (!become_owner(&log))
		return false;
	error = wlog_directory_open(&directory, path) ?: wlog_recover(recovery, &directory);
	wlog_directory_close(&directory);
	return !error || fail("%s", directory.problem);
}

static void write_json(const struct wlog_recovery *recovery, const struct findings *findings)
{
	struct writer writer = { .file = stdout, .json = true };

	write_begin(&writer);
	write_number(&writer, "records", (int64_t)recovery->records);
	write_number(&writer, "bytes", (int64_t)recovery->bytes);
	write_number(&writer, "bytes_written", (int64_t)recovery->bytes_written);
	write_flag(&writer, "torn", recovery->torn);
	write_list(&writer, "unplaced");
	for (size_t i = 0; i < findings->count; i++) {
		write_row(&writer);
		write_name(&writer, "file", findings->list[i].file);
		write_name(&writer, "saved_as", findings->list[i].saved_as);
		write_string(&writer, "reason", findings->list[i].reason);
		write_number(&writer, "offset", (int64_t)findings->list[i].offset);
		write_number(&writer, "bytes", (int64_t)findings->list[i].length);
		write_row_end(&writer);
	}
	write_list_end(&writer);
	write_end(&writer);
}

static int recover(const struct invocation *call)
{
	static struct findings findings;
	static struct wlog_recovery recovery = { .set_aside = note_unplaced, .context = &findings };

	if (!call->operands[0] || call->operands[1]) {
		log_line("recover takes one directory: the program's ACCEL_PMEM_DIR");
		return EXIT_USAGE;
	}
	findings.directory = call->operands[0];
	if (!recover_directory(findings.directory, &recovery))
		return EXIT_FAILURE;
	if (call->json)
		write_json(&recovery, &findings);
	else
		printf("recovered %" PRIu64 " bytes in %" PRIu64
		       " records; the files lacked %" PRIu64 "%s\n",
		       recovery.bytes, recovery.records, recovery.bytes_written,
		       recovery.torn ? "; stopped at a torn record" : "");
	return findings.count ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command recover_command = {
	.name = "recover",
	.summary = "write what a crashed program's write log holds to its files",
	.run = recover,
	.details =
		"DIR is the program's ACCEL_PMEM_DIR. It needs no daemon, and is safe to repeat.\n"
		"Exits with 1 if the log is in use, corrupt or of a newer format, and then\n"
		"changes nothing; or if a file has been replaced or changed, and then saves that\n"
		"file's records in DIR.",
	.operands = "DIR",
	.has_json = true,
};
