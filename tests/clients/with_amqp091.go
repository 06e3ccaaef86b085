package main

import (
	"context"
	"errors"
	"os"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

const name = "interop-amqp091-go"

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(holds bool, what string) {
	if !holds {
		panic("expected " + what)
	}
}

func main() {
	bodies := []string{"hello", strings.Repeat("0123456789", 30_000)}
	connection := must(amqp.Dial(os.Args[1]))
	channel := must(connection.Channel())
	check(channel.ExchangeDeclare(name, "topic", false, false, false, false, nil))
	must(channel.QueueDeclare(name, true, false, false, false, nil))
	must(channel.QueuePurge(name, false))
	check(channel.QueueBind(name, "a.*", name, false, nil))

	check(channel.Confirm(false))
	confirms := channel.NotifyPublish(make(chan amqp.Confirmation, 1))
	for _, body := range bodies {
		message := amqp.Publishing{Body: []byte(body), Headers: amqp.Table{"n": int32(7)}}
		check(channel.PublishWithContext(context.Background(), name, "a.b", false, false, message))
		expect((<-confirms).Ack, "a confirm")
	}

	check(channel.Qos(1, 0, false))
	deliveries := must(channel.Consume(name, "", false, false, false, false, nil))
	for _, body := range bodies {
		delivery := <-deliveries
		expect(string(delivery.Body) == body && delivery.Headers["n"] == int32(7), "the message")
		check(delivery.Ack(false))
	}

	_, err := channel.QueueDeclarePassive("interop-missing", false, false, false, false, nil)
	var refusal *amqp.Error
	expect(errors.As(err, &refusal) && refusal.Code == 404, "404")

	channel = must(connection.Channel())
	expect(must(channel.QueueDelete(name, false, false, false)) == 0, "an empty queue")
	check(channel.ExchangeDelete(name, false, false))
	check(channel.Close())
	check(connection.Close())
}
