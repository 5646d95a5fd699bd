package main

import (
	"context"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// jetStream has a work-queue stream for each partition, with one pull consumer that workers share.
type jetStream struct {
	publisher jetstream.JetStream
	waiting   chan func()
}

func openJetStream(options ...jetstream.JetStreamOpt) jetstream.JetStream {
	return must(jetstream.New(must(nats.Connect(*servers)), options...))
}

func connectNATS() broker {
	client := jetStream{openJetStream(jetstream.WithPublishAsyncMaxPending(1 << 16)), make(chan func(), 1<<16)}
	for partition := range *partitions {
		stream := jetstream.StreamConfig{
			Name:      queueName(partition),
			Retention: jetstream.WorkQueuePolicy,
			Storage:   jetstream.FileStorage,
			Replicas:  len(addresses()),
		}
		consumer := jetstream.ConsumerConfig{Durable: "workers", MaxAckPending: window}
		if *spread > 0 {
			// Each schedule needs a subject of its own, and is published again to the stream's when due.
			stream.Subjects = []string{stream.Name, stream.Name + ".*"}
			stream.AllowMsgSchedules, consumer.FilterSubject = true, stream.Name
		}
		// A cluster that has just started has no leader yet.
		until("a stream", func() bool {
			attempt, cancel := context.WithTimeout(background, 5*time.Second)
			defer cancel()
			created, err := client.publisher.CreateOrUpdateStream(attempt, stream)
			if err == nil {
				_, err = created.CreateOrUpdateConsumer(attempt, consumer)
			}
			return err == nil
		})
	}
	go func() {
		for await := range client.waiting {
			await()
		}
	}()
	return client
}

func (j jetStream) send(partition int, value []byte, asked wishes, confirmed func()) {
	message := &nats.Msg{Subject: queueName(partition), Data: value}
	if !asked.due.IsZero() {
		id, _ := stampOf(value)
		message.Header = nats.Header{
			"Nats-Schedule":        {"@at " + asked.due.UTC().Format(time.RFC3339Nano)},
			"Nats-Schedule-Target": {message.Subject},
		}
		message.Subject += "." + strconv.FormatUint(id, 10)
	}
	answer := must(j.publisher.PublishMsgAsync(message))
	j.waiting <- func() {
		select {
		case <-answer.Ok():
			confirmed()
		case err := <-answer.Err():
			check(err)
		}
	}
}

// The last acknowledgement of each fetch is waited for, as a Kafka worker waits once for each.
func (jetStream) startWorker(index int, received func([]byte), settled func(int)) {
	consumer := must(openJetStream().Consumer(background, queueName(index%*partitions), "workers"))
	count := 0
	must(consumer.Consume(func(message jetstream.Msg) {
		received(message.Data())
		if count++; count%(*perFetch) == 0 {
			check(message.DoubleAck(background))
		} else {
			check(message.Ack())
		}
		settled(1)
	}, jetstream.PullMaxMessages(*perFetch)))
}

func (j jetStream) removeQueues() {
	for partition := range *partitions {
		check(j.publisher.DeleteStream(background, queueName(partition)))
	}
}
