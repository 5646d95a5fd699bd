package main

import (
	"context"
	"flag"
	"log"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"guichet.dev/test-clients/secure"
)

var background = context.Background()

var (
	caFile    = flag.String("ca", "", "Kafka: use TLS, and trust the certificates in this file")
	user      = flag.String("user", "", "Kafka: log in as this user")
	password  = flag.String("password", "", "Kafka: the user's password")
	mechanism = flag.String("mechanism", "SCRAM-SHA-512", "Kafka: or SCRAM-SHA-256")
)

type kafka struct{ producer *kgo.Client }

func newKafkaClient(options ...kgo.Opt) *kgo.Client {
	options = append(options, secure.Options(*caFile, *user, *password, *mechanism)...)
	return must(kgo.NewClient(append(options, kgo.SeedBrokers(addresses()...))...))
}

func connectKafka() broker {
	return kafka{newProducer()}
}

// The producer is idempotent and waits for all replicas, as by default.
func newProducer(options ...kgo.Opt) *kgo.Client {
	return newKafkaClient(append(options,
		kgo.DefaultProduceTopic(*name),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(int32(*batchBytes)),
		// The default of 5 s would hide how soon a new leader serves.
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.MaxBufferedRecords(20_000))...)
}

func (k kafka) send(partition int, value []byte, asked wishes, confirmed func()) {
	record := &kgo.Record{Partition: int32(partition), Value: value}
	add := func(key, value string) {
		if value != "" {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
		}
	}
	add("guichet-priority", asked.priority)
	add("guichet-tenant", asked.tenant)
	if !asked.due.IsZero() {
		add("guichet-deliver-at", strconv.FormatInt(asked.due.UnixMicro()+1, 10))
	}
	k.producer.Produce(background, record, func(_ *kgo.Record, err error) {
		check(err)
		confirmed()
	})
}

func (kafka) startWorker(_ int, received func([]byte), settled func(int)) {
	client := newKafkaClient(
		kgo.ShareGroup(*name),
		kgo.ConsumeTopics(*name),
		kgo.ShareMaxRecords(int32(*perFetch)),
		kgo.ShareMaxRecordsStrict(),
		kgo.MetadataMinAge(100*time.Millisecond),
		// A fetch that times out does not make franz-go look for a new leader; only this does.
		kgo.MetadataMaxAge(10*time.Second),
		// Or a worker would wait at an empty broker while another has work.
		kgo.MaxConcurrentFetches(len(addresses())))
	go func() {
		for {
			polled := client.PollFetches(background).Records()
			for _, record := range polled {
				received(record.Value)
				record.Ack(kgo.AckAccept)
			}
			check(client.FlushAcks(background))
			settled(len(polled))
		}
	}()
}

func (kafka) removeQueues() {}

// write sends until isDone, and returns how many records were confirmed.
func write(isDone func(sent int) bool) int64 {
	recordsPerTurn := 1000
	if *records > 0 {
		recordsPerTurn = max(1, min(recordsPerTurn, *records / *partitions))
	}
	client, value, sent := connectKafka().(kafka), randomValue(), 0
	for ; !isDone(sent); sent++ {
		client.send(sent/recordsPerTurn%*partitions, value, randomWishes(), func() {})
	}
	check(client.producer.Flush(background))
	return int64(sent)
}

// readInOrder counts the topic's records from its start, and fails on a gap.
func readInOrder(count *atomic.Int64) {
	client, next := newKafkaClient(kgo.ConsumeTopics(*name)), make([]int64, *partitions)
	for {
		fetches := client.PollFetches(background)
		fetches.EachRecord(func(record *kgo.Record) {
			if record.Offset != next[record.Partition] {
				log.Fatalf("partition %d skips to offset %d", record.Partition, record.Offset)
			}
			next[record.Partition]++
		})
		count.Add(int64(fetches.NumRecords()))
	}
}

func runBulk() result {
	var read atomic.Int64
	go readInOrder(&read)
	announceStart()
	started := time.Now()
	written := write(func(int) bool { return time.Since(started) >= *duration })
	until("every record", func() bool { return read.Load() == written })
	return result{Records: written, Seconds: time.Since(started).Seconds()}
}

func runFill() result {
	announceStart()
	started := time.Now()
	written := write(func(sent int) bool { return sent == *records })
	return result{Records: written, Seconds: time.Since(started).Seconds()}
}

// countFor measures from the first record on.
func countFor(count *atomic.Int64) result {
	until("a record", func() bool { return count.Load() > 0 })
	announceStart()
	before, started := count.Load(), time.Now()
	time.Sleep(*duration)
	return result{Records: count.Load() - before, Seconds: time.Since(started).Seconds()}
}

func runDrain() result {
	var settled atomic.Int64
	for index := range *workers {
		kafka{}.startWorker(index, func([]byte) {}, func(count int) { settled.Add(int64(count)) })
	}
	if *records == 0 {
		return countFor(&settled)
	}
	announceStart()
	started := time.Now()
	for seen := int64(0); seen < int64(*records); seen = settled.Load() {
		until("another record", func() bool { return settled.Load() > seen })
	}
	return result{Records: settled.Load(), Seconds: time.Since(started).Seconds()}
}

func runRead() result {
	var read atomic.Int64
	go readInOrder(&read)
	return countFor(&read)
}
