#pragma once

#include <systemd/sd-event.h>

#include "base/clock.h"

/* A one-shot timer on CLOCK_MONOTONIC. It starts out stopped. */
typedef struct Timer {
        sd_event_source *source;
        void (*fire)(void *userdata);
        void *userdata;
} Timer;

void timer_init(Timer *timer, sd_event *event, void (*fire)(void *userdata), void *userdata);
void timer_done(Timer *timer);

void timer_at(Timer *timer, usec_t time);
void timer_after(Timer *timer, usec_t span);
void timer_stop(Timer *timer);
bool timer_armed(const Timer *timer);

/* Stops the source first: another reference could keep it firing. */
sd_event_source *event_source_drop(sd_event_source *source);
