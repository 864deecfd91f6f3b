import errno
import os
import stat

import pytest

from retina_vessels.utils import files

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and fcntl")
F_FULLFSYNC = 51


def test_write_atomically_restricts_mode_before_writing(tmp_path):
    def iter_chunks():
        (partial,) = tmp_path.glob(f".*{files.PARTIAL_SUFFIX}")
        yield oct(stat.S_IMODE(partial.stat().st_mode)).encode()

    path = tmp_path / "key"
    path.write_bytes(b"old")
    files.write_atomically(path, iter_chunks(), owner_only=True)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"0o600", 0o600)


@pytest.fixture
def fake_macos(monkeypatch):
    """Install an F_FULLFSYNC that fails with an optional errno, and record the sync calls."""

    def install(error_number=None):
        calls = []

        def fake_fcntl(descriptor, command):
            calls.append(command)
            if error_number:
                raise OSError(error_number, os.strerror(error_number))

        monkeypatch.setattr(files.fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
        monkeypatch.setattr(files.fcntl, "fcntl", fake_fcntl)
        monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
        return calls

    return install


@pytest.mark.parametrize(
    ("error_number", "expected"), [(None, [F_FULLFSYNC]), (errno.ENOTSUP, [F_FULLFSYNC, "fsync"])]
)
def test_durable_write_syncs_file_and_directory(tmp_path, fake_macos, error_number, expected):
    calls = fake_macos(error_number)
    files.write_atomically(tmp_path / "a", b"new", durable=True)
    assert calls == 2 * expected


def test_durable_write_keeps_target_after_io_error(tmp_path, fake_macos):
    (tmp_path / "a").write_bytes(b"old")
    fake_macos(errno.EIO)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        files.write_atomically(tmp_path / "a", b"new", durable=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
