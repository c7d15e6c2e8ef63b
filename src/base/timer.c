#include "base/timer.h"

static int on_time(sd_event_source *source, uint64_t time, void *userdata) {
        Timer *timer = userdata;

        timer->fire(timer->userdata);
        return 0;
}

void timer_init(Timer *timer, sd_event *event, void (*fire)(void *userdata), void *userdata) {
        assert(fire);

        *timer = (Timer){ .fire = fire, .userdata = userdata };

        /* This fails only when memory or descriptors run out. The default accuracy would add 250 ms to
         * every step of a repair. */
        if (sd_event_add_time(event, &timer->source, CLOCK_MONOTONIC, USEC_INFINITY, USEC_PER_MSEC, on_time, timer) < 0)
                abort();
        timer_stop(timer);
}

void timer_done(Timer *timer) {
        timer->source = event_source_drop(timer->source);
}

void timer_at(Timer *timer, usec_t time) {
        assert(timer->source);

        sd_event_source_set_time(timer->source, time);
        sd_event_source_set_enabled(timer->source, SD_EVENT_ONESHOT);
}

void timer_after(Timer *timer, usec_t span) {
        timer_at(timer, clock_now(CLOCK_MONOTONIC) + span);
}

void timer_stop(Timer *timer) {
        sd_event_source_set_enabled(timer->source, SD_EVENT_OFF);
}

bool timer_armed(const Timer *timer) {
        int enabled = SD_EVENT_OFF;

        sd_event_source_get_enabled(timer->source, &enabled);
        return enabled != SD_EVENT_OFF;
}

sd_event_source *event_source_drop(sd_event_source *source) {
        if (source)
                sd_event_source_set_enabled(source, SD_EVENT_OFF);
        return sd_event_source_unref(source);
}
