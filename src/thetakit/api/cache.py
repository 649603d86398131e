"""The cache, as Python sees it."""

from thetakit.io.images import cache_limit
from thetakit.io.images.cache_limit import CacheUsage


def cache(clear: bool = False) -> CacheUsage:
    """What the cache of pictures' vectors, decoded pictures and downloaded data sets holds, after emptying it if asked.

    Its folder is `THETAKIT_CACHE`, and its limit `THETAKIT_CACHE_LIMIT`, such as 500MB.
    """
    if clear:
        cache_limit.clear()
    return cache_limit.usage()
