from tests.rig.ways import either_way  # noqa: F401
