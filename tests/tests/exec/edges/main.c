/* Edge cases of the verbs and of rdma_cm. Prints a line for each: its name, and all that it observed.
 * Nothing here knows a right answer: the lines from two devices are compared.
 *
 * usage: edges [PREFIX]...
 */

#include "edges.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>

/* A case spends most of its time waiting to see that no further event comes. */
enum { AT_ONCE = 6, TIMEOUT_SECONDS = 60 };

static struct { char name[80]; void (*run)(int); int row; } cases[1024];
static int case_count, length;
/* Each case writes a byte here. Its process may take much longer to exit, or never do so. */
static int finished[2];
static char line[PAGE];

void add_case(void (*run)(int), int row, const char *format, ...)
{
	va_list values;

	if (case_count == COUNT(cases))
		abort();
	va_start(values, format);
	vsnprintf(cases[case_count].name, sizeof(cases->name), format, values);
	va_end(values);
	cases[case_count].run = run;
	cases[case_count++].row = row;
}

void note(const char *format, ...)
{
	va_list values;

	if (length > PAGE - 300)
		return;
	line[length++] = ' ';
	va_start(values, format);
	vsnprintf(line + length, 256, format, values);
	va_end(values);
	length += strlen(line + length);
}

/* Prints the case's line and exits. One write, so that the lines of concurrent cases do not mix. */
void finish(void)
{
	line[length++] = '\n';
	_exit(write(1, line, length) != length || close(1) || close(2) || write(finished[1], "", 1) != 1);
}

const char *name_of(int error)
{
	return !error ? "ok" : error < 0 ? "negative" : strerrorname_np(error) ?: "unknown";
}

int is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, milliseconds) > 0;
}

static void note_signal(int number)
{
	note("SIG%s", sigabbrev_np(number));
	finish();
}

static int is_chosen(const char *name, char **prefixes)
{
	for (char **prefix = prefixes; *prefix; prefix++)
		if (!strncmp(name, *prefix, strlen(*prefix)))
			return 1;
	return !*prefixes;
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	int running = 0;

	if (!devices || !devices[0] || pipe(finished))
		return puts("no device"), 1;
	for (int n = 0; n < case_count; n++) {
		if (!is_chosen(cases[n].name, argv + 1))
			continue;
		if (++running > AT_ONCE)
			running -= read(finished[0], line, 1);
		if (fork())
			continue;
		length = sprintf(line, "%.79s:", cases[n].name);
		prctl(PR_SET_NAME, cases[n].name);
		signal(SIGALRM, note_signal);
		signal(SIGSEGV, note_signal);
		alarm(TIMEOUT_SECONDS);
		NEED(context = ibv_open_device(devices[0]));
		NEED((pd = ibv_alloc_pd(context)) && !ibv_query_gid(context, 1, 1, &gid));
		cases[n].run(cases[n].row);
		finish();
	}
	while (running)
		running -= read(finished[0], line, 1);
	return 0;
}
