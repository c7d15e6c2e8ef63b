#include <sys/random.h>

#include "kube/watch-cache.h"

#define PAGE_SIZE 250
#define ITEMS_MAX 250000
#define WATCH_SECONDS 300
/* A watch that outlasts what the server was asked for has died in silence. */
#define WATCH_TIMEOUT ((WATCH_SECONDS + 20) * USEC_PER_SEC)
#define WATCH_HEALTHY_AFTER (5 * USEC_PER_SEC)
/* One failure is routine: our version has expired, or the server has restarted. */
#define WATCH_FAILURES_MAX 2
/* With no watch, a list that the server will not let us renew within this time counts as unknown. */
#define LIST_MAX_AGE (15 * USEC_PER_SEC)

static void list_page(WatchCache *m, const char *token);
static void watch(WatchCache *m);

usec_t reading_back_off(const Reading *reading, unsigned failures, usec_t retry_after) {
        usec_t span =
                back_off(failures, 500 * USEC_PER_MSEC, reading->hurried ? 15 * USEC_PER_SEC : 5 * USEC_PER_MINUTE);
        uint32_t random = 0;

        if (getrandom(&random, sizeof random, GRND_NONBLOCK) < 0)
                random = 0;
        return MAX(span / 2 + random % (span / 2), retry_after);
}

static void set_text(char **slot, const char *text) {
        char *copy = text ? must(strdup(text)) : NULL;

        free(*slot);
        *slot = copy;
}

static void clear(WatchCache *m) {
        for (size_t i = 0; i < m->n_items; i++)
                arena_free(m->items[i].arena);
        free(TAKE_PTR(m->items));
        m->n_items = 0;
}

static void remove_item(WatchCache *m, const char *uid) {
        for (size_t i = 0; i < m->n_items; i++)
                if (streq(m->items[i].uid, uid)) {
                        arena_free(m->items[i].arena);
                        memmove(m->items + i, m->items + i + 1, (--m->n_items - i) * sizeof(Item));
                        return;
                }
}

static Item *find_item(WatchCache *m, const char *uid) {
        for (size_t i = 0; i < m->n_items; i++)
                if (streq(m->items[i].uid, uid))
                        return m->items + i;
        return NULL;
}

/* In place if there is one, so that the order stays and messages that name the first do not flicker. */
static void put_item(WatchCache *m, Item *old, Json *json) {
        Arena *arena = arena_new();

        if (old)
                arena_free(old->arena);
        else {
                m->items = must(reallocarray(m->items, m->n_items + 1, sizeof(Item)));
                old = m->items + m->n_items++;
        }
        *old = (Item){ arena, json_strdup(arena, json, "metadata.uid"), m->parse(arena, json) };
}

static void changed(const WatchCache *m) {
        m->reading->on_change(m->reading->userdata);
}

/* The last error stands until a list succeeds, so that it is reported once and not for each try. */
static void start_over(WatchCache *m, usec_t retry_after) {
        m->source.known = false;
        clear(m);
        if (!m->reading->once)
                timer_after(&m->timer, reading_back_off(m->reading, ++m->failures, retry_after));
        changed(m);
}

static void set_error(WatchCache *m, const char *error, bool forbidden) {
        set_text(&m->error, error);
        m->source.error = m->error;
        m->source.forbidden = forbidden;
}

static bool take_page(WatchCache *m, Json *page) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        JsonList items = json_items(arena, page, "items");

        /* Some other JSON must not pass for an empty list: "no pods" would authorise a reload. */
        if (!endswith(json_string(page, "kind"), "List") || !json_string(page, "metadata.resourceVersion") ||
            !json_object_is_type(json_at(page, "items"), json_type_array) || m->n_items > ITEMS_MAX)
                return false;

        FOREACH(item, items) {
                if (!json_string(*item, "metadata.uid"))
                        return false;
                put_item(m, NULL, *item);
        }
        return true;
}

static void next_page(WatchCache *m, const char *token) {
        Error error;

        if (paging_advance(&m->paging, token, &error) < 0) {
                set_error(m, error.message, false);
                start_over(m, 0);
                return;
        }
        list_page(m, token);
}

static void on_page(const Response *response, void *userdata) {
        WatchCache *m = userdata;

        m->call = call_free(m->call);
        if (response->error || !take_page(m, response->json)) {
                /* 410: the list changed too much between two pages, which is no news the first time. */
                if (response->status != 410 || m->failures > 0 || m->reading->once)
                        set_error(m, or_else(response->error, "The API server sent a reply that is not a list"),
                                  response->status == 403);
                start_over(m, response->retry_after);
                return;
        }

        const char *token = json_string(response->json, "metadata.continue");
        if (!isempty(token)) {
                next_page(m, token);
                return;
        }

        set_text(&m->version, json_string(response->json, "metadata.resourceVersion"));
        set_error(m, NULL, false);
        m->source.known = true;
        if (!m->reading->once)
                watch(m);
        changed(m);
}

