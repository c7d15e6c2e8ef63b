#include "host/users/bystanders.h"
#include "core/facts/usage.h"
#include "host/users/cgroup.h"

/* What every login has, and is nobody's work. */
#define SESSION_PROGRAMS "systemd (sd-pam) dbus-daemon dbus-broker* sshd sshd-session login"

static bool has_started_us(const Root *root, uint64_t pid) {
        Process process = { .parent = (uint64_t) getpid() };

        while (process.parent > 1) {
                if (process.parent == pid)
                        return true;
                if (process_read(root, process.parent, &process) < 0)
                        return false;
        }
        return false;
}

static bool comes_back(const Root *root, const Process *process, const User *user) {
        if (!user_is_service(user))
                return false;
        if (root_exists(root, arena_printf(root->arena, "/run/systemd/transient/%s", user->unit)))
                return startswith(user->unit, "gpu-lockstep");

        /* cron and sshd come back, and what they have launched does not. */
        bool is_launched = process->parent != 1 && unit_role_by_program(process->comm) == ROLE_WORK;
        return unit_role_by_name(user->unit) == ROLE_WORK || !is_launched;
}

/* Who owns the process, if a reboot would lose its work. Otherwise NULL. */
static const char *owner_of_work(const Root *root, const Process *process) {
        User user = {};
        Bytes cgroups;

        if (process->is_zombie || matches(process->comm, SESSION_PROGRAMS))
                return NULL;
        if (root_read(root, process_path(root->arena, process->pid, "cgroup"), MEBIBYTE, &cgroups) < 0)
                return NULL;

        cgroup_trace(root->arena, cgroups.data, &user);
        if (user.pod_uid || user.slurm || comes_back(root, process, &user))
                return NULL;

        /* The kernel's threads have no owner. */
        return user_owner(root->arena, &user);
}

int bystanders_find(const Root *root, Bystanders *ret) {
        Bystanders bystanders = {};
        Strings pids = {};

        int r = root_list(root, "/proc", "[1-9]*", &pids);
        if (r < 0)
                return r;

        FOREACH(text, pids) {
                Process process;
                uint64_t pid;

                if (parse_number(*text, &pid) < 0 || process_read(root, pid, &process) < 0)
                        continue;

                const char *owner = owner_of_work(root, &process);
                if (owner && !has_started_us(root, pid))
                        APPEND(root->arena, bystanders, { .process = process, .owner = owner });
        }

        *ret = bystanders;
        return 0;
}
