package main

import (
	"flag"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	producers      = flag.Int("producers", 1, "transactions: how many run at once, each under its own transactional id")
	perTransaction = flag.Int("per-transaction", 3, "transactions: records in each, one to a partition")
)

// Enough for a producer to find its coordinator and to connect to every leader.
const warmUpTransactions = 10

func commitOne(client *kgo.Client, value []byte, firstPartition int) {
	check(client.BeginTransaction())
	for n := range *perTransaction {
		record := &kgo.Record{Partition: int32((firstPartition + n) % *partitions), Value: value}
		client.Produce(background, record, func(_ *kgo.Record, err error) { check(err) })
	}
	check(client.Flush(background))
	check(client.EndTransaction(background, kgo.TryCommit))
}

// runTransactions counts commits. Each is timed from its begin, because a broker that answers before it has
// written the markers makes the next transaction's first write wait for them.
func runTransactions() result {
	value := randomValue()
	clients := make([]*kgo.Client, *producers)
	var running sync.WaitGroup
	for index := range clients {
		clients[index] = newProducer(kgo.TransactionalID(fmt.Sprint(*name, "-", index)))
		running.Go(func() {
			for n := range warmUpTransactions {
				commitOne(clients[index], value, index+n)
			}
		})
	}
	running.Wait()

	var commits tally
	announceStart()
	started := time.Now()
	for index, client := range clients {
		running.Go(func() {
			for n := index; time.Since(started) < *duration; n++ {
				began := time.Now()
				commitOne(client, value, n)
				commits.note(commits.next(), time.Since(began))
			}
		})
	}
	running.Wait()
	outcome := commits.summary(time.Since(started).Seconds())
	expectCommitted((int(outcome.Records) + len(clients)*warmUpTransactions) * *perTransaction)
	return outcome
}

func expectCommitted(expected int) {
	client, read := newKafkaClient(kgo.ConsumeTopics(*name), kgo.FetchIsolationLevel(kgo.ReadCommitted())), 0
	until("every committed record", func() bool {
		read += client.PollFetches(nil).NumRecords()
		return read >= expected
	})
	if read > expected {
		log.Fatalf("read %d records where %d were committed", read, expected)
	}
}
