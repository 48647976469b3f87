"""Results as netCDF files."""

import os
import uuid
from pathlib import Path

import xarray as xr

from ddmx.errors import DdmxError
from ddmx.inference.results import FORMAT_VERSION


def save(fits: xr.DataTree | xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write fits, or trials, to a netCDF file. A failed write leaves an earlier file whole."""
    if not isinstance(fits, xr.DataTree | xr.Dataset):
        raise DdmxError(f"save takes fits or trials, and then a path; got {type(fits).__name__}.")
    tree = xr.DataTree(fits) if isinstance(fits, xr.Dataset) else fits.copy()
    tree.attrs |= {"format_version": FORMAT_VERSION, "ddmx_content": type(fits).__name__}
    # HDF5 copes badly with a full disk, so the file is made in memory and written in one go.
    content = tree.to_netcdf(engine="h5netcdf")
    target = Path(path)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> xr.DataTree | xr.Dataset:
    """Read what `save` wrote, wholly into memory."""
    if not Path(path).is_file():
        raise DdmxError(f"There is no file {str(path)!r}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", decode_timedelta=False) as stored:
            tree = stored.load()
    except (OSError, ValueError) as error:
        raise DdmxError(f"{path} is not a ddmx result, or is damaged: {error}") from None
    version = tree.attrs.get("format_version")
    if version is None:
        raise DdmxError(f"{path} was not written by ddmx.save.")
    if int(version) > FORMAT_VERSION:
        raise DdmxError(
            f"{path} has format version {version}, and this ddmx reads up to {FORMAT_VERSION}. "
            "Upgrade ddmx to open it."
        )
    for node in tree.subtree:
        for variable in node.variables.values():
            variable.encoding = {}
    if tree.attrs.pop("ddmx_content", None) != "Dataset":
        return tree
    del tree.attrs["format_version"]
    return tree.to_dataset()
