"""Published data sets, fetched on demand, checked by hash and cached."""

import os
from pathlib import Path, PurePosixPath

import pandas as pd

from ddmx.errors import DdmxError, unknown

_TIMEOUT_SECONDS = 5  # a judgement: short, so that a run without a network fails soon


class UnavailableError(DdmxError):
    """A published file is not in the cache and cannot be downloaded."""


def catalogue() -> pd.DataFrame:
    """Return the published files by name, with ``file``, ``sha256``, ``url`` and ``credit``."""
    table = pd.read_csv(Path(__file__).with_name("catalogue.csv"), keep_default_na=False)
    names = [str(PurePosixPath(file).with_suffix("")) for file in table["file"]]
    return table.set_axis(pd.Index(names, name="name"))


def fetch(name: str) -> Path:
    """Return the path of a published file, downloading it if it is not in the cache.

    The cache is the folder ``DDMX_DATA``, or else the user's cache folder. It may be read-only.

    Parameters
    ----------
    name
        A name from `catalogue`, such as ``"urai2018/visual_motion_2afc"``; the extension is
        optional.

    Raises
    ------
    UnavailableError
        If the file is neither cached nor within reach.
    """
    import pooch

    table = catalogue()
    entries = table[(table.index == name) | (table["file"] == name)]
    if entries.empty:
        raise unknown("published data set", name, table.index)
    entry = entries.iloc[0]
    path = Path(os.environ.get("DDMX_DATA") or pooch.os_cache("ddmx")).expanduser() / entry["file"]
    url, sha256 = entry["url"], entry["sha256"] or None
    if path.exists():
        if sha256 and pooch.file_hash(str(path)) != sha256:
            raise DdmxError(f"{path} differs from the published file. Delete it to fetch it again.")
        return path
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel("WARNING")
    try:
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
        pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"Cannot fetch {path.name} ({type(error).__name__}). Download {url} to {path}, "
            "or set DDMX_DATA to a folder that is writable or already holds it."
        ) from error
    finally:
        logger.setLevel(level)
    return path
