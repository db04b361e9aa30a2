"""Downloads that the user asked for by naming a data set. Each is checked, and kept."""

from pathlib import Path

from fedinspect.errors import InputError


def download(url: str, sha256: str, folder: str = "") -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        cache = pooch.os_cache("fedinspect") / folder
        return Path(pooch.retrieve(url, f"sha256:{sha256}", url.rpartition("/")[2], cache))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Downloading {url} failed ({type(error).__name__}: {str(error)[:160]}). "
            "Download the data yourself and set data.path to it."
        ) from error
