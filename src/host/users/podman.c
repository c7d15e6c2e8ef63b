#include <inttypes.h>
#include <pwd.h>
#include <systemd/sd-daemon.h>
#include <systemd/sd-login.h>

#include "host/users/podman.h"
#include "host/users/services.h"
#include "host/users/units.h"

#define USER_SYSTEMD_TIMEOUT (10 * USEC_PER_SEC)

/* What an instance of systemd has said. Each is asked once. */
typedef struct Instance {
        bool is_users;
        uint64_t uid;
        Services services; /* only those that are near a container */
        LIST(Unit) units;  /* the same, for a user's instance */
        const char *failure;
} Instance;

typedef struct Survey {
        const Root *root;
        Conmons conmons;
        LIST(Instance) instances;
} Survey;

typedef struct Custody {
        Relation relation;
        Service service;
        const char *failure; /* why it is not known */
} Custody;

static bool is_near_any(const Survey *survey, const Service *service) {
        FOREACH(conmon, survey->conmons)
                if (service_is_near(service, conmon))
                        return true;
        return false;
}

static int read_user_unit(Arena *arena, SystemdLink *link, const Service *service, Instance *instance) {
        Unit unit = { .name = service->name, .active = true };

        int r = unit_read_dependants(arena, link->bus, service->object, &unit);
        if (r < 0)
                return r;

        FOREACH(name, unit.dependants)
                *name = user_unit_name(arena, link->uid, text_excerpt(arena, *name));
        APPEND(arena, instance->units, unit);
        return 0;
}

