// What a test over loopback cannot show: a server that listens beyond it, and a session that has run out.
#include <arpa/inet.h>

#include "runtime/common/base/clock.h"
#include "server/http/access.h"
#include "tests/unit/unit.h"

static bool init(Guard *guard, const ServerOptions *options, Error *error) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    assert_int_equal(inet_pton(AF_INET, options->host, &address.sin_addr), 1);
    return guard_init(guard, options, (struct sockaddr *)&address, error);
}

static void test_a_public_address_needs_a_token(void **state) {
    (void)state;
    Guard guard;
    Error error;
    assert_false(init(&guard, &(ServerOptions){.host = "0.0.0.0"}, &error));
    assert_contains(error.message, "needs a token");
    assert_false(init(&guard, &(ServerOptions){.host = "0.0.0.0", .read_token = "r"}, &error));
    assert_ok(init(&guard, &(ServerOptions){.host = "127.0.0.2"}, &error), &error);
}

static void test_a_public_server_answers_to_addresses_and_its_own_names(void **state) {
    (void)state;
    const char *names[] = {"train.example"};
    ServerOptions options = {.host = "0.0.0.0", .token = "t", .allowed_hosts = names, .allowed_host_count = 1};
    Guard guard;
    Error error;
    assert_ok(init(&guard, &options, &error), &error);
    const char *own[] = {"192.0.2.7:8642", "[2001:db8::1]:8642", "TRAIN.example", "localhost", guard.machine_name};
    for (size_t i = 0; i < COUNT_OF(own); i++)
        assert_ok(guard_check_host(&guard, own[i], &error), &error);
    const char *foreign[] = {"other.example", "train.example.other.example", "192.0.2.7.other.example", ""};
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        assert_false(guard_check_host(&guard, foreign[i], &error));
}

static void test_a_session_ends_with_its_time_or_either_token(void **state) {
    (void)state;
    Guard guard, changed;
    Error error;
    assert_ok(init(&guard, &(ServerOptions){.host = "127.0.0.1", .token = "t", .read_token = "r"}, &error), &error);
    assert_ok(init(&changed, &(ServerOptions){.host = "127.0.0.1", .token = "t", .read_token = "s"}, &error), &error);
    int64_t now = (int64_t)clock_unix();
    Session live = guard_session(&guard, now + 3600), over = guard_session(&guard, now - 1);
    assert_int_equal(guard_access(&guard, NULL, live.text), ACCESS_READ);
    assert_int_equal(guard_access(&guard, "Bearer wrong", live.text), ACCESS_NONE);
    assert_int_equal(guard_access(&changed, NULL, live.text), ACCESS_NONE);
    assert_int_equal(guard_access(&guard, NULL, over.text), ACCESS_NONE);
    over.text[0]++;
    assert_int_equal(guard_access(&guard, NULL, over.text), ACCESS_NONE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_public_address_needs_a_token),
        cmocka_unit_test(test_a_public_server_answers_to_addresses_and_its_own_names),
        cmocka_unit_test(test_a_session_ends_with_its_time_or_either_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
