"""The daemon gets its facts from a worker, as JSON. A member that reply.c forgets would silently be zero there."""
import re

from lab.common import SOURCE

# Only the worker reads these.
STAY_BEHIND = {"Pending.files", "Pending.origins", "Pending.requests", "SlurmJob.number", "SlurmNode.hostname",
               "SlurmNode.partitions", "User.container_cgroup"}


def members_of(struct, headers):
    [body] = re.findall(rf"^typedef struct {struct} {{$(.*?)^}}", headers, re.M | re.S)
    return re.findall(r"(\w+)(?:\[\w+\])?[,;]", re.sub(r"/\*.*?\*/", "", body, flags=re.S))


def test_each_fact_has_a_field_in_the_reply():
    headers = "".join(path.read_text() for path in SOURCE.glob("src/**/*.h"))
    schemas = re.findall(r"^#define SELF (\w+)$(.*?)^#undef", (SOURCE / "src/store/reply.c").read_text(), re.M | re.S)

    missing = {f"{struct}.{member}" for struct, schema in schemas for member in members_of(struct, headers)
               if not re.search(rf"\({member}[,)]", schema)}
    assert missing == STAY_BEHIND
