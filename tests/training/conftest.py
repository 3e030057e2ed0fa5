import pytest

from acgr.recordings import write_native
from acgr.simulation import street_scenes


@pytest.fixture(scope="session")
def streets(tmp_path_factory):
    root = tmp_path_factory.mktemp("streets")
    for seed, split in enumerate(("train", "val")):
        for scene in street_scenes(seed, 2, 64, 48, 0.15):
            write_native(root / split / f"{scene.name}.h5", scene)
    return root
