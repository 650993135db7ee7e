import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from gridest.core.errors import InputError
from gridest.learning.neural import Dataset, idx, load

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(30, 6, 5), dtype=np.uint8)
LABELS = np.arange(30, dtype=np.uint8) % 3
X = RNG.normal(size=(30, 4))


def write_idx(folder, suffix=".gz"):
    folder.mkdir(exist_ok=True)
    for stem, array in zip(idx.STEMS, (IMAGES, LABELS, IMAGES[:9], LABELS[:9]), strict=True):
        content = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        content += array.tobytes()
        (folder / (stem + suffix)).write_bytes(gzip.compress(content) if suffix else content)
    return folder


def test_digits_are_scikit_learns():
    bunch = pytest.importorskip("sklearn.datasets").load_digits()
    theirs, ours = Dataset.from_arrays(bunch.images[:, None] / 16, bunch.target), load("Digits")
    for name in ("x", "y", "test_x", "test_y"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert (len(ours.y), len(ours.test_y)) == (1438, 359)


@pytest.mark.parametrize("suffix", [".gz", ""])
def test_idx_folder(tmp_path, suffix):
    for data in (load(write_idx(tmp_path, suffix)), load("mnist", tmp_path)):
        np.testing.assert_allclose(data.x[:, 0] * 255, IMAGES, atol=1e-4)
        np.testing.assert_array_equal(data.test_y, LABELS[:9])


@pytest.mark.parametrize("suffix", [".gz", ""])
def test_a_cut_idx_file_is_named(tmp_path, suffix):
    path = write_idx(tmp_path, suffix) / (idx.STEMS[2] + suffix)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="t10k-images"):
        load(tmp_path)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that a loopback server publishes in the place of MNIST."""
    folder = write_idx(tmp_path / "server")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    sums = [hashlib.md5((folder / f"{stem}.gz").read_bytes()).hexdigest() for stem in idx.STEMS]
    monkeypatch.setitem(idx.SOURCES, "mnist", (f"http://127.0.0.1:{server.server_port}/", sums))
    monkeypatch.setattr(idx, "SYSTEM", tmp_path / "system")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield folder
    server.shutdown()
    server.server_close()


def test_downloads_once(served):
    first = load("mnist")
    for path in served.iterdir():
        path.unlink()
    np.testing.assert_array_equal(load("mnist").x, first.x)


def test_a_system_package_comes_before_the_download(served, tmp_path):
    (tmp_path / "system").mkdir()
    served.rename(tmp_path / "system" / "mnist")
    assert len(load("mnist").y) == 30
    assert not (tmp_path / "cache").exists()


def test_a_bad_download_is_not_kept(served, tmp_path):
    (served / f"{idx.STEMS[0]}.gz").write_bytes(b"<html>")
    with pytest.raises(InputError, match="checksum"):
        load("mnist")
    (served / f"{idx.STEMS[0]}.gz").unlink()
    with pytest.raises(InputError, match=r"404.*--data-dir"):
        load("mnist")
    assert not list(tmp_path.glob("cache/**/*.gz"))


def test_own_arrays_with_text_labels_and_nodes(tmp_path):
    names = np.array(["sag", "fault", "swell"])[LABELS]
    np.savez(tmp_path / "a.npz", X_train=X, y_train=names, X_test=X, y_test=names, node=LABELS)
    data = load(tmp_path / "a.npz")
    np.testing.assert_array_equal(np.array(data.classes)[data.y], names)
    np.testing.assert_array_equal(data.owner, LABELS)


def test_whole_number_labels_keep_their_meaning():
    data = Dataset.from_arrays(X, LABELS * 2.0 + 1, (X, LABELS * 2 + 1))
    np.testing.assert_array_equal(data.y, LABELS * 2 + 1)


def test_held_out_samples_leave_the_training_set():
    data = Dataset.from_arrays(X, LABELS)
    assert np.bincount(data.test_y).tolist() == [2, 2, 2]
    assert len(np.unique(np.vstack([data.x, data.test_x]), axis=0)) == len(data.x) + 6 == 30


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": X}, "expected the arrays"),
        ({"x": X, "y": LABELS, "x_test": X}, "expected the arrays"),
        ({"x": X, "y": LABELS[1:]}, "one row of x"),
        ({"x": X, "y": np.eye(3)[LABELS]}, "one row of x"),
        ({"x": np.where(X[7, 1] == X, np.nan, X), "y": LABELS}, "sample 7"),
        ({"x": X, "y": X[:, 0]}, "labels must name classes"),
        ({"x": X, "y": LABELS * 0}, "found 1"),
        ({"x": X, "y": LABELS, "x_test": X[:, 1:], "y_test": LABELS}, "test samples"),
        ({"x": X, "y": LABELS, "node": -np.ones(30, int)}, "node must"),
        ({"x": X, "y": LABELS.astype(object)}, "numeric or text"),  # would need unpickling
    ],
)
def test_bad_arrays(tmp_path, arrays, words):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=f"bad.npz.*{words}"):
        load(tmp_path / "bad.npz")


def test_other_files_and_names(tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n")
    for source, words in ((tmp_path / "a.csv", "npz"), ("b.npz", "no such"), ("digit", "digits")):
        with pytest.raises(InputError, match=words):
            load(source)
