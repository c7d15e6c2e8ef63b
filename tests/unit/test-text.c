#include "base/clock.h"
#include "base/private.h"
#include "base/sentence.h"
#include "base/yaml.h"
#include "core/diagnose/driver.h"
#include "core/facts/selector.h"
#include "core/repair/request.h"
#include "suites.h"

static const struct {
        const char *name, *text, *want;
} printables[] = {
        { "plain", "python 3", "python 3" },
        { "other scripts", "caf\xc3\xa9 \xf0\x9f\x90\x8d", "caf\xc3\xa9 \xf0\x9f\x90\x8d" },
        { "terminal escape", "\x1b[2J\n", "\\x1b[2J\\x0a" },
        { "8-bit escape", "\xc2\x9b", "\\xc2\\x9b" },
        { "cut in the middle of a character", "a\xe2\x82", "a\\xe2\\x82" },
        { "overlong", "\xc0\xaf", "\\xc0\\xaf" },
        { "surrogate", "\xed\xa0\x80", "\\xed\\xa0\\x80" },
        { "non-character, which D-Bus refuses", "\xef\xbf\xbf", "\\xef\\xbf\\xbf" },
};

START_TEST(others_text_is_made_printable) {
        ASSERT_TEXT(printables[_i].name, text_printable(scratch, printables[_i].text), printables[_i].want);
}
END_TEST

static const struct {
        const char *text;
        int r;
        usec_t want;
} spans[] = {
        { "90", 0, 90 * USEC_PER_SEC },
        { "1h 30min", 0, 90 * USEC_PER_MINUTE },
        { "1.5 hours", 0, 90 * USEC_PER_MINUTE },
        { "2m500ms", 0, 120500 * USEC_PER_MSEC },
        { "infinity", 0, USEC_INFINITY },
        { "", -EINVAL, 0 },
        { "-1s", -EINVAL, 0 },
        { "1.2.3s", -EINVAL, 0 },
        { "5 parsecs", -EINVAL, 0 },
        { "99999999999999999999d", -ERANGE, 0 },
};

START_TEST(time_spans_are_systemds) {
        usec_t got = 0;
        int r = timespan_parse(spans[_i].text, &got);

        ck_assert_msg(r == spans[_i].r && got == spans[_i].want, "\"%s\": got %d", spans[_i].text, r);
}
END_TEST

static const char *const printed_spans[] = {
        "0s", "59s", "1min", "1min 30s", "1h", "1h 5min", "7d", "1d 2h", "infinity"
};

START_TEST(a_time_span_is_printed_as_it_would_be_typed) {
        usec_t span = 0;

        ck_assert_int_eq(timespan_parse(printed_spans[_i], &span), 0);
        ASSERT_TEXT("span", timespan_format(scratch, span), printed_spans[_i]);
}
END_TEST

static const struct {
        const char *file, *want;
} library_names[] = {
        { "libcuda.so.535.216.03", "535.216.03" },
        { "libGLX_nvidia.so.550.120", "550.120" },
        { "libcuda.so.1", NULL },
        { "libcudart.so.12.4.127", NULL },
        { "libnvidia-container.so.1.17.8", NULL },
        { "libnvidia-ml.so.550.120.dpkg-new", NULL },
};

START_TEST(a_library_is_known_by_its_name) {
        ASSERT_TEXT(library_names[_i].file, library_name_version(library_names[_i].file), library_names[_i].want);
}
END_TEST

static const struct {
        const char *text;
        int want; /* for team=ml, tier=prod */
} selectors[] = {
        { "team=ml", true },
        { " team == ml , tier != dev ", true },
        { "team=ml,tier=dev", false },
        { "tier in (dev, prod)", true },
        { "tier notin (dev,prod)", false },
        { "spot notin (yes)", true },
        { "team,!spot", true },
        { "!team", false },
        { "team=ml,", -EINVAL },
        { "tier in dev", -EINVAL },
        { "team ml", -EINVAL },
};

START_TEST(selectors_are_kubectls) {
        Labels labels = { (Label[]){ { "team", "ml" }, { "tier", "prod" } }, 2 };
        Selector selector;

        int r = selector_parse(scratch, selectors[_i].text, &selector);
        if (r >= 0)
                r = selector_matches(selector, labels);
        ck_assert_msg(r == selectors[_i].want, "\"%s\": got %d", selectors[_i].text, r);
}
END_TEST

static const struct {
        const char *name, *text, *want;
} documents[] = {
        { "scalars are text", "a: [1, true, ~, 'null']", "{\"a\":[\"1\",\"true\",null,\"null\"]}" },
        { "aliases", "a: &x {b: c}\nd: *x", "{\"a\":{\"b\":\"c\"},\"d\":{\"b\":\"c\"}}" },
        { "an alias of itself", "a: &x [*x]", "1: an alias names no anchor" },
        { "a list", "- a", "2: expected keys and values" },
        { "a key that is a list", "a: b\n[c]: d", "2: a key has to be text" },
};

