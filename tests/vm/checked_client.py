"""Keeps connections to Redis busy, and checks every byte. It exits at the first fault.

usage: checked_client.py ADDRESS COUNT
It takes orders on standard input, and answers each with "done":
  open       add COUNT connections
  progress   wait until every connection has finished a further two exchanges
"""

import asyncio
import os
import random
import sys

SIZES = (1, 100, 1448, 5000, 70000)
TIMEOUT_S = 100


def bulk(data):
    return b"$%d\r\n%s\r\n" % (len(data), data)


async def converse(address, number, exchanges):
    """The count would show a request that was lost or repeated, and the echo a wrong byte."""
    reader, writer = await asyncio.open_connection(address, 6379)
    chance = random.Random(number)
    count = b"*2\r\n" + bulk(b"INCR") + bulk(b"%d-%d" % (os.getpid(), number))
    while True:
        payload = bulk(chance.randbytes(chance.choice(SIZES)))
        expected = b":%d\r\n" % (exchanges[number] + 1) + payload
        writer.write(count + b"*2\r\n" + bulk(b"ECHO") + payload)
        if await reader.readexactly(len(expected)) != expected:
            raise ValueError(f"a wrong answer on connection {number}")
        exchanges[number] += 1


async def main(address, count):
    exchanges = []
    async with asyncio.TaskGroup() as tasks:
        orders = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(orders), sys.stdin
        )
        async for order in orders:
            for _ in range(count if order == b"open\n" else 0):
                exchanges.append(0)
                tasks.create_task(converse(address, len(exchanges) - 1, exchanges))
            goals = [done + 2 for done in exchanges]
            async with asyncio.timeout(TIMEOUT_S):
                while any(done < goal for done, goal in zip(exchanges, goals)):
                    await asyncio.sleep(0.05)
            print("done", flush=True)
        raise EOFError("no more orders")


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
