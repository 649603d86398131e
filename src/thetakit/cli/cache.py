"""The command that shows and clears the cache."""

from dataclasses import asdict
from typing import Annotated

import typer

from thetakit.cli.output import JsonOption, print_json, print_table
from thetakit.core.progress import printable


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Empty the cache. Saved runs do not need it.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what the cache holds, or empty it."""
    from thetakit.api import cache as api

    usage = api.cache(clear)
    if as_json:
        print_json({**asdict(usage), "folder": str(usage.folder), "total_bytes": usage.total_bytes})
        return
    sizes = {
        f"{usage.vectors:,} vectors of pictures": usage.vector_bytes,
        "decoded pictures": usage.decoded_bytes,
        "downloaded data sets": usage.download_bytes,
        "in all": usage.total_bytes,
        "limit (THETAKIT_CACHE_LIMIT)": usage.limit,
    }
    print(printable(f"Cleared the cache in {usage.folder}." if clear else f"The cache is in {usage.folder}."))
    print_table(["", "MB"], [[name, f"{size / 1e6:,.1f}"] for name, size in sizes.items()])
