#include "daemon/worker.h"
#include "daemon/order.h"
#include "daemon/systemd.h"
#include "host/kubelet.h"
#include "host/observe.h"

static Reply run_order(Arena *arena, const char *order) {
        Error error = {};
        Reply reply;

        /* The result comes first: the order may have been carried out while the daemon was away. */
        if (order_result(arena, order, &reply) >= 0)
                return reply;

        int r = systemd_run(ORDER_UNIT, "Reload of the NVIDIA driver by gpu-lockstep",
                            ARGV(DAEMON_PATH, "--order", order), &error);
        if (order_result(arena, order, &reply) >= 0)
                return reply;

        /* Whatever became of it, the next look tells the truth, and an order can safely be given again. */
        return (Reply){ .status = STATUS_DEFERRED,
                        .detail = arena_printf(arena, ORDER_UNIT " left no result%s%s", r < 0 ? ": " : "",
                                               error.message) };
}

Reply work(Arena *arena, ActionType type, const char *argument) {
        const Root *root = &(Root){ .arena = arena };
        Error error;

        switch (type) {
        case ACTION_OBSERVE_DRIVER:
                return (Reply){ .status = STATUS_DONE, .driver = observe_driver(root), .kubelet = kubelet_find(root) };
        case ACTION_OBSERVE_USAGE:
                return (Reply){ .status = STATUS_DONE,
                                .usage = observe_usage(root, text_split(arena, argument, " ")),
                                .kubelet = kubelet_find(root) };
        case ACTION_RUN_ORDER:
                return run_order(arena, argument);
        default:
                if (systemd_set_active(argument, type == ACTION_START_UNIT, &error) < 0)
                        return (Reply){ .status = STATUS_FAILED, .detail = arena_strdup(arena, error.message) };
                return (Reply){ .status = STATUS_DONE };
        }
}
