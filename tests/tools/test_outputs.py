import errno
import shutil
import stat
from pathlib import Path

import pytest

from advgeom.tools.outputs import HIDDEN, Outputs, without_folders


def write(folder, kind="test", **files):
    with Outputs(kind, folder, ["a", "b"]) as outputs, outputs.drafts() as drafts:
        for name, text in files.items():
            (drafts / name).write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_its_own_files_are_replaced_with_their_modes_even_in_a_copy_of_the_folder(tmp_path):
    write(tmp_path / "first", a="1", b="1")
    folder = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    (folder / "a").chmod(0o600)
    write(folder, a="2")
    assert contents(folder) == {"a": "2"}
    assert stat.S_IMODE((folder / "a").stat().st_mode) == 0o600


@pytest.mark.parametrize("event", ["edited", "another kind", "no checksums", "damaged checksums"])
def test_any_other_file_is_kept(tmp_path, event):
    write(tmp_path, "other" if event == "another kind" else "test", a="1", b="1")
    if event == "edited":
        (tmp_path / "b").write_text("mine")
    elif event == "no checksums":
        shutil.rmtree(tmp_path / HIDDEN)
    elif event == "damaged checksums":
        (tmp_path / HIDDEN / "a.json").write_text("{")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="so it is kept"):
        write(tmp_path, a="2")
    assert contents(tmp_path) == before


def test_an_empty_file_holds_nothing_to_lose(tmp_path):
    (tmp_path / "a").touch()
    write(tmp_path, a="1")
    assert contents(tmp_path) == {"a": "1"}


def test_a_file_that_is_saved_during_the_run_is_kept_and_so_is_the_progress(tmp_path):
    write(tmp_path, a="1", b="1")
    with (
        pytest.raises(ValueError, match="so it is kept"),
        Outputs("test", tmp_path, ["a", "b"]) as outputs,
        outputs.progress() as progress,
        outputs.drafts() as drafts,
    ):
        (progress / "done").touch()
        (drafts / "a").write_text("2")
        (tmp_path / "b").write_text("mine")
    assert contents(tmp_path) == {"a": "1", "b": "mine"} and (progress / "done").exists()


def test_one_command_at_a_time_writes_a_file_and_others_may_write_beside_it(tmp_path):
    with Outputs("test", tmp_path, ["a", "b"]), Outputs("test", tmp_path, ["c"]):
        for _ in range(2):  # a refusal leaves the first command's lock in place
            with pytest.raises(ValueError, match="another command is writing"):
                write(tmp_path, a="1")
    write(tmp_path, a="1")


@pytest.mark.parametrize("failing", range(6))
def test_the_files_stay_all_old_whichever_step_fails(tmp_path, monkeypatch, failing):
    write(tmp_path, a="1", b="1")
    steps = iter(range(99))
    replace = Path.replace

    def unreliable(source, target):
        if next(steps) == failing:
            raise OSError(errno.EIO, "Input/output error", str(source))
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Path, "replace", unreliable)
        write(tmp_path, a="2", b="2")
    assert contents(tmp_path) == {"a": "1", "b": "1"}
    write(tmp_path, a="3", b="3")
    assert contents(tmp_path) == {"a": "3", "b": "3"}


@pytest.mark.parametrize(
    ("word", "shown"),
    [
        ("/home/ada lovelace/texts.csv", "texts.csv"),
        ("../../home/ada/model/", "model"),
        (Path.home(), "~"),
        ("some/model@v1", "some/model@v1"),
        ("my_model:predict", "my_model:predict"),
    ],
)
def test_a_report_shows_no_folder_outside_the_working_one(word, shown):
    assert without_folders(word) == shown
