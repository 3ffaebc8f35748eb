"""The bundle's library names, and the notices of the others' code that it ships."""

import subprocess

from tests.packaging.notices import assert_has_its_notices
from tests.support.server import BUNDLE


def test_the_library_lies_under_its_soname():
    link = BUNDLE / "lib/libtokendraw.so"
    assert str(link.readlink()) == "libtokendraw.so.1"
    assert "soname: [libtokendraw.so.1]" in subprocess.check_output(
        ["readelf", "--dynamic", link], text=True
    )


def test_every_library_has_its_notice():
    assert_has_its_notices(BUNDLE)
