"""Results as netCDF files that end in a checksum."""

import json
import os
from mmap import ACCESS_READ, mmap
from pathlib import Path

import xarray as xr

from ddmx.atomic import MARK, Parts, verified, with_checksum, write_whole
from ddmx.errors import DdmxError
from ddmx.inference.results.tree import FORMAT_VERSION
from ddmx.inference.storage.migration import from_version_1

_SPACED = "ddmx_coordinates"


def save(fits: xr.DataTree | xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write fits, or trials, to a netCDF file. A failed write leaves an earlier file whole."""
    content = as_netcdf(fits)
    write_whole(Path(path), content)


def as_netcdf(fits: xr.DataTree | xr.Dataset) -> Parts:
    """Return the content of the file that `save` writes."""
    if not isinstance(fits, xr.DataTree | xr.Dataset):
        raise DdmxError(f"save takes fits or trials, and then a path; got {type(fits).__name__}.")
    tree = xr.DataTree(fits) if isinstance(fits, xr.Dataset) else fits.copy()
    tree.attrs |= {"format_version": FORMAT_VERSION, "ddmx_content": type(fits).__name__}
    # HDF5 ignores what follows its own data. This tells of the checksum should the end be lost.
    tree.attrs[MARK] = "CRC-32, in the last bytes of the file"
    for node in tree.subtree:
        # netCDF lists a variable's coordinates with spaces between them, so it cannot list these.
        own = node.to_dataset(inherit=False)
        if spaced := [name for name in own.coords if " " in str(name) and name not in own.dims]:
            node.dataset = own.reset_coords(spaced).assign_attrs({_SPACED: json.dumps(spaced)})
    # HDF5 copes badly with a full disk, so the file is made in memory and written in one go.
    return with_checksum(tree.to_netcdf(engine="h5netcdf"))


def load(path: str | os.PathLike[str]) -> xr.DataTree | xr.Dataset:
    """Read what `save` wrote, wholly into memory. A damaged file raises `DdmxError`."""
    tree = _read(Path(path))
    version = tree.attrs.get("format_version")
    if version is None:
        raise DdmxError(f"{path} was not written by ddmx.save.")
    if int(version) > FORMAT_VERSION:
        raise DdmxError(
            f"{path} has format version {version}, and this ddmx reads up to {FORMAT_VERSION}. "
            "Upgrade ddmx to open it."
        )
    if tree.attrs.pop("ddmx_content", None) != "Dataset":
        if int(version) == 1:
            from_version_1(tree)
        return tree
    del tree.attrs["format_version"]
    return tree.to_dataset()


def _read(path: Path) -> xr.DataTree:
    if not path.is_file():
        raise DdmxError(f"There is no file {str(path)!r}.")
    # This comes first because HDF5 can hang or crash on a damaged file.
    if _fails_checksum(path):
        raise DdmxError(
            f"{path} is damaged: it does not match its checksum. Restore it from a copy, or fit "
            f"again. To change a file on purpose, write a new one without the attribute {MARK}."
        )
    try:
        with xr.open_datatree(path, engine="h5netcdf", decode_timedelta=False) as stored:
            tree = stored.load()
    except (OSError, ValueError, LookupError, RuntimeError, TypeError, AttributeError) as error:
        raise DdmxError(f"{path} is not a ddmx result, or is damaged: {error}") from None
    tree.attrs.pop(MARK, None)
    for node in tree.subtree:
        if spaced := json.loads(node.attrs.pop(_SPACED, "[]")):
            node.dataset = node.to_dataset(inherit=False).set_coords(spaced)
        for variable in node.variables.values():
            variable.encoding = {}
    return tree


def _fails_checksum(path: Path) -> bool:
    """A file that never had a checksum passes."""
    try:
        with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            return verified(content) is None and content.find(MARK.encode()) >= 0
    except (OSError, ValueError) as error:
        raise DdmxError(f"{path} cannot be read, or is damaged: {error}.") from None
