"""Prints the body at a URL."""
import asyncio
import sys

import aiohttp


async def main() -> None:
    async with aiohttp.ClientSession() as session, session.get(sys.argv[1]) as reply:
        print(await reply.text())


asyncio.run(main())
