import sys
from urllib.parse import unquote, urlsplit

import amqp

NAME = "interop-py-amqp"
BODIES = [b"hello", b"0123456789" * 30_000]

url = urlsplit(sys.argv[1])
with amqp.Connection(
    f"{url.hostname}:{url.port or 5672}",
    unquote(url.username or "guest"),
    unquote(url.password or "guest"),
    virtual_host=unquote(url.path[1:]) or "/",
    confirm_publish=True,
) as connection:
    channel = connection.channel()
    channel.exchange_declare(NAME, "topic", auto_delete=False)
    channel.queue_declare(NAME, durable=True, auto_delete=False)
    channel.queue_purge(NAME)
    channel.queue_bind(NAME, NAME, "a.*")

    for body in BODIES:
        channel.basic_publish(amqp.Message(body, application_headers={"n": 7}), NAME, "a.b")

    received = []
    channel.basic_qos(0, 1, False)
    tag = channel.basic_consume(NAME, callback=received.append)
    for expected in BODIES:
        while not received:
            connection.drain_events()
        message = received.pop()
        assert (message.body, message.headers) == (expected, {"n": 7})
        channel.basic_ack(message.delivery_tag)
    channel.basic_cancel(tag)

    try:
        channel.queue_declare("interop-missing", passive=True)
        sys.exit("a missing queue was found")
    except amqp.ChannelError as error:
        assert error.reply_code == 404, error

    with connection.channel() as channel:
        assert channel.queue_delete(NAME) == 0
        channel.exchange_delete(NAME)
