import inspect
import shutil
import subprocess
import sys

from numba.core import caching

from acgr.compiled import compiled


def test_without_a_writable_folder_it_compiles_all_the_same(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)

    @compiled("int64(int64)")
    def double(number):
        return 2 * number

    assert (double(4), double.stats.cache_path) == (8, None)


def test_the_cache_notices_a_change_to_a_loop_in_another_file(tmp_path):
    (tmp_path / "acgr").mkdir()
    shutil.copy(inspect.getfile(compiled), tmp_path / "acgr")
    (tmp_path / "acgr/__init__.py").touch()
    (tmp_path / "acgr/whole.py").write_text(
        "from acgr.compiled import compiled\nfrom acgr.part import part\n"
        "@compiled()\ndef whole():\n    return part()\nprint(whole())"
    )
    for number in (1, 22):
        (tmp_path / "acgr/part.py").write_text(f"from acgr.compiled import inner\npart = inner(lambda: {number})")
        assert int(subprocess.check_output([sys.executable, "-m", "acgr.whole"], cwd=tmp_path)) == number
