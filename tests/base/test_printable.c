#include "base/error.h"
#include "base/notice.h"
#include "base/text.h"

#include "checks.h"

static void assert_shown(const char *text, const char *expected) {
    assert_string_equal(text_show(text).text, expected);
    assert_string_equal(text_show(expected).text, expected);
}

static void addresses_lose_their_secrets(void **state) {
    (void)state;
    assert_shown("https://me:pw@host/a.csv?sig=1&b=2: gone", "https://host/a.csv: gone");
    assert_shown("'HTTP://token@host:80/a#key', ftp://a:b@c/d", "'HTTP://host:80/a', ftp://c/d");
    assert_shown("(s3://bucket/a?X-Amz-Signature=f)", "(s3://bucket/a)");
    assert_shown("https://me:p/w?x y@host/a?sig=1", "https://host/a");
    assert_shown("https://me:p@w@host/a", "https://host/a");
    assert_shown("https://me:cut-shor", "https://");
    assert_shown("https://host/a?next=https://me:pw@other/b end", "https://host/a end");
    const char *const harmless[] = {"gs://bucket/train-?.tfrecord", "http://[::1]:80/cat@2x.png",
                                    "http://host:80: ask me@host", "what? a@b.c://", "://"};
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
        assert_shown(harmless[i], harmless[i]);
    assert_string_equal(text_show_path("http://a:b@c/\xe9\t?d").text, "http://c/\xe9\t");
}

static void control_characters_are_escaped(void **state) {
    (void)state;
    assert_shown("\033]0;x\a\r\n\t\177", "\\u001b]0;x\\u0007\\r\\n\\t\\u007f");
    /* NOLINTNEXTLINE(misc-misleading-bidirectional): these are what is tested */
    assert_shown("\302\233 \342\200\256 \342\201\246", "\\u009b \\u202e \\u2066");
    assert_shown("\233 \300\233 \355\240\200 \342\202",
                 "\\x9b \\xc0\\x9b \\xed\\xa0\\x80 \\xe2\\x82");
    assert_shown("größe 猫 😀", "größe 猫 😀");

    char shown[8];
    assert_int_equal(coh_printable(shown, sizeof shown, "a\nb\033c", true), 10);
    assert_string_equal(shown, "a\nb");
    assert_int_equal(coh_printable(NULL, 0, "a\nb", false), 4);
}

static void keep_notice(const char *message, void *kept) {
    *(shown_path *)kept = text_show_path(message);
}

static void errors_and_notices_are_printable(void **state) {
    (void)state;
    const error_mark mark = error_mark_now();
    coh_fail(COH_ERROR_DATA, "no column %s", "\033[2J\n");
    error_add_context(mark, "%s", "http://a:b@c/\r?d");
    assert_string_equal(coh_error_message(), "http://c/\\r: no column \\u001b[2J\\n");
    coh_error_clear();
    coh_fail(COH_ERROR_DATA, "%s", "two\nlines");
    assert_string_equal(coh_error_message(), "two\nlines");
    coh_error_clear();

    shown_path kept;
    coh_set_notice_handler(keep_notice, &kept);
    notice_send("%s", "a\n\033");
    coh_set_notice_handler(NULL, NULL);
    assert_string_equal(kept.text, "a\\n\\u001b");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(addresses_lose_their_secrets),
                                       cmocka_unit_test(control_characters_are_escaped),
                                       cmocka_unit_test(errors_and_notices_are_printable)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
