import asyncio
import sys

import aio_pika

NAME = "interop-aio-pika"
BODIES = [b"hello", b"0123456789" * 30_000]


async def main():
    async with await aio_pika.connect(sys.argv[1]) as connection:
        channel = await connection.channel(publisher_confirms=True, on_return_raises=True)
        exchange = await channel.declare_exchange(NAME, "topic")
        queue = await channel.declare_queue(NAME, durable=True)
        await queue.purge()
        await queue.bind(exchange, "a.*")

        for body in BODIES:
            confirm = await exchange.publish(aio_pika.Message(body, headers={"n": 7}), "a.b")
            assert confirm.name == "Basic.Ack", confirm

        await channel.set_qos(prefetch_count=1)
        async with queue.iterator() as messages:
            for expected in BODIES:
                message = await anext(messages)
                assert (message.body, message.headers) == (expected, {"n": 7})
                await message.ack()

        try:
            await channel.declare_queue("interop-missing", passive=True)
            sys.exit("a missing queue was found")
        except aio_pika.exceptions.ChannelNotFoundEntity:
            pass  # Its name for 404.

        async with connection.channel() as channel:
            assert (await channel.queue_delete(NAME)).message_count == 0
            await channel.exchange_delete(NAME)


asyncio.run(main())