static void list_page(WatchCache *m, const char *token) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *path = arena_printf(arena, "%s%climit=%d%s%s", m->path, strchr(m->path, '?') ? '&' : '?', PAGE_SIZE,
                                        token ? "&continue=" : "", url_escape(arena, token));

        m->call = client_call(m->reading->client, &(Query){ .path = path, .on_response = on_page, .userdata = m });
}

bool watch_cache_take_event(Bytes line, void *mirror) {
        _cleanup_json_ Json *event = NULL;
        WatchCache *m = mirror;

        json_parse(line, &event, &(Error){});
        Json *object = json_at(event, "object");
        const char *type = json_string(event, "type"), *uid = json_string(object, "metadata.uid");
        const char *version = json_string(object, "metadata.resourceVersion");

        if (m->broken)
                return false;

        /* An ERROR event is mostly 410: our version is too old to go on from. */
        if (!version || !(streq(type, "BOOKMARK") || (uid && matches(type, "ADDED MODIFIED DELETED")))) {
                set_text(&m->broken, or_else(json_string(object, "message"), "The watch sent a line that is no event"));
                m->source.known = false;
                return false;
        }

        set_text(&m->version, version);
        if (streq(type, "BOOKMARK"))
                return true;

        if (streq(type, "DELETED"))
                remove_item(m, uid);
        else
                put_item(m, find_item(m, uid), object);
        changed(m);
        return true;
}

/* The list that came before this watch is a moment old, and serves until the next one. */
static void list_again_later(WatchCache *m, const Response *response) {
        set_text(&m->watch_error, or_else(m->broken, or_else(response->error, "The API server ends it at once")));
        if (response->retry_after > LIST_MAX_AGE) {
                set_error(m, m->watch_error, false);
                start_over(m, response->retry_after);
                return;
        }

        m->source.known = true;
        timer_after(&m->timer, reading_back_off(m->reading, ++m->failures, response->retry_after));
        changed(m);
}

static void on_watch_end(const Response *response, void *userdata) {
        WatchCache *m = userdata;
        bool lasted = clock_now(CLOCK_MONOTONIC) >= m->watching_since + WATCH_HEALTHY_AFTER;

        m->call = call_free(m->call);
        timer_stop(&m->watch_proven);
        if (lasted)
                m->failures = 0;
        else
                m->watch_failures++;

        if (lasted && !response->error && !m->broken)
                watch(m);
        else if (!lasted && m->watch_failures >= WATCH_FAILURES_MAX)
                list_again_later(m, response);
        else
                start_over(m, response->retry_after);
}

static void watch(WatchCache *m) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        const char *path =
                arena_printf(arena, "%s%cwatch=1&allowWatchBookmarks=true&timeoutSeconds=%d&resourceVersion=%s",
                             m->path, strchr(m->path, '?') ? '&' : '?', WATCH_SECONDS, url_escape(arena, m->version));

        set_text(&m->broken, NULL);
        timer_after(&m->watch_proven, WATCH_HEALTHY_AFTER);
        m->watching_since = clock_now(CLOCK_MONOTONIC);
        m->call = client_call(m->reading->client, &(Query){ .path = path,
                                                            .timeout = WATCH_TIMEOUT,
                                                            .on_line = watch_cache_take_event,
                                                            .on_response = on_watch_end,
                                                            .userdata = m });
}

static void on_timer(void *userdata) {
        WatchCache *m = userdata;

        m->source.known = false;
        m->paging = (Paging){};
        clear(m);
        list_page(m, NULL);
}

void watch_cache_forget_failures(WatchCache *m) {
        m->watch_failures = 0;
        set_text(&m->watch_error, NULL);
}

static void on_watch_proven(void *userdata) {
        WatchCache *m = userdata;

        if (m->watch_error)
                changed(m);
        watch_cache_forget_failures(m);
}

void watch_cache_init(WatchCache *m, const Reading *reading, const char *path,
                      void *(*parse)(Arena *arena, Json *json)) {
        *m = (WatchCache){ .reading = reading, .path = path, .parse = parse, .holds = 1 };
        timer_init(&m->timer, reading->event, on_timer, m);
        timer_init(&m->watch_proven, reading->event, on_watch_proven, m);
}

void watch_cache_done(WatchCache *m) {
        call_free(m->call);
        timer_done(&m->timer);
        timer_done(&m->watch_proven);
        clear(m);
        free(m->version);
        free(m->error);
        free(m->broken);
        free(m->watch_error);
}

void watch_cache_hold(WatchCache *m) {
        /* The items stay until the next list: the decision that led here may still point into them. */
        m->holds++;
        m->source.known = false;
        m->call = call_free(m->call);
        timer_stop(&m->timer);
        timer_stop(&m->watch_proven);
}

void watch_cache_release(WatchCache *m) {
        if (--m->holds > 0)
                return;

        set_error(m, NULL, false);
        m->failures = 0;
        timer_after(&m->timer, 0);
}
