#pragma once

/* Calling one member of every scheduler, or of every coordinator. */

#include "core/repair/coordinator.h"
#include "core/repair/scheduler.h"

/* For a member that returns nothing. */
#define TELL_ALL(list, member, d)                    \
        ({                                           \
                FOREACH(each_, list)                 \
                        if ((*each_)->member)        \
                                (*each_)->member(d); \
        })

/* For a StepFunction: up to the first that is not done. */
#define AWAIT_ALL(list, member, d)                                          \
        ({                                                                  \
                Progress progress_ = PROGRESS_DONE;                         \
                FOREACH(each_, list)                                        \
                        if (progress_ == PROGRESS_DONE && (*each_)->member) \
                                progress_ = (*each_)->member(d);            \
                progress_;                                                  \
        })

/* For a question: the first answer that is not false or NULL. */
#define ASK_ALL(list, member, ...)                                            \
        ({                                                                    \
                __typeof__((list).items[0]->member(__VA_ARGS__)) answer_ = 0; \
                FOREACH(each_, list)                                          \
                        if (!answer_ && (*each_)->member)                     \
                                answer_ = (*each_)->member(__VA_ARGS__);      \
                answer_;                                                      \
        })

/* Done once outside_loss() can be asked. */
static inline Progress outside_await_facts(Decision *d) {
        if (AWAIT_ALL(schedulers, await_facts, d) != PROGRESS_DONE)
                return PROGRESS_WAITING;
        return AWAIT_ALL(coordinators, await_facts, d);
}

/* Why the attempt no longer has its host or its slot, or NULL. */
static inline const char *outside_loss(const Decision *d) {
        const char *loss = ASK_ALL(schedulers, loss, d);

        if (loss)
                return loss;
        return ASK_ALL(coordinators, loss, d);
}