static int read_services(const Survey *survey, SystemdLink *link, Instance *instance) {
        Arena *arena = survey->root->arena;
        Services services = {};

        int r = services_list(survey->root, link, &services);
        if (r < 0)
                return r;

        FOREACH(service, services) {
                if (!is_near_any(survey, service))
                        continue;

                r = service_read_details(arena, link, service);
                if (r < 0)
                        return r;
                APPEND(arena, instance->services, *service);

                if (!link->is_users)
                        continue;
                r = read_user_unit(arena, link, service, instance);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int ask_systemd(const Survey *survey, Instance *instance, Error *error) {
        _cleanup_link_ SystemdLink link = {};
        int r;

        if (instance->is_users)
                r = link_open_user(&link, instance->uid, USER_SYSTEMD_TIMEOUT, error);
        else
                r = link_open_system(&link, error);
        if (r < 0)
                return r;

        r = read_services(survey, &link, instance);
        if (r < 0)
                return link_fail(&link, r, NULL, error);
        return 0;
}

/* With no systemd to ask, the cgroups are all that is known. */
static void infer_services(const Survey *survey, Instance *instance) {
        Arena *arena = survey->root->arena;

        FOREACH(conmon, survey->conmons) {
                const Cgroup *cgroup = &conmon->cgroup;

                if (!cgroup->service || cgroup->under_user != instance->is_users || cgroup->uid != instance->uid)
                        continue;

                APPEND(arena, instance->services, { .name = cgroup->service, .is_podmans = true });
                APPEND(arena, instance->units, { .name = cgroup->service, .active = true });
        }
}

static Instance get_instance(Survey *survey, bool is_users, uint64_t uid) {
        Instance instance = { .is_users = is_users, .uid = uid };
        Error error;

        FOREACH(known, survey->instances)
                if (known->is_users == is_users && known->uid == uid)
                        return *known;

        if (!root_is_live(survey->root) || sd_booted() <= 0)
                infer_services(survey, &instance);
        else if (ask_systemd(survey, &instance, &error) < 0)
                instance.failure = arena_strdup(survey->root->arena, error.message);

        APPEND(survey->root->arena, survey->instances, instance);
        return instance;
}

static void weigh_services(Instance instance, const Conmon *conmon, Custody *custody) {
        custody->failure = or_else(custody->failure, instance.failure);

        FOREACH(service, instance.services) {
                Relation relation = service_relation(service, conmon);

                if (relation > custody->relation) {
                        custody->relation = relation;
                        custody->service = *service;
                }
        }
}

static bool is_under_its_owner(const Conmon *conmon) {
        return conmon->cgroup.under_user && conmon->cgroup.uid == conmon->uid;
}

/* A user's instance is believed only about that user's containers. */
static Custody find_custody(Survey *survey, const Conmon *conmon) {
        Custody custody = {};

        weigh_services(get_instance(survey, false, 0), conmon, &custody);
        if (is_under_its_owner(conmon))
                weigh_services(get_instance(survey, true, conmon->uid), conmon, &custody);
        return custody;
}

/* A pod may stop with its last container, and the pod's unit then deletes all that are in it. */
static const char *find_unit_of_pod(Survey *survey, const Conmon *conmon) {
        if (!conmon->pod)
                return NULL;

        FOREACH(other, survey->conmons) {
                if (other->uid != conmon->uid || !streq(other->pod, conmon->pod))
                        continue;

                Custody custody = find_custody(survey, other);
                if (custody.relation == RELATION_RUNS)
                        return custody.service.name;
        }
        return NULL;
}

static StopBlocker stop_blocker_in_service(const Custody *custody, const Conmon *conmon) {
        if (custody->relation == RELATION_UNCLEAR)
                return STOP_BLOCKER_SHARED_UNIT;
        if (unit_role_by_name(custody->service.name) == ROLE_ACCESS)
                return STOP_BLOCKER_ACCESS_UNIT;
        if (custody->service.is_transient)
                return STOP_BLOCKER_TRANSIENT_UNIT;
        if (conmon->removes && custody->service.only_starts)
                return STOP_BLOCKER_REMOVED;
        return STOP_BLOCKER_NONE;
}

static void judge(Survey *survey, const Conmon *conmon, User *user) {
        Custody custody = find_custody(survey, conmon);

        if (custody.failure) {
                user->stop_blocker = STOP_BLOCKER_UNIT_UNKNOWN;
                user->stop_blocker_detail = custody.failure;
                return;
        }
        if (custody.relation != RELATION_NONE) {
                user->container_unit = custody.service.name;
                user->stop_blocker = stop_blocker_in_service(&custody, conmon);
                return;
        }

        user->stop_blocker_detail = find_unit_of_pod(survey, conmon);
        if (user->stop_blocker_detail)
                user->stop_blocker = STOP_BLOCKER_POD_UNIT;
        else if (conmon->uid != 0 && !is_under_its_owner(conmon))
                user->stop_blocker = STOP_BLOCKER_NO_USER_SYSTEMD;
}

static const char *login_name(const Root *root, uint64_t uid) {
        if (uid == 0)
                return "root";

        const struct passwd *entry = root_is_live(root) ? getpwuid((uid_t) uid) : NULL;
        if (entry)
                return arena_strdup(root->arena, entry->pw_name);
        return arena_printf(root->arena, "%" PRIu64, uid);
}

static bool needs_login(const Root *root, const User *user) {
        bool needs_user_systemd = user->container_unit ? unit_is_users(user->container_unit) : user->container_uid != 0;

        if (!needs_user_systemd)
                return false;
        return !root_exists(root, arena_printf(root->arena, "/var/lib/systemd/linger/%s", user->container_owner));
}

/* What is left of a login may be waiting for the container. Once that ends, so does the user's instance of systemd. */
static bool has_logged_out(const Root *root, uint64_t uid) {
        _cleanup_(freep) char *state = NULL;

        if (!root_is_live(root) || sd_uid_get_state((uid_t) uid, &state) < 0)
                return false;
        return streq(state, "closing");
}

static void describe(Survey *survey, const Conmon *conmon, User *user) {
        user->engine = ENGINE_PODMAN;
        user->container = conmon->id;
        user->container_name = conmon->name;
        user->container_uid = conmon->uid;
        user->container_owner = login_name(survey->root, conmon->uid);
        user->podman_options = conmon->options;
        user->removed_when_stopped = conmon->removes;
        if (conmon->cgroup.slurm)
                user->slurm = true;

        judge(survey, conmon, user);

        user->needs_login = needs_login(survey->root, user);
        if (user->stop_blocker == STOP_BLOCKER_NONE && user->needs_login && has_logged_out(survey->root, conmon->uid))
                user->stop_blocker = STOP_BLOCKER_LOGGED_OUT;
}

static void add_unit(const Survey *survey, const char *name, Usage *usage) {
        FOREACH(instance, survey->instances)
                FOREACH(unit, instance->units)
                        if (streq(unit->name, name) && !usage_find_unit(usage, name))
                                APPEND(survey->root->arena, usage->units, *unit);
}

void podman_identify(const Root *root, Usage *usage) {
        const Root unrecorded = root_unrecorded(root, root->arena);
        Survey survey = { .root = &unrecorded };

        FOREACH(user, usage->users) {
                /* CRI-O uses conmon too. */
                if (user->pod_uid)
                        continue;

                const Conmon *conmon = conmon_find(survey.root, user, &survey.conmons);
                if (!conmon)
                        continue;

                describe(&survey, conmon, user);
                add_unit(&survey, user->container_unit, usage);
        }
}
