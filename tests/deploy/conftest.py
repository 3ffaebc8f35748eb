import shutil

import pytest

from tests.deploy.tools import DEPLOY, run
from tests.support.server import BUNDLE


@pytest.fixture(scope="session")
def image_root(tmp_path_factory):
    """The image's file system, made by the script that the Dockerfile runs."""
    if not shutil.which("dpkg-query"):
        pytest.skip("the image takes its glibc from Debian")
    root = tmp_path_factory.mktemp("image") / "root"
    run(DEPLOY / "image" / "make-root.sh", BUNDLE, root)
    yield root
    shutil.rmtree(root)
