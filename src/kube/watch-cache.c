/* Kubernetes' list and watch. The cache lists its objects page by page, and then watches from the list's
 * resourceVersion. A watch that ends cleanly is renewed. After any other end, the objects are unknown until they
 * have been listed again, with back-off.
 *
 * Some proxies let no watch through. If watches keep failing at once, each list stays in use until the next one. */

#include <sys/random.h>

#include "kube/watch-cache.h"

#define BACK_OFF_FIRST (500 * USEC_PER_MSEC)
#define BACK_OFF_MAX (5 * USEC_PER_MINUTE)
#define BACK_OFF_MAX_HURRIED (15 * USEC_PER_SEC)

#define PAGE_SIZE 250
#define ITEMS_MAX 250000
#define WATCH_SECONDS 300
/* The server ends a watch after WATCH_SECONDS. One that lasts longer has died silently. */
#define WATCH_TIMEOUT ((WATCH_SECONDS + 20) * USEC_PER_SEC)
#define WATCH_HEALTHY_AFTER (5 * USEC_PER_SEC)
/* One failure is routine: our version has expired, or the server has restarted. */
#define WATCH_FAILURES_MAX 2
/* With no watch, a list that the server will not let us renew within this time counts as unknown. */
#define LIST_MAX_AGE (15 * USEC_PER_SEC)

static void list_page(WatchCache *cache, const char *token);
static void watch(WatchCache *cache);

usec_t reading_back_off(const Reading *reading, unsigned failures, usec_t retry_after) {
        usec_t most = reading->hurried ? BACK_OFF_MAX_HURRIED : BACK_OFF_MAX;
        usec_t half = back_off(failures, BACK_OFF_FIRST, most) / 2;
        uint32_t random = 0;

        if (getrandom(&random, sizeof random, GRND_NONBLOCK) < 0)
                random = 0;
        return MAX(half + random % half, retry_after);
}

/* The text may be the one in the slot. */
static void set_text(char **slot, const char *text) {
        char *copy = NULL;

        if (text)
                copy = must(strdup(text));
        free(*slot);
        *slot = copy;
}

static void clear(WatchCache *cache) {
        for (size_t i = 0; i < cache->n_items; i++)
                arena_free(cache->items[i].arena);
        free(cache->items);
        cache->items = NULL;
        cache->n_items = 0;
}

static Item *find_item(WatchCache *cache, const char *uid) {
        for (size_t i = 0; i < cache->n_items; i++)
                if (streq(cache->items[i].uid, uid))
                        return cache->items + i;
        return NULL;
}

static void remove_item(WatchCache *cache, const char *uid) {
        Item *item = find_item(cache, uid);
        if (!item)
                return;

        size_t index = (size_t) (item - cache->items);
        arena_free(item->arena);
        cache->n_items--;
        memmove(item, item + 1, (cache->n_items - index) * sizeof(Item));
}

static Item parse_item(const WatchCache *cache, Json *json) {
        Arena *arena = arena_new();

        return (Item){
                .arena = arena,
                .uid = json_strdup(arena, json, "metadata.uid"),
                .object = cache->parse(arena, json),
        };
}

static void append_item(WatchCache *cache, Json *json) {
        cache->items = must(reallocarray(cache->items, cache->n_items + 1, sizeof(Item)));
        cache->items[cache->n_items] = parse_item(cache, json);
        cache->n_items++;
}

/* A known item keeps its place, so that messages that name the first item do not change with each event. */
static void put_item(WatchCache *cache, const char *uid, Json *json) {
        Item *item = find_item(cache, uid);
        if (!item) {
                append_item(cache, json);
                return;
        }

        arena_free(item->arena);
        *item = parse_item(cache, json);
}

static void changed(const WatchCache *cache) {
        cache->reading->on_change(cache->reading->userdata);
}

static void list_after_back_off(WatchCache *cache, usec_t retry_after) {
        cache->failures++;
        timer_after(&cache->timer, reading_back_off(cache->reading, cache->failures, retry_after));
}

/* The last error stands until a list succeeds, so that it is reported once and not for each try. */
static void start_over(WatchCache *cache, usec_t retry_after) {
        cache->source.known = false;
        clear(cache);
        if (!cache->reading->once)
                list_after_back_off(cache, retry_after);
        changed(cache);
}

