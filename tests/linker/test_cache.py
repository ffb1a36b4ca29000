"""What is kept from link to link, and for how long."""

import mmap

import pytest

from larch_relax.linker.input.cache import FileCache


def parses(cache, path, data):
    """Whether the file had to be parsed."""
    calls = []

    def parser(path, data):
        calls.append(path)
        return path, data

    name, contents = cache.parse(path, data, parser)
    assert (name, contents[:]) == (path, data[:])
    return bool(calls)


def test_keeps_nothing_unless_given_room():
    cache = FileCache()
    assert all(parses(cache, "a", b"") for _ in range(3))


def test_keeps_a_file_from_its_second_use():
    cache = FileCache(100)
    assert [parses(cache, "a", b"one") for _ in range(4)] == [True, True, False, False]


def test_notices_any_byte_that_changes_under_a_mapping():
    cache, data = FileCache(1000), mmap.mmap(-1, 100)
    for offset in range(len(data)):
        data[offset] = 1
        assert [parses(cache, "a", data) for _ in range(3)] == [True, True, False]
    assert parses(cache, "a", data[:] + b"more")


def test_drops_the_least_recently_used_at_the_cap():
    cache = FileCache(100)
    for path in "aabbccddaee":
        parses(cache, path, bytes(24))
    assert [parses(cache, path, bytes(24)) for path in "acdeb"] == [False] * 4 + [True]
    assert all(parses(cache, "large", bytes(25)) for _ in range(3))


@pytest.mark.parametrize("offset", [8, 1 << 20, -1])
@pytest.mark.parametrize("fails", [False, True])
def test_work_on_an_archive_that_proves_to_have_changed_is_repeated(offset, fails):
    cache, data, seen = FileCache(1 << 30), mmap.mmap(-1, 9 << 20), []
    data.write(b"!<arch>\n")

    def load():
        seen.append(cache.parse("a", data, lambda path, contents: contents[offset]))
        if fails and data[offset] != seen[-1]:
            raise ValueError
        return seen[-1]

    assert [cache.speculate(load) for _ in range(3)] == seen == [0, 0, 0]
    data[offset] = 1
    assert cache.speculate(load) == 1
    assert seen[3:] == [0, 1]


def test_a_failure_with_unchanged_archives_stands():
    with pytest.raises(ZeroDivisionError):
        FileCache(100).speculate(lambda: 1 // 0)
