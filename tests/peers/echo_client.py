"""Runs one scenario with pika against an echo_server on loopback: echo_client.py PORT SCENARIO"""

import datetime
import decimal
import faulthandler
import random
import sys

import pika


def connect(password="guest"):
    credentials = pika.PlainCredentials("guest", password)
    parameters = pika.ConnectionParameters(
        "127.0.0.1", int(sys.argv[1]), credentials=credentials, frame_max=8192
    )
    return pika.BlockingConnection(parameters)


def echo(channel, bodies, properties=None):
    """Publishes the bodies, then consumes and acks as many deliveries, and cancels."""
    queue = channel.queue_declare("", exclusive=True).method.queue
    for body in bodies:
        channel.basic_publish("logs", "a.key", body, properties)
    deliveries = []
    for method, received, body in channel.consume(queue):
        assert (method.exchange, method.routing_key) == ("logs", "a.key"), method
        channel.basic_ack(method.delivery_tag)
        deliveries.append((method, received, body))
        if len(deliveries) == len(bodies):
            break
    channel.cancel()
    assert [body for _, _, body in deliveries] == bodies
    return deliveries


def confirmed_publishes_come_back_in_order():
    with connect() as connection:
        channel = connection.channel()
        # From here on, a publish returns only once it is acked.
        channel.confirm_delivery()
        deliveries = echo(channel, [b"%d" % n for n in range(100)])
        assert [method.delivery_tag for method, _, _ in deliveries] == list(range(1, 101))


def properties_come_back_unchanged():
    sent = pika.BasicProperties(
        content_type="text/plain",
        content_encoding="identity",
        headers={
            "text": "größe",
            "bytes": b"\xff\x00",
            "numbers": [-1, 2**40, decimal.Decimal("1.05")],
            "nested": {"flag": True, "nothing": None},
            "time": datetime.datetime(2024, 2, 29, tzinfo=datetime.timezone.utc),
        },
        delivery_mode=2,
        priority=9,
        correlation_id="correlation",
        reply_to="replies",
        expiration="60000",
        message_id="id",
        timestamp=1709208000,
        type="greeting",
        user_id="guest",
        app_id="app",
        cluster_id="cluster",
    )
    with connect() as connection:
        [(_, received, _)] = echo(connection.channel(), [b"hello"], sent)
    # Compared as encoded, since releases of pika differ on whether a time comes back with a zone.
    assert received.encode() == sent.encode(), received


def empty_and_large_bodies_come_back_whole():
    # 8184 bytes fill one frame.
    bodies = [random.Random(size).randbytes(size) for size in (0, 8184, 8185, 0, 3 << 20)]
    with connect() as connection:
        echo(connection.channel(), bodies)


def messages_wait_for_a_consumer_after_a_cancel():
    with connect() as connection:
        first = connection.channel()
        echo(first, [b"one"])
        echo(first, [b"two"])
        first.close()
        echo(connection.channel(), [b"three"])


def a_wrong_password_is_refused_and_the_server_lives_on():
    try:
        connect("wrong")
    except pika.exceptions.ProbableAuthenticationError as error:
        assert "403" in str(error) and "ACCESS_REFUSED" in str(error), error
    else:
        raise AssertionError("the login was accepted")
    with connect() as connection:
        echo(connection.channel(), [b"hello"])


if __name__ == "__main__":
    # pika would wait for a lost reply forever.
    faulthandler.dump_traceback_later(30, exit=True)
    globals()[sys.argv[2]]()
    print("passed")
