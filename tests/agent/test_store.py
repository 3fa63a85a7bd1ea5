import hashlib

from soundstudy.agent.store import Store

A, B, C, D = (letter * 100 for letter in (b"a", b"b", b"c", b"d"))


def sha(data):
    return hashlib.sha256(data).hexdigest()


def held(folder):
    return {path.read_bytes() for path in folder.iterdir()}


def test_the_file_unused_the_longest_makes_room(tmp_path):
    store = Store(tmp_path)
    for data in (A, B, C):
        store.put(data, 300)
    assert Store(tmp_path).find([sha(A)]) == {sha(A): A}
    store.put(D, 300)
    assert held(tmp_path) == {A, C, D}


def test_files_of_the_request_in_hand_are_spared(tmp_path):
    store = Store(tmp_path)
    store.find([sha(A), sha(C)])
    store.put(A, 200)
    Store(tmp_path).put(B, 200)
    store.put(C, 200)
    assert held(tmp_path) == {A, C}


def test_a_file_damaged_by_a_power_cut_counts_as_missing(tmp_path):
    store = Store(tmp_path)
    store.put(A, 300)
    (tmp_path / sha(A)).write_bytes(A[:50])
    assert store.find([sha(A)]) == {}
    store.put(A, 300)
    assert store.find([sha(A)]) == {sha(A): A}


def test_other_files_in_the_folder_are_never_removed(tmp_path):
    (tmp_path / "notes.txt").write_bytes(D)
    for data in (A, B):
        Store(tmp_path).put(data, 100)
    assert held(tmp_path) == {B, D}
