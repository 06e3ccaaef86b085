import sys

import pika

NAME = "interop-pika"
BODIES = [b"hello", b"0123456789" * 30_000]

connection = pika.BlockingConnection(pika.URLParameters(sys.argv[1]))
channel = connection.channel()
channel.exchange_declare(NAME, "topic")
channel.queue_declare(NAME, durable=True)
channel.queue_purge(NAME)
channel.queue_bind(NAME, NAME, "a.*")

channel.confirm_delivery()
for body in BODIES:
    channel.basic_publish(NAME, "a.b", body, pika.BasicProperties(headers={"n": 7}), mandatory=True)

channel.basic_qos(prefetch_count=1)
for expected, (method, properties, body) in zip(BODIES, channel.consume(NAME)):
    assert (body, properties.headers) == (expected, {"n": 7})
    channel.basic_ack(method.delivery_tag)
channel.cancel()

try:
    channel.queue_declare("interop-missing", passive=True)
    sys.exit("a missing queue was found")
except pika.exceptions.ChannelClosedByBroker as error:
    assert error.reply_code == 404, error

channel = connection.channel()
assert channel.queue_delete(NAME).method.message_count == 0
channel.exchange_delete(NAME)
channel.close()
connection.close()
