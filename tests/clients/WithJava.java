import com.rabbitmq.client.*;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.LinkedBlockingQueue;

public class WithJava {
    static final String NAME = "interop-java";

    static void expect(boolean holds, String what) {
        if (!holds) throw new AssertionError("expected " + what);
    }

    public static void main(String[] arguments) throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        try (var connection = factory.newConnection()) {
            run(connection);
        }
    }

    static void run(Connection connection) throws Exception {
        var bodies = List.of("hello", "0123456789".repeat(30_000));
        var channel = connection.createChannel();
        channel.exchangeDeclare(NAME, "topic");
        channel.queueDeclare(NAME, true, false, false, null);
        channel.queuePurge(NAME);
        channel.queueBind(NAME, NAME, "a.*");

        channel.confirmSelect();
        var properties = new AMQP.BasicProperties.Builder().headers(Map.of("n", 7)).build();
        for (var body : bodies) channel.basicPublish(NAME, "a.b", properties, body.getBytes());
        channel.waitForConfirmsOrDie();

        channel.basicQos(1);
        var deliveries = new LinkedBlockingQueue<Delivery>();
        channel.basicConsume(NAME, false, (tag, delivery) -> deliveries.add(delivery), tag -> {});
        for (var body : bodies) {
            var delivery = deliveries.take();
            expect(new String(delivery.getBody()).equals(body), "the body");
            expect(delivery.getProperties().getHeaders().get("n").equals(7), "the header");
            channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
        }

        try {
            channel.queueDeclarePassive("interop-missing");
            expect(false, "a refusal");
        } catch (IOException error) {
            var close = (AMQP.Channel.Close) ((ShutdownSignalException) error.getCause()).getReason();
            expect(close.getReplyCode() == 404, "404");
        }

        channel = connection.createChannel();
        expect(channel.queueDelete(NAME).getMessageCount() == 0, "an empty queue");
        channel.exchangeDelete(NAME);
        channel.close();
    }
}
