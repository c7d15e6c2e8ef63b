#pragma once

/* One call after another, each waited for: for lockstepctl, which has nothing else to do meanwhile. */

#include "kube/client.h"

typedef struct Dialogue {
        sd_event *event;
        Client *client;
} Dialogue;

typedef LIST(void *) Objects;

Dialogue dialogue_open(const KubeSource *source);
void dialogue_close(Dialogue *dialogue);

/* 404 is -ENOENT, and 403 -EACCES. `ret` may be NULL. */
int dialogue_call(Dialogue *dialogue, Query query, Json **ret, Error *error);
/* Every page of a list. The path has a query already. */
int dialogue_list(Dialogue *dialogue, Arena *arena, const char *path, void *(*parse)(Arena *arena, Json *json),
                  Objects *ret, Error *error);
