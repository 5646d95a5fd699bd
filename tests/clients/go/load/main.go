// Command load puts the same work on Kafka's protocol, SQS's, RabbitMQ or NATS, for benches/compare.
//
// It prints "started" once records flow, and then a result in JSON. It fails if a record is lost.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"
)

var (
	protocol   = flag.String("protocol", "kafka", "kafka, sqs, amqp or nats")
	servers    = flag.String("servers", "", "addresses, separated by commas")
	name       = flag.String("name", "", "of the topic and its group, or the start of the queues' names")
	work       = flag.String("work", "jobs", "jobs, schedule or probe; or with Kafka's protocol also bulk, fill, drain, read or transactions; or with SQS's also polls")
	partitions = flag.Int("partitions", 6, "or queues, or streams")
	workers    = flag.Int("workers", 16, "")
	size       = flag.Int("size", 1024, "bytes in a record")
	rate       = flag.Int("rate", 0, "records a second; 0 is as fast as they are done")
	duration   = flag.Duration("duration", 0, "for how long to write")
	records    = flag.Int("records", 0, "how many to write for fill, schedule and probe, or to settle for drain in place of a duration")
	batchBytes = flag.Int("batch", 1_000_012, "Kafka: the most bytes in a batch")
	perFetch   = flag.Int("fetch", 10, "the most records that a worker takes at once")
	priorities = flag.Bool("priorities", false, "give each record a random priority")
	tenants    = flag.Int("tenants", 0, "Kafka: give each record one of so many tenants, at random")
	after      = flag.Duration("after", 0, "schedule and fill: from how long after the start the records fall due")
	spread     = flag.Duration("spread", 0, "and over how long, in random order")
)

// What a record asks of its queue.
type wishes struct {
	// From 0 to 9, as text. Empty for none.
	priority string
	tenant   string
	due      time.Time
}

var origin = time.Now()

// randomWishes are those that the flags ask for.
func randomWishes() (drawn wishes) {
	if *priorities {
		drawn.priority = strconv.Itoa(rand.IntN(10))
	}
	if *tenants > 0 {
		drawn.tenant = "tenant" + strconv.Itoa(rand.IntN(*tenants))
	}
	if *spread > 0 {
		drawn.due = origin.Add(*after + rand.N(*spread))
	}
	return drawn
}

// A broker's client. Any failure ends the program.
type broker interface {
	// send calls confirmed once the broker has taken the record.
	send(partition int, value []byte, asked wishes, confirmed func())
	// startWorker calls received for each record, and settled with a count once it has acknowledged.
	startWorker(index int, received func(value []byte), settled func(count int))
	// removeQueues undoes what connecting made.
	removeQueues()
}

type result struct {
	Records    int64   `json:"records"`
	Seconds    float64 `json:"seconds"`
	Duplicates int64   `json:"duplicates"`
	MedianMs   float64 `json:"median_ms"`
	P99Ms      float64 `json:"p99_ms"`
	MaxMs      float64 `json:"max_ms"`
}

func main() {
	flag.Parse()
	connect := map[string]func() broker{"kafka": connectKafka, "sqs": connectSQS, "amqp": connectAMQP, "nats": connectNATS}
	report := func(outcome result) { check(json.NewEncoder(os.Stdout).Encode(outcome)) }
	if run := map[string]func(broker) result{"jobs": runJobs, "schedule": runSchedule, "probe": runProbe}[*work]; run != nil {
		client := connect[*protocol]()
		report(run(client))
		client.removeQueues()
		return
	}
	report(map[string]func() result{
		"bulk": runBulk, "fill": runFill, "drain": runDrain, "read": runRead, "transactions": runTransactions,
		"polls": runPolls,
	}[*work]())
}

func addresses() []string {
	return strings.Split(*servers, ",")
}

func queueName(partition int) string {
	return fmt.Sprint(*name, "-", partition)
}

func announceStart() {
	fmt.Println("started")
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
