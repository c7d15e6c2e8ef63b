#include "kube/blocking-client.h"
#include "kube/paging.h"

typedef struct Awaited {
        bool done;
        int r;
        Json *json;
        Error *error;
} Awaited;

BlockingClient blocking_client_open(const KubeSource *source) {
        BlockingClient api = {};

        if (sd_event_new(&api.event) < 0)
                abort();
        api.client = client_new(api.event, source);
        return api;
}

void blocking_client_close(BlockingClient *api) {
        if (api->client)
                client_free(api->client);
        sd_event_unref(api->event);
}

static void on_response(const Response *response, void *userdata) {
        Awaited *awaited = userdata;

        awaited->done = true;
        if (response->error)
                awaited->r = fail(awaited->error,
                                  response->status == 404 ? -ENOENT :
                                  response->status == 403 ? -EACCES :
                                                            -EIO,
                                  "%s", response->error);
        else
                awaited->json = json_object_get(response->json);
}

int blocking_client_call(BlockingClient *api, Query query, Json **ret, Error *error) {
        Awaited awaited = { .error = error };

        query.on_response = on_response;
        query.userdata = &awaited;

        /* Every call has a deadline, so this ends. */
        Call *call = client_call(api->client, &query);
        while (!awaited.done && sd_event_run(api->event, UINT64_MAX) >= 0)
                ;
        call_free(call);

        if (ret && awaited.json)
                *ret = awaited.json;
        else
                json_object_put(awaited.json);
        return awaited.done ? awaited.r : fail(error, -EIO, "The event loop has failed");
}

int blocking_client_list(BlockingClient *api, Arena *arena, const char *path, void *(*parse)(Arena *arena, Json *json),
                         Objects *ret, Error *error) {
        const char *token = "";
        Objects objects = {};
        Paging paging = {};

        for (;;) {
                _cleanup_json_ Json *page = NULL;

                int r = blocking_client_call(api,
                                             (Query){ .path = arena_printf(arena, "%s&limit=250&continue=%s", path,
                                                                           url_escape(arena, token)) },
                                             &page, error);
                if (r < 0)
                        return r;
                if (!endswith(json_string(page, "kind"), "List"))
                        return fail(error, -EBADMSG, "The API server sent a reply that is not a list");

                JsonList items = json_items(arena, page, "items");
                FOREACH(item, items)
                        APPEND(arena, objects, parse(arena, *item));
                token = json_strdup(arena, page, "metadata.continue");
                if (isempty(token))
                        break;

                r = paging_advance(&paging, token, error);
                if (r < 0)
                        return r;
        }

        *ret = objects;
        return 0;
}
