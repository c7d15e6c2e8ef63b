#include "core/runner/reconcile.h"
#include "core/repair/decide.h"

#define SAVE_RETRY (5 * USEC_PER_SEC)

Decision reconcile(Arena *arena, const Facts *f, const Record *record, const Effects *effects) {
        Decision d = decide(arena, f, record);
        const char *operation = d.next.attempt.operation.id;
        bool is_new_operation = operation && !streq(operation, record->attempt.operation.id);
        bool held_back = false;

        /* With a full disk nothing new is begun, but probing and undoing go on. */
        int r = effects->save(&d.next, effects->userdata);

        /* An operation that is not on disk never begins. Left in the record, it would keep a cancel waiting. */
        if (r < 0 && is_new_operation) {
                d.next.attempt.operation.id = NULL;
                effects->save(&d.next, effects->userdata);
        }

        FOREACH(action, d.actions)
                if (r >= 0 || !action->needs_record)
                        effects->act(action, effects->userdata);
                else
                        held_back = true;

        if (r < 0)
                wake_at(&d, f->uptime + SAVE_RETRY);
        else if (f->record_unsaved)
                wake_at(&d, f->uptime);
        if (held_back)
                wait_because(&d, "Cannot save the record: %s. Nothing is changed until it can be.", strerror(-r));
        return d;
}
