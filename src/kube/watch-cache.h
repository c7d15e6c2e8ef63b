#pragma once

/* A list in the API server, kept current by a watch, or by listing it again while every watch fails. */

#include "core/facts/cluster.h"
#include "kube/client.h"

/* What all of one cluster's readers share. */
typedef struct Reading {
        sd_event *event;
        Client *client;
        bool once;    /* list, but neither watch nor try again */
        bool hurried; /* a repair waits for it, so failures are retried sooner */
        /* It must only arm a timer: it can be called from within libcurl. */
        void (*on_change)(void *userdata);
        void *userdata;
} Reading;

typedef struct Item {
        Arena *arena;
        const char *uid;
        void *object;
} Item;

typedef struct WatchCache {
        const Reading *reading;
        const char *path; /* with its query */
        void *(*parse)(Arena *arena, Json *json);

        Source source;
        Item *items;
        size_t n_items;

        unsigned holds, failures;
        char *version, *error;
        Paging paging;
        Call *call;
        Timer timer;

        char *broken; /* why an event ended the watch */
        usec_t watching_since;
        unsigned watch_failures; /* in a row */
        char *watch_error;       /* set while listing stands in for failing watches */
        Timer watch_proven;      /* fires when a watch has lasted long enough to count as healthy */
} WatchCache;

/* It starts out with one hold. The path has to outlive it. */
void watch_cache_init(WatchCache *cache, const Reading *reading, const char *path,
                      void *(*parse)(Arena *arena, Json *json));
void watch_cache_done(WatchCache *cache);

/* While it is held, nothing is known. After the last release it is listed again, and not from the server's cache. */
void watch_cache_hold(WatchCache *cache);
void watch_cache_release(WatchCache *cache);

/* For a cache that will stay held for a while, so that its watch error is no longer reported. */
void watch_cache_forget_failures(WatchCache *cache);

/* One line of the watch; userdata is the cache. False if the watch cannot go on after it. */
bool watch_cache_take_event(Bytes line, void *userdata);

/* How long to wait after so many failures. It is randomised, because a whole fleet loses its API server at once. */
usec_t reading_back_off(const Reading *reading, unsigned failures, usec_t retry_after);