static void set_error(WatchCache *cache, const char *error, bool forbidden) {
        set_text(&cache->error, error);
        cache->source.error = cache->error;
        cache->source.forbidden = forbidden;
}

/* Some other JSON must not pass for an empty list: "no pods" would authorise a reload. */
static bool is_list(Json *page) {
        if (!endswith(json_string(page, "kind"), "List"))
                return false;
        if (!json_string(page, "metadata.resourceVersion"))
                return false;
        return json_object_is_type(json_at(page, "items"), json_type_array);
}

static int take_page(WatchCache *cache, Json *page) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        JsonList items = json_items(arena, page, "items");

        if (!is_list(page))
                return -EBADMSG;
        if (cache->n_items > ITEMS_MAX)
                return -E2BIG;

        FOREACH(item, items) {
                if (!json_string(*item, "metadata.uid"))
                        return -EBADMSG;
                append_item(cache, *item);
        }
        return 0;
}

static void next_page(WatchCache *cache, const char *token) {
        Error error;

        if (paging_advance(&cache->paging, token, &error) < 0) {
                set_error(cache, error.message, false);
                start_over(cache, 0);
                return;
        }
        list_page(cache, token);
}

static void list_failed(WatchCache *cache, const Response *response, const char *error) {
        /* The list changed too much between two pages. That is routine the first time, if there will be a retry. */
        bool is_routine = response->status == HTTP_GONE && cache->failures == 0 && !cache->reading->once;

        if (!is_routine)
                set_error(cache, error, response->status == HTTP_FORBIDDEN);
        start_over(cache, response->retry_after);
}

static void on_page(const Response *response, void *userdata) {
        WatchCache *cache = userdata;

        cache->call = call_free(cache->call);
        if (response->error) {
                list_failed(cache, response, response->error);
                return;
        }

        int r = take_page(cache, response->json);
        if (r == -E2BIG) {
                list_failed(cache, response, "The API server sent a list of more than 250000 objects");
                return;
        }
        if (r < 0) {
                list_failed(cache, response, "The API server sent a reply that is not a list");
                return;
        }

        const char *token = json_string(response->json, "metadata.continue");
        if (!isempty(token)) {
                next_page(cache, token);
                return;
        }

        set_text(&cache->version, json_string(response->json, "metadata.resourceVersion"));
        set_error(cache, NULL, false);
        cache->source.known = true;
        if (!cache->reading->once)
                watch(cache);
        changed(cache);
}

/* What has to come between the path and one more parameter. */
static char query_separator(const char *path) {
        return strchr(path, '?') ? '&' : '?';
}

/* The token is NULL for the first page. */
static void list_page(WatchCache *cache, const char *token) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        assert(cache->path);
        assert(cache->holds == 0);
        assert(!cache->call);

        const char *path = arena_printf(arena, "%s%climit=%d", cache->path, query_separator(cache->path), PAGE_SIZE);
        if (token)
                path = arena_printf(arena, "%s&continue=%s", path, url_escape(arena, token));

        Query query = { .path = path, .on_response = on_page, .userdata = cache };
        cache->call = client_call(cache->reading->client, &query);
}

/* An ERROR event is not usable. It is mostly 410: our version is too old to go on from. */
static bool event_is_usable(const char *type, Json *object) {
        if (!json_string(object, "metadata.resourceVersion"))
                return false;
        if (streq(type, "BOOKMARK"))
                return true;
        return matches(type, "ADDED MODIFIED DELETED") && json_string(object, "metadata.uid");
}

bool watch_cache_take_event(Bytes line, void *userdata) {
        _cleanup_json_ Json *event = NULL;
        WatchCache *cache = userdata;

        if (cache->broken)
                return false;

        /* If the line is not JSON, the event stays NULL and is not usable. */
        json_parse(line, &event, &(Error){});
        Json *object = json_at(event, "object");
        const char *type = json_string(event, "type");

        if (!event_is_usable(type, object)) {
                const char *why = or_else(json_string(object, "message"), "The watch sent a line that is no event");

                set_text(&cache->broken, why);
                cache->source.known = false;
                return false;
        }

        set_text(&cache->version, json_string(object, "metadata.resourceVersion"));
        if (streq(type, "BOOKMARK"))
                return true;

        const char *uid = json_string(object, "metadata.uid");
        if (streq(type, "DELETED"))
                remove_item(cache, uid);
        else
                put_item(cache, uid, object);
        changed(cache);
        return true;
}

