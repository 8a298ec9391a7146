"""Sets up fsspec for a root, with limits on waiting and on memory that its defaults lack."""

from typing import Any

from catalog.errors import ConfigError
from catalog.extras import MissingExtraError, import_extra
from catalog.remote.url import Url

PATIENCE = 30  #: Seconds of silence that end a request.
MOST_CONNECTIONS = 100  #: aiohttp's own limit.

_PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "http": "aiohttp", "https": "aiohttp"}

# After a fork, fsspec forgets its file systems. A child that then collected one would take the
# parent's sockets out of their shared epoll set, and the parent's next request would hang.
_never_collected: dict[int, Any] = {}


def connect(url: Url) -> tuple[Any, str]:
    """The file system for the calling thread, and the root's path in it. This sends nothing."""
    purpose = f"The root {url.public()}"
    fsspec = import_extra("fsspec", extra="remote", purpose=purpose)
    package = import_extra(_PACKAGES.get(url.scheme, "fsspec"), extra="remote", purpose=purpose)
    try:
        if url.is_http:
            system, top = fsspec.filesystem(url.scheme, **_http_options(fsspec, package)), ""
        elif url.scheme == "s3":
            system, top = fsspec.core.url_to_fs(url.private(), **_s3_options(fsspec))
            # Its further attempts would resume a body, which may by then be another version's.
            system.retries = 1
        else:
            system, top = fsspec.core.url_to_fs(url.private(), use_listings_cache=False)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs another package: {error}") from None
    except Exception as error:
        raise ConfigError(
            f"cannot use {url.public()}: {url.redact(str(error))}. "
            "Correct the root, or fsspec's configuration."
        ) from None
    if system.async_impl:
        _never_collected[id(system)] = system
    return system, top.rstrip("/")


def _http_options(fsspec: Any, aiohttp: Any) -> dict[str, Any]:
    configured = fsspec.config.conf.get("http", {}) | fsspec.config.conf.get("https", {})
    # By default, aiohttp ends any transfer after five minutes.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=PATIENCE, sock_read=PATIENCE)
    return {"client_kwargs": {"timeout": timeout} | configured.get("client_kwargs", {})}


def _s3_options(fsspec: Any) -> dict[str, Any]:
    configured = fsspec.config.conf.get("s3", {})
    botocore = {
        "connect_timeout": PATIENCE,
        "read_timeout": PATIENCE,
        "retries": {"mode": "standard", "total_max_attempts": 2},  # Each of ours multiplies them.
        "max_pool_connections": MOST_CONNECTIONS,
    }
    return {
        "use_listings_cache": False,
        # By default, s3fs holds ten ranges of 50 MB in memory for each file in transfer.
        "max_concurrency": configured.get("max_concurrency", 1),
        "config_kwargs": botocore | configured.get("config_kwargs", {}),
    }
