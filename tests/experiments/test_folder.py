import errno
from itertools import count
from pathlib import Path

import pytest

from ddmx.errors import DdmxError
from ddmx.experiments.output.folder import open_folder


def publish(root, **files):
    with open_folder(root) as folder:
        for name, content in files.items():
            folder.stage(f"tables/{name}", content.encode())
        return folder.publish()


def tables(root):
    return {path.name: path.read_text() for path in (root / "tables").iterdir()}


def test_own_files_are_replaced_and_stale_ones_removed(tmp_path):
    publish(tmp_path, a="1", b="1")
    assert publish(tmp_path, a="2", c="2") == []
    assert tables(tmp_path) == {"a": "2", "c": "2"}


def test_a_file_is_made_again_only_under_another_key(tmp_path):
    for content, key, expected in [(b"1", "k", "1"), (b"2", "k", "1"), (b"3", "other", "3")]:
        with open_folder(tmp_path) as folder:
            folder.stage("tables/a", content, key)
            folder.publish()
        assert tables(tmp_path) == {"a": expected}


def test_foreign_and_edited_files_are_left_alone(tmp_path):
    publish(tmp_path, edited="1", stale="1")
    for name in ("edited", "stale", "foreign", "unrelated"):
        (tmp_path / "tables" / name).write_text("mine")
    for _ in range(2):
        in_the_way = publish(tmp_path, edited="2", foreign="2", new="2")
        assert in_the_way == ["tables/edited", "tables/foreign"]
    assert [name for name, text in tables(tmp_path).items() if text != "mine"] == ["new"]
    assert len(tables(tmp_path)) == 5


@pytest.mark.parametrize("step", range(4))
def test_publishing_can_stop_at_any_step(tmp_path, monkeypatch, step):
    publish(tmp_path, a="1", b="1")
    calls, replace = count(), Path.replace

    def interrupted(source, target):
        if target.parent.name != "scratch" and next(calls) == step:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, a="2", c="2")
    assert publish(tmp_path, a="3", d="3") == []
    assert tables(tmp_path) == {"a": "3", "d": "3"}


def test_a_second_run_is_refused_while_the_first_holds_the_folder(tmp_path):
    with open_folder(tmp_path) as first:
        first.stage("tables/a", b"1")
        with pytest.raises(DdmxError, match="Another run"):
            publish(tmp_path, a="2")
        first.publish()
    assert tables(tmp_path) == {"a": "1"}


def test_a_full_disk_leaves_the_earlier_file_and_no_partial_one(tmp_path):
    def fill():
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    with open_folder(tmp_path) as folder:
        folder.write(path := folder.private / "store" / "fit.nc", [b"ear", b"lier"])
        before = set(tmp_path.rglob("*"))
        with pytest.raises(DdmxError, match="is full"):
            folder.write(path, fill())
        assert set(tmp_path.rglob("*")) == before
    assert path.read_bytes() == b"earlier"


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(DdmxError, match=r"Cannot write to .*out"):
        publish(tmp_path / "out")
