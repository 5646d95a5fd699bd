package main

import (
	"bufio"
	"context"
	"log"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// chosenOrByKey keeps a partition that the job names, and leaves the others to the default.
type chosenOrByKey struct{ kgo.TopicPartitioner }

type partitioner struct{}

func (partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	return chosenOrByKey{kgo.StickyKeyPartitioner(nil).ForTopic(topic)}
}

func (p chosenOrByKey) RequiresConsistency(record *kgo.Record) bool {
	return record.Partition >= 0 || p.TopicPartitioner.RequiresConsistency(record)
}

func (p chosenOrByKey) Partition(record *kgo.Record, count int) int {
	if record.Partition >= 0 {
		return int(record.Partition)
	}
	return p.TopicPartitioner.Partition(record, count)
}

// produce writes the jobs on standard input. franz-go is idempotent by default.
func produce() {
	client := newClient(kgo.DefaultProduceTopic(arguments["topic"]), kgo.RecordPartitioner(partitioner{}))
	defer client.Close()
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		job := strings.Fields(input.Text())
		client.Produce(context.Background(), newRecord(job), func(record *kgo.Record, err error) {
			if err != nil {
				report("unsent", job[0], err)
			} else {
				report("sent", job[0], record.Topic, record.Partition, record.Offset)
			}
		})
	}
	if err := client.Flush(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func newRecord(job []string) *kgo.Record {
	value := job[0] + " " + job[1] + " "
	record := kgo.StringRecord(value + strings.Repeat("x", max(0, number(arguments["size"])-len(value))))
	record.Partition = -1
	if job[2] != "-" {
		record.Partition = int32(number(job[2]))
	}
	if job[3] != "-" {
		record.Key = []byte(job[3])
	}
	for _, header := range job[4:] {
		name, value, _ := strings.Cut(header, "=")
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	return record
}
