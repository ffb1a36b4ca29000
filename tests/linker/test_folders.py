"""A search path gives what trying every folder would give, with far fewer tries."""

import os
import random

from larch_relax.linker.input.folders import Folders


def test_it_finds_what_a_plain_search_finds(tmp_path, monkeypatch):
    rng = random.Random(1)
    monkeypatch.chdir(tmp_path)
    names = [f"lib{n}.{suffix}" for n in range(20) for suffix in ("so", "a")] + ["LIB1.a", "é.a", "sub/x.a"]
    folders = ["", "missing", "0/sub/x.a", "nul\0", *map(str, range(12)), "3"]
    for number in range(12):
        os.makedirs(f"{number}/sub")
        for name in [*rng.sample(names, 9), *["sub/x.a"] * (number == 0)]:
            (tmp_path / str(number) / name).touch()
    (tmp_path / "lib7.a").touch()
    listdir = os.listdir

    def refuse_one(folder):
        if folder == "5":
            raise PermissionError
        return listdir(folder)

    monkeypatch.setattr(os, "listdir", refuse_one)
    known = folders[:8]
    search = Folders(known)
    for turn in range(300):
        known += folders[8:] if turn == 100 else []
        wanted = rng.sample(names, 2)
        every = [os.path.join(folder, name) for folder in known for name in wanted]
        assert list(filter(os.path.isfile, search.paths(*wanted))) == list(filter(os.path.isfile, every))


def test_the_tries_grow_with_folders_plus_names(tmp_path):
    count = 400
    for number in range(count):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / f"lib{number}.a").touch()
    search, tries = Folders([str(tmp_path / str(number)) for number in range(count)]), 0
    for number in range(count):
        for path in search.paths(f"lib{number}.a"):
            tries += 1
            if os.path.isfile(path):
                break
    assert tries < 40 * count
