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
