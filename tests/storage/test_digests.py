import hashlib

import numpy as np

from keras_constraints.storage import digest


def test_a_digest_is_that_of_the_parts_contents_in_order(tmp_path):
    (file := tmp_path / "file").write_bytes(b"file")
    strided, texts = np.arange(6.0).reshape(2, 3).T, np.array(["a", None])
    parts = b"bytes", file, {"b": texts, "a": [strided]}, iter([np.empty((0, 2)), 7])
    contents = b"bytesfile", strided.tobytes(), b"['a', None]", np.array(7).tobytes()
    assert digest(*parts) == hashlib.sha256(b"".join(contents)).hexdigest()
