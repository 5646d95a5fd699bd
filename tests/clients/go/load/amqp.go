package main

import (
	"log"

	amqp "github.com/rabbitmq/amqp091-go"
)

// rabbit has a quorum queue for each partition, and talks to the node that leads it.
type rabbit struct{ publishers []publisher }

type publisher struct {
	channel *amqp.Channel
	waiting chan func()
}

func openChannel(partition int) *amqp.Channel {
	address := addresses()[partition%len(addresses())]
	return must(must(amqp.Dial("amqp://guest:guest@" + address)).Channel())
}

func connectAMQP() broker {
	var client rabbit
	for partition := range *partitions {
		channel, waiting := openChannel(partition), make(chan func(), 1<<16)
		arguments := amqp.Table{"x-queue-type": "quorum"}
		must(channel.QueueDeclare(queueName(partition), true, false, false, false, arguments))
		check(channel.Confirm(false))
		confirmations := channel.NotifyPublish(make(chan amqp.Confirmation, window))
		go func() {
			for confirmation := range confirmations {
				if !confirmation.Ack {
					log.Fatal("a publish was refused")
				}
				(<-waiting)()
			}
		}()
		client.publishers = append(client.publishers, publisher{channel, waiting})
	}
	return client
}

func (r rabbit) send(partition int, value []byte, asked wishes, confirmed func()) {
	to, message := r.publishers[partition], amqp.Publishing{DeliveryMode: amqp.Persistent, Body: value}
	if asked.priority != "" {
		message.Priority = asked.priority[0] - '0'
	}
	to.waiting <- confirmed
	check(to.channel.Publish("", queueName(partition), false, false, message))
}

// The protocol has no answer to an acknowledgement, so none is waited for.
func (rabbit) startWorker(index int, received func([]byte), settled func(int)) {
	partition := index % *partitions
	channel := openChannel(partition)
	check(channel.Qos(*perFetch, 0, false))
	deliveries := must(channel.Consume(queueName(partition), "", false, false, false, false, nil))
	go func() {
		for delivery := range deliveries {
			received(delivery.Body)
			check(delivery.Ack(false))
			settled(1)
		}
	}()
}

func (r rabbit) removeQueues() {
	for partition, to := range r.publishers {
		must(to.channel.QueueDelete(queueName(partition), false, false, false))
	}
}
