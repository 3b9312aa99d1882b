import os

from agents.compiler import jit


def test_prune_cache_keeps_most_recently_loaded_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "MAX_CACHED_KERNELS", 2)
    (tmp_path / "engine").mkdir()

    def get_cache_files(name):
        stem = f"engine/trial.advance_{name}-139.py311"
        return {tmp_path / f for f in (f"{stem}.nbi", f"{stem}.1.nbc", f"advance_{name}.lock")}

    foreign = tmp_path / "engine" / "other.function-1.py311.nbi"
    for age, group in enumerate([{foreign}, *map(get_cache_files, "abcd")]):
        for file in group:
            file.touch()
            os.utime(file, (age, age))
    jit._prune_cache(tmp_path, loaded_name="advance_a")
    assert set(tmp_path.rglob("*.*")) == {foreign, *get_cache_files("a"), *get_cache_files("d")}