/* The list that came before this watch is a moment old, and serves until the next one. */
static void list_again_later(WatchCache *cache, const Response *response) {
        const char *why = or_else(cache->broken, response->error);

        set_text(&cache->watch_error, or_else(why, "The API server ends it at once"));
        if (response->retry_after > LIST_MAX_AGE) {
                set_error(cache, cache->watch_error, false);
                start_over(cache, response->retry_after);
                return;
        }

        cache->source.known = true;
        list_after_back_off(cache, response->retry_after);
        changed(cache);
}

static void on_watch_end(const Response *response, void *userdata) {
        WatchCache *cache = userdata;
        bool lasted = clock_now(CLOCK_MONOTONIC) >= cache->watching_since + WATCH_HEALTHY_AFTER;

        cache->call = call_free(cache->call);
        timer_stop(&cache->watch_proven);
        if (lasted)
                cache->failures = 0;
        else
                cache->watch_failures++;

        bool ended_cleanly = !response->error && !cache->broken;
        if (lasted && ended_cleanly)
                watch(cache);
        else if (!lasted && cache->watch_failures >= WATCH_FAILURES_MAX)
                list_again_later(cache, response);
        else
                start_over(cache, response->retry_after);
}

static void watch(WatchCache *cache) {
        _cleanup_(arena_freep) Arena *arena = arena_new();

        assert(cache->version);
        assert(cache->holds == 0);
        assert(!cache->call);

        const char *path = arena_printf(
                arena, "%s%cwatch=1&allowWatchBookmarks=true&timeoutSeconds=%d&resourceVersion=%s", cache->path,
                query_separator(cache->path), WATCH_SECONDS, url_escape(arena, cache->version));
        Query query = {
                .path = path,
                .timeout = WATCH_TIMEOUT,
                .on_line = watch_cache_take_event,
                .on_response = on_watch_end,
                .userdata = cache,
        };

        set_text(&cache->broken, NULL);
        timer_after(&cache->watch_proven, WATCH_HEALTHY_AFTER);
        cache->watching_since = clock_now(CLOCK_MONOTONIC);
        cache->call = client_call(cache->reading->client, &query);
}

static void on_timer(void *userdata) {
        WatchCache *cache = userdata;

        cache->source.known = false;
        cache->paging = (Paging){};
        clear(cache);
        list_page(cache, NULL);
}

void watch_cache_forget_failures(WatchCache *cache) {
        cache->watch_failures = 0;
        set_text(&cache->watch_error, NULL);
}

static void on_watch_proven(void *userdata) {
        WatchCache *cache = userdata;

        if (cache->watch_error)
                changed(cache);
        watch_cache_forget_failures(cache);
}

void watch_cache_init(WatchCache *cache, const Reading *reading, const char *path,
                      void *(*parse)(Arena *arena, Json *json)) {
        *cache = (WatchCache){ .reading = reading, .path = path, .parse = parse, .holds = 1 };
        timer_init(&cache->timer, reading->event, on_timer, cache);
        timer_init(&cache->watch_proven, reading->event, on_watch_proven, cache);
}

void watch_cache_done(WatchCache *cache) {
        call_free(cache->call);
        timer_done(&cache->timer);
        timer_done(&cache->watch_proven);
        clear(cache);
        free(cache->version);
        free(cache->error);
        free(cache->broken);
        free(cache->watch_error);
}

void watch_cache_hold(WatchCache *cache) {
        /* The items stay until the next list: the decision that led here may still point into them. */
        cache->holds++;
        cache->source.known = false;
        cache->call = call_free(cache->call);
        timer_stop(&cache->timer);
        timer_stop(&cache->watch_proven);
}

void watch_cache_release(WatchCache *cache) {
        assert(cache->holds > 0);

        cache->holds--;
        if (cache->holds > 0)
                return;

        set_error(cache, NULL, false);
        cache->failures = 0;
        timer_after(&cache->timer, 0);
}
