"""The envelope of a saved file: its kind, its checksum, its version and the migrations."""

import hashlib
import json
import os
from contextlib import nullcontext
from typing import Any

from gramfit.errors import GramfitError
from gramfit.saving.arrays import Json, decode_array, require
from gramfit.saving.records import Saved, decode, encode
from gramfit.support.files import replacing

VERSION = 2


def save(record: Saved, file: Any) -> None:
    kind, content = encode(record)
    document = {"format": "gramfit", "version": VERSION, "kind": kind}
    document |= {"sha256": _checksum(content), "content": content}
    with replacing(file) as out:
        out.write(json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")


def read(file: Any) -> Saved:
    is_path = isinstance(file, str | os.PathLike)
    if not is_path and not hasattr(file, "read"):
        raise GramfitError(f"load needs a path or an open file, not this {type(file).__name__}")
    name = os.fspath(file) if is_path else getattr(file, "name", "the file")
    try:
        with open(os.path.expanduser(file), "rb") if is_path else nullcontext(file) as opened:
            # A large data file, given by mistake, is refused without being read.
            head = opened.read(4096)
            start = head.encode() if isinstance(head, str) else head
            is_json = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
            document = json.loads(head + opened.read()) if is_json else {}
        if document.get("format") != "gramfit":
            raise GramfitError(f"{name} is not a file that gramfit saved")
        if document["version"] > VERSION:
            raise GramfitError(
                f"{name} has format version {document['version']}, but this gramfit reads only up "
                f"to {VERSION}; upgrade it with: pip install --upgrade gramfit"
            )
        kind, content = document["kind"], document["content"]
        require(document["sha256"] == _checksum(content), "its checksum does not match")
        return decode(kind, _from_version_1(kind, content) if document["version"] < 2 else content)
    except GramfitError:
        raise
    except OSError as error:
        raise GramfitError(f"cannot read {name}: {error.strerror or error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError) as e:
        cause = f"{e} is missing or unknown" if isinstance(e, KeyError) else e
        raise GramfitError(f"{name} is damaged ({cause}); save it again") from None


def _from_version_1(kind: str, old: Json) -> Json:
    new = {"cautions": [], "hints": [], "n_filtered": 0, "ridge": 0.0, "sandwich": None, **old}
    new |= {"lasso": 0.0, "positive": False, "standardize": False}
    added: Json = {"orders": {}, "units": {}, "decimal": None, "where": None, "keys": []}
    new["design"] = design = {**old["design"], **added, "clusters": [], "based": []}
    design |= {"absorbed": [], "roundings": None, "n_endogenous": 0, "n_instruments": 0}
    if (sandwich := old.get("sandwich")) and sandwich["cluster"] is not None:
        design["clusters"] = [sandwich["cluster"]]
    if kind == "groups":
        design["keys"] = old["keys"]
        new["cautions"] = old["cautions"][old["n_dropped"] > 0 :]  # the first told of those rows
        new |= {"unpacked": old["apart"], "values": old["figures"], "dropped_for": old["lacking"]}
    else:
        counts = old["sums"]["counts"]
        new["n_dropped"] = decode_array(counts, tuple(counts["shape"]), dtype=int)[1]
    return new


def _checksum(content: Json) -> str:
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()
