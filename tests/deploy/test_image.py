"""The image's file system, without a container engine."""

import stat
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
import tokendraw
import yaml

from tests.deploy.manifests import CHART, example_pod, image_config, server_container
from tests.deploy.tools import DEPLOY, daemon, run
from tests.packaging.notices import assert_has_its_notices
from tests.support.ports import free_port

GLIBC = "usr/lib/x86_64-linux-gnu"
DRIVER_LIBRARIES = ("libcuda.", "libnvidia-")


def from_image(root, program, *driver_folders):
    """A command that loads a program with the image's loader and glibc, and needs no privileges."""
    search = ":".join(map(str, [root / GLIBC, *driver_folders]))
    loader = [root / "lib64/ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", search]
    return [*loader, root / "opt/tokendraw/bin" / program]


def regular_files(root):
    return [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]


def test_it_is_small_and_has_no_other_programs(image_root):
    files = regular_files(image_root)
    assert sum(path.stat().st_size for path in files) < 150 << 20
    programs = {path.name for path in files if path.stat().st_mode & 0o111} - {
        path.name for path in files if ".so" in path.suffixes
    }
    assert programs == {"tokendraw", "tokendraw-server"}


def test_its_user_can_read_everything_and_change_nothing(image_root):
    uid, gid = image_config()["USER"].split(":")
    assert uid != "0"
    assert f":{uid}:{gid}:" in (image_root / "etc/passwd").read_text()
    for path in image_root.rglob("*"):
        assert path.resolve(strict=True).is_relative_to(image_root)
        mode = path.stat().st_mode
        assert mode & stat.S_IROTH, path
        assert not mode & (stat.S_ISUID | stat.S_ISGID), path
        assert path.name == "tmp" or not mode & (stat.S_IWGRP | stat.S_IWOTH), path


@pytest.mark.parametrize("program", ["tokendraw", "tokendraw-server"])
def test_it_has_every_library(image_root, program):
    loader, *rest = from_image(image_root, program)
    found = [line.split()[2] for line in run(loader, "--list", *rest).splitlines() if "=>" in line]
    assert found
    assert [path for path in found if not Path(path).is_relative_to(image_root)] == []


def test_it_carries_the_notices_of_its_libraries(image_root):
    assert_has_its_notices(image_root / "opt/tokendraw")


def test_the_gpu_runtime_finds_a_loader_cache_to_update(image_root):
    assert "libc.so.6" in run("/sbin/ldconfig", "-p", "-C", image_root / "etc/ld.so.cache")
    assert (image_root / "etc/ld.so.conf.d").is_dir()


def test_a_folder_that_is_no_bundle_is_refused(tmp_path):
    command = [DEPLOY / "image/make-root.sh", tmp_path, tmp_path / "root"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "./dev bundle" in done.stderr


def driver_folder(tmp_path):
    """Holds the driver's libraries and nothing else, as a GPU runtime's mounts do."""
    folder = tmp_path / "driver"
    folder.mkdir()
    listed = [Path(line.split()[-1]) for line in run("/sbin/ldconfig", "-p").splitlines()[1:]]
    places = ["/usr/local/nvidia/lib64", *(p.parent for p in listed if p.name == "libcuda.so.1")]
    for place in places:
        for library in Path(place).glob("lib*"):
            if library.name.startswith(DRIVER_LIBRARIES) and not (folder / library.name).exists():
                (folder / library.name).symlink_to(library.resolve())
    return folder


def test_a_sidecar_needs_only_the_image_and_the_driver(image_root, backend, tmp_path):
    """Takes an example's arguments, with its addresses and socket moved out of others' way."""
    container = server_container(
        example_pod({"cpu": "cpu-shared-memory", "cuda": "gpu-dra"}[backend])
    )
    address = f"127.0.0.1:{free_port()}"
    moved = {
        "--listen": address,
        "--probe_listen": f"127.0.0.1:{free_port()}",
        "--metrics_listen": f"127.0.0.1:{free_port()}",
        "--shared_socket": tmp_path / "lease",
    }
    flags = dict(argument.split("=") for argument in container["args"]) | moved
    command = from_image(image_root, "tokendraw-server", driver_folder(tmp_path))
    arguments = [f"{name}={value}" for name, value in flags.items()]

    with daemon(tmp_path / "log", *command, *arguments, env={}) as server:
        try:
            with tokendraw.Client(address, connect_timeout=30) as client:
                info = client.info()
                logits = np.eye(2, 1000, 7, dtype=np.float32)
                assert client.sample(logits, temperature=0).token_ids.tolist() == [7, 8]
        except tokendraw.Error as error:
            pytest.fail(f"{error}\n{(tmp_path / 'log').read_text()}")
        mapped = [Path(each.path) for each in psutil.Process(server.pid).memory_maps()]

    assert info.backend == backend
    outside = [p for p in mapped if ".so" in p.suffixes and not p.is_relative_to(image_root)]
    assert [path for path in outside if not path.name.startswith(DRIVER_LIBRARIES)] == []
    assert container["image"] == f"tokendraw:{info.version}"
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == info.version
