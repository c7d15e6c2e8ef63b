#include <inttypes.h>

#include "host/kubelet.h"
#include "host/processes.h"

/* k3s and MicroK8s have the kubelet inside a process of another name. */
#define KUBELET_NAMES "kubelet kubelite k3s k3s-agent k3s-server rke2 k0s"

static const char *const kubeconfigs[] = {
        "/etc/kubernetes/kubelet.conf",
        "/var/lib/kubelet/kubeconfig",
        "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
        "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
        "/var/snap/microk8s/current/credentials/kubelet.config",
        "/var/lib/k0s/kubelet.conf",
};

/* A node that is still joining has only these. They are never used as credentials. */
static const char *const other_signs[] = {
        "/etc/kubernetes/bootstrap-kubelet.conf",
        "/etc/kubernetes/kubeconfig",
        "/var/lib/kubelet/config.yaml",
};

static const char *kubeconfig_argument(Arena *arena, const Process *process) {
        const char *path = NULL;
        const char *previous = NULL;

        /* The --kubeconfig of k3s and the like is not their kubelet's. */
        if (!streq(process->comm, "kubelet"))
                return NULL;

        FOREACH(word, process->arguments) {
                const char *value = startswith(*word, "--kubeconfig=");

                if (streq(previous, "--kubeconfig"))
                        path = *word;
                else if (!isempty(value))
                        path = value;
                previous = *word;
        }

        if (!path)
                return NULL;
        if (path[0] == '/')
                return path;
        return arena_printf(arena, "/proc/%" PRIu64 "/cwd/%s", process->pid, path);
}

/* Updates kubelet->present, and returns whether the file exists. */
static bool probe_file(const Root *root, const char *path, Kubelet *kubelet) {
        struct stat st;

        int r = root_stat(root, path, &st);
        if (r >= 0) {
                kubelet->present = ANSWER_YES;
                return true;
        }

        if (!errno_is_absent(r) && kubelet->present == ANSWER_NO)
                kubelet->present = ANSWER_UNKNOWN;
        return false;
}

Kubelet kubelet_find(const Root *root) {
        Processes processes = {};
        Kubelet kubelet = {};

        int r = processes_named(root, KUBELET_NAMES, &processes);
        if (r >= 0)
                kubelet.present = answer(processes.n > 0);

        FOREACH(process, processes) {
                const char *path = kubeconfig_argument(root->arena, process);
                if (path)
                        kubelet.kubeconfig = path;

                root_keep_text(root, process_path(root->arena, process->pid, "comm"), process->comm);
        }

        FOREACH_ELEMENT(path, kubeconfigs) {
                bool exists = probe_file(root, *path, &kubelet);
                if (exists && !kubelet.kubeconfig)
                        kubelet.kubeconfig = *path;
        }

        FOREACH_ELEMENT(path, other_signs)
                probe_file(root, *path, &kubelet);
        return kubelet;
}
