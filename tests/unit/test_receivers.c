// Only compares texts: nothing here opens a connection.
#include <string.h>

#include "jobs/common/receivers.h"
#include "tests/unit/unit.h"

#define SECRET "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="

static Receivers receivers;
static Error error;

static bool reopen(const char *allowed, const char *secret) {
    receivers_free(&receivers);
    return receivers_open(&receivers, &(WebhookOptions){&allowed, 1, secret, 0}, &error);
}

static void a_url_must_go_on_from_an_allowed_one_where_a_part_ends(void **state) {
    (void)state;
    static const struct {
        const char *allowed, *url;
        bool admitted;
    } CASES[] = {
        {"http://a.test", "http://a.test", true},
        {"http://a.test", "HTTP://A.test:80/x?y#z", true},
        {"http://a.test", "http://a.test.b.test/", false},
        {"http://a.test", "http://a.test@b.test/", false},
        {"http://a.test", "http://b.test#@a.test/", false},
        {"http://a.test", "http://b.test\\@a.test/", false},
        {"http://a.test", "http://:x@a.test/", false},
        {"http://a.test", "http://a.test:8080/", false},
        {"http://a.test", "https://a.test:80/", false},
        {"http://a.test", "a.test/", false},
        {"http://a.test", "http://a.test/x\r\nHost: b.test", false},
        {"https://a.test/hook", "https://a.test/hook/x%20y?next=../%25", true},
        {"https://a.test/hook", "https://a.test/hook?x", true},
        {"https://a.test/hook", "https://a.test/hook-admin", false},
        {"https://a.test/hook", "https://a.test/HOOK", false},
        {"https://a.test/hook", "https://a.test/hook/../x", false},
        {"https://a.test/hook", "https://a.test/hook/%2e%2E%2fx", false},
        {"https://a.test/hook", "https://a.test/hook/%252e%252e/x", false},
        {"https://a.test/hook", "https://a.test/hook/..;/x", false},
        {"https://a.test/hook", "https://a.test/hook/x%00", false},
        {"https://a.test/hook/", "https://a.test/hook/x", true},
        {"https://a.test/hook/", "https://a.test/hook", false},
        {"https://a.test/?team=", "https://a.test/?team=x", true},
        {"https://a.test/?team=x", "https://a.test/?team=x&run=1", true},
        {"https://a.test/?team=x", "https://a.test/?team=xy", false},
        {"http://[2001:db8::1]:81", "http://[2001:DB8::1]:81/x", true},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_ok(reopen(CASES[i].allowed, SECRET), &error);
        if ((receivers_match(&receivers, CASES[i].url, &error) != NULL) != CASES[i].admitted)
            fail_msg("%s is misjudged under %s", CASES[i].url, CASES[i].allowed);
    }
    assert_false(reopen("a.test", SECRET));
    assert_false(reopen("ftp://a.test", SECRET));
    assert_contains(error.message, "--allow-webhook ftp://a.test must begin with http://");
    receivers_free(&receivers);
}

static void a_secret_has_24_to_64_bytes(void **state) {
    (void)state;
    for (int bytes = 0; bytes < 80; bytes++) {
        char secret[128] = "whsec_";
        int digits = (4 * bytes + 2) / 3;
        memset((char *)memset(secret + strlen(secret), 'A', (size_t)digits) + digits, '=', (size_t)(-digits & 3));
        assert_int_equal(reopen("http://a.test", secret), bytes >= 24 && bytes <= 64);
        assert_true(!receivers.key_bytes || receivers.key_bytes == bytes);
    }
    assert_false(reopen("http://a.test", &SECRET[strlen("whsec_")]));
    assert_false(reopen("http://a.test", "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxw!Hh8="));
    assert_false(reopen("http://a.test", "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBka=xwdHh8="));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_url_must_go_on_from_an_allowed_one_where_a_part_ends),
        cmocka_unit_test(a_secret_has_24_to_64_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
