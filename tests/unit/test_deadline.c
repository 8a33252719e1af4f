#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/collectives/deadline.h"
#include "tests/unit/unit.h"

// Polls after pretending that the last poll was that long ago.
static bool passed_after(Deadline *deadline, double seconds) {
    deadline->last_poll -= seconds;
    return deadline_passed(deadline);
}

static void say(int descriptor, const char *line) {
    assert_int_equal(write(descriptor, line, strlen(line)), strlen(line));
}

static void a_backstop_passes_only_once_no_rank_advances(void **state) {
    (void)state;
    int ends[2];
    Error error;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    say(ends[0], "{\"type\": \"start\", \"protocol\": 3}\n");
    Link *link = link_open(ends[1], abort, &error);
    assert_ok(link, &error);
    Deadline deadline = deadline_backstop(&(Placement){.stall_seconds = 5, .link = link});
    assert_near(deadline.limit_seconds, 20, 0);

    for (uint64_t round = 1; round <= 3; round++) {
        for (int poll = 0; poll < 30; poll++)
            assert_false(passed_after(&deadline, 0.5));
        say(ends[0], "{\"type\": \"advancing\"}\n");
        while (link_peer_progress(link) < round)
            usleep(1000);
    }
    int polls = 0;
    while (!passed_after(&deadline, 0.5))
        polls++;
    assert_int_equal(polls, 41);
    link_close(link);
    close(ends[0]);
}

static void time_spent_stopped_hardly_counts(void **state) {
    (void)state;
    Deadline deadline = deadline_after(1.2, NULL);
    assert_false(passed_after(&deadline, 3600));
    assert_false(passed_after(&deadline, 0.5));
    assert_true(passed_after(&deadline, 0.5));
    deadline_restart(&deadline);
    assert_false(passed_after(&deadline, 0.5));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_backstop_passes_only_once_no_rank_advances),
        cmocka_unit_test(time_spent_stopped_hardly_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
