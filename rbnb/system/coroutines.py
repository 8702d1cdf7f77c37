"""Running coroutines concurrently, so that none is left running when the call returns or fails."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def until_either(*works: Coroutine[Any, Any, None]) -> None:
    """Run the coroutines until one returns or raises, and then cancel the others."""
    await _run(works, asyncio.FIRST_COMPLETED)


async def until_all(*works: Coroutine[Any, Any, None]) -> None:
    """Run the coroutines until all have returned. If one raises, cancel the others."""
    if len(works) == 1:
        await works[0]
    elif works:
        await _run(works, asyncio.FIRST_EXCEPTION)


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    """Cancel one or more tasks, and wait until they have ended. Their errors are not raised."""
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def _run(works: tuple[Coroutine[Any, Any, None], ...], until: str) -> None:
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=until)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in done:
            task.result()
