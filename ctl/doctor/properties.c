#include "ctl/doctor/properties.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/log.h"

#define BLANKS " \t\r\n"

/* Returns 0 or an errno. */
static int start_systemctl(const char *name, int output, pid_t *child)
{
	char *argv[] = { "systemctl", "show", "--no-pager", "--", (char *)name, NULL };
	posix_spawn_file_actions_t actions;
	int error;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	error = posix_spawnp(child, argv[0], &actions, NULL, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	return error;
}

static void read_lines(struct properties *unit, int fd)
{
	FILE *file = fdopen(fd, "r");
	size_t room = 0;
	ssize_t length = file ? getdelim(&unit->text, &room, '\0', file) : 0;

	unit->size = (size_t)max_of(length, 0);
	for (size_t i = 0; i < unit->size; i++) {
		if (unit->text[i] == '\n')
			unit->text[i] = '\0';
	}
	if (file)
		fclose(file);
	else
		close(fd);
}

bool properties_fetch(struct properties *unit, const char *name)
{
	int ends[2], error, status = 0;
	pid_t child;

	*unit = (struct properties){ 0 };
	if (pipe2(ends, O_CLOEXEC))
		return fail("cannot make a pipe: %s", strerror(errno));
	error = start_systemctl(name, ends[1], &child);
	close(ends[1]);
	read_lines(unit, ends[0]);
	if (error)
		return fail("cannot run systemctl: %s; without systemd, name no unit",
			    strerror(error));
	waitpid(child, &status, 0);
	return (!status && unit->size) ||
	       fail("systemctl cannot show '%s'; check the name, and that systemd runs", name);
}

/* Of "NAME=VALUE", the value. NULL for another name. */
static const char *value_of(const char *assignment, const char *name)
{
	size_t length = strlen(name);

	return !strncmp(assignment, name, length) && assignment[length] == '='
		       ? assignment + length + 1
		       : NULL;
}

/* The first value of @name after the value @after, or from the start. NULL if there is none. */
static const char *next_value(const struct properties *unit, const char *name, const char *after)
{
	for (const char *line = after ? after + strlen(after) + 1 : unit->text;
	     line < unit->text + unit->size; line += strlen(line) + 1) {
		if (value_of(line, name))
			return value_of(line, name);
	}
	return NULL;
}

const char *property(const struct properties *unit, const char *name)
{
	return next_value(unit, name, NULL) ?: "";
}

bool next_word(const char **list, struct path *word)
{
	const char *at = *list + strspn(*list, BLANKS);
	bool any = *at;
	size_t length = 0;

	for (char quote = 0; *at && (quote || !strchr(BLANKS, *at)); at++) {
		if (quote ? *at == quote : *at == '"' || *at == '\'') {
			quote = quote ? 0 : *at;
			continue;
		}
		at += *at == '\\' && at[1] && quote != '\'';
		if (length < sizeof(word->text) - 1)
			word->text[length++] = *at;
	}
	word->text[length] = '\0';
	*list = at;
	return any;
}

bool has_word(const char *list, const char *word)
{
	for (struct path each; next_word(&list, &each);) {
		if (!strcmp(each.text, word))
			return true;
	}
	return false;
}

/* @entry is "PATH (ignore_errors=yes)". */
static void read_environment_file(const char *entry, const char *name, struct path *value)
{
	const char *end = strstr(entry, " (ignore_errors=") ?: strchr(entry, '\0');
	struct path path = make_path("%.*s", (int)(end - entry), entry);
	struct stat status;
	FILE *file = !stat(path.text, &status) && S_ISREG(status.st_mode) ? fopen(path.text, "re")
									  : NULL;
	char *line = NULL;
	size_t room = 0;

	while (file && getline(&line, &room, file) > 0) {
		const char *rest = value_of(line + strspn(line, BLANKS), name);

		if (rest)
			value->text[0] = '\0';
		for (struct path word; rest && next_word(&rest, &word);)
			*value = make_path("%s%s%s", value->text, value->text[0] ? " " : "",
					   word.text);
	}
	free(line);
	if (file)
		fclose(file);
}

struct path unit_variable(const struct properties *unit, const char *name)
{
	const char *list = property(unit, "Environment");
	struct path value = { "" };

	if (has_word(property(unit, "UnsetEnvironment"), name))
		return value;
	for (struct path word; next_word(&list, &word);) {
		if (value_of(word.text, name))
			value = make_path("%s", value_of(word.text, name));
	}
	for (const char *file = NULL; (file = next_value(unit, "EnvironmentFiles", file));)
		read_environment_file(file, name, &value);
	return value;
}
