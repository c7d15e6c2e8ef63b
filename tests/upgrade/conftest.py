"""The cluster tier's fixtures."""
from cluster.conftest import make_rig, plane, rig  # noqa: F401