START_TEST(yaml_becomes_json_or_an_error_with_its_line) {
        _cleanup_json_ Json *json = NULL;
        Error error;

        int r = yaml_parse((Bytes){ documents[_i].text, strlen(documents[_i].text) }, &json, &error);
        ASSERT_TEXT(documents[_i].name, r < 0 ? error.message : json_format(json, false), documents[_i].want);
}
END_TEST

START_TEST(a_request_has_the_command_lines_options) {
        Request request;
        Error error;

        ck_assert_int_eq(request_parse(" repair --evict-jobs, disable-eviction\n", &request, &error), 0);
        ck_assert(request.options.evict_jobs && request.options.disable_eviction && !request.options.evict_bare_pods);
        ck_assert_int_eq(request_parse("cancel --evict-jobs", &request, &error), -EINVAL);
        ck_assert_int_eq(request_parse("", &request, &error), -EINVAL);
}
END_TEST

static const struct {
        const char *text;
        usec_t seconds;
} timestamps[] = {
        { "2027-01-04T00:00:00Z", 1799020800 },
        { "2027-01-04T01:00:00.25+01:00", 1799020800 },
        { "2027-01-03T19:00:00-0500 SUBDEBUG", 1799020800 },
        { "2027-01-04 09:00:00 upgrade -1", 1799020800 },
        { "yesterday", 0 },
};

START_TEST(a_timestamp_is_read) {
        setenv("TZ", "JST-9", true);
        ck_assert_msg(timestamp_parse(timestamps[_i].text) == timestamps[_i].seconds * USEC_PER_SEC, "%s",
                      timestamps[_i].text);
}
END_TEST

static const struct {
        const char *name, *first, *second, *joined;
        const char *lines; /* on a terminal, with $ before a command */
} messages[] = {
        { "two sentences", "One.", "Two.", "One. Two.", "One. Two." },
        { "an empty part", "", "Two.", "Two.", "Two." },
        { "a cause is no command", "It failed: no room", "Two.", "It failed: no room. Two.",
          "It failed: no room. Two." },
        { "a program's name is no command", "It failed: dnf is locked", NULL, "It failed: dnf is locked",
          "It failed: dnf is locked" },
        { "a command at the end", "One.", "Go on: `lockstepctl resume`.", "One. Go on: `lockstepctl resume`.",
          "One. Go on:|$lockstepctl resume" },
        { "a command before more", "Go on: `lockstepctl resume`.", "Could not start again: a.service.",
          "Go on: `lockstepctl resume`. Could not start again: a.service.",
          "Go on:|$lockstepctl resume|Could not start again: a.service." },
        { "quotes that enclose nothing", "Odd: `.", NULL, "Odd: `.", "Odd: `." },
};

START_TEST(a_command_never_runs_into_the_next_sentence) {
        const char *joined = SENTENCES(scratch, messages[_i].first, messages[_i].second);
        Passages passages = sentences_split(scratch, joined);
        Strings lines = {};

        FOREACH(passage, passages)
                APPEND(scratch, lines, arena_printf(scratch, "%s%s", passage->is_command ? "$" : "", passage->text));

        ASSERT_TEXT(messages[_i].name, joined, messages[_i].joined);
        ASSERT_TEXT(messages[_i].name, strings_join(scratch, lines, "|"), messages[_i].lines);
}
END_TEST

START_TEST(private_details_are_for_root_alone) {
        const char *hook = text_private(scratch, "exited 1.", "exited 1: \"a\x02token\"");
        const char *message = arena_printf(scratch, "It failed: %s. %s", hook, text_private(scratch, "x", "more"));

        ASSERT_TEXT("root", text_for_root(scratch, message), "It failed: exited 1: \"a\x02token\". more");
        ASSERT_TEXT("others", text_for_anybody(scratch, message), "It failed: exited 1.");

        for (size_t n = 0; n <= strlen(message); n++)
                ck_assert(!strchr(text_for_anybody(scratch, arena_strndup(scratch, message, n)), '"'));
}
END_TEST

void suite_text(TCase *tc) {
        tcase_add_test(tc, private_details_are_for_root_alone);
        ADD_TABLE(tc, a_command_never_runs_into_the_next_sentence, messages);
        ADD_TABLE(tc, a_timestamp_is_read, timestamps);
        ADD_TABLE(tc, others_text_is_made_printable, printables);
        ADD_TABLE(tc, time_spans_are_systemds, spans);
        ADD_TABLE(tc, a_time_span_is_printed_as_it_would_be_typed, printed_spans);
        ADD_TABLE(tc, a_library_is_known_by_its_name, library_names);
        ADD_TABLE(tc, selectors_are_kubectls, selectors);
        ADD_TABLE(tc, yaml_becomes_json_or_an_error_with_its_line, documents);
        tcase_add_test(tc, a_request_has_the_command_lines_options);
}
