package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	sqsBatch   = 10
	sqsSenders = 16
	longPollS  = 20
	// The id and the time of a job, which travel in hexadecimal because a body is text.
	stampBytes = 16
	// An open broker takes any signature. An SDK would cost more CPU than the server does.
	dummySignature = "AWS4-HMAC-SHA256 Credential=dummy/20260101/us-east-1/sqs/aws4_request, SignedHeaders=host, Signature=0"
)

type object = map[string]any

// sqsConnection is one connection to one server. It knows no proxy.
type sqsConnection struct {
	client   *http.Client
	endpoint string
}

type sqsMessage struct{ Body, ReceiptHandle string }

type sqsReply struct {
	QueueUrl string
	Messages []sqsMessage
	Failed   []object
}

func newSQSConnection(index int) sqsConnection {
	transport := &http.Transport{DisableCompression: true}
	return sqsConnection{&http.Client{Transport: transport, Timeout: patience}, "http://" + addresses()[index%len(addresses())]}
}

func (c sqsConnection) call(action string, input object) (reply sqsReply) {
	request := must(http.NewRequest(http.MethodPost, c.endpoint, bytes.NewReader(must(json.Marshal(input)))))
	request.Header = http.Header{
		"Content-Type":  {"application/x-amz-json-1.0"},
		"X-Amz-Target":  {"AmazonSQS." + action},
		"Authorization": {dummySignature},
	}
	response := must(c.client.Do(request))
	defer response.Body.Close()
	body := must(io.ReadAll(response.Body))
	if response.StatusCode != http.StatusOK || json.Unmarshal(body, &reply) != nil || len(reply.Failed) > 0 {
		log.Fatalf("%s failed: %s", action, body)
	}
	return reply
}

func (c sqsConnection) receive(url string, waitS int) []sqsMessage {
	return c.call("ReceiveMessage", object{"QueueUrl": url, "MaxNumberOfMessages": *perFetch, "WaitTimeSeconds": waitS}).Messages
}

type sqsJob struct {
	body      string
	confirmed func()
}

// sqsQueue spreads its connections over the servers, as a Service would.
type sqsQueue struct {
	url     string
	padding string
	jobs    chan sqsJob
}

func connectSQS() broker {
	url := newSQSConnection(0).call("CreateQueue", object{"QueueName": *name}).QueueUrl
	queue := sqsQueue{url, strings.Repeat("x", *size-2*stampBytes), make(chan sqsJob, window)}
	batches := make(chan []sqsJob)
	go queue.gather(batches)
	for index := range sqsSenders {
		go queue.sendAll(newSQSConnection(index), batches)
	}
	return queue
}

// gather waits for full batches at full speed, and never at a steady rate, where latency counts.
func (q sqsQueue) gather(batches chan<- []sqsJob) {
	for first := range q.jobs {
		batch := []sqsJob{first}
		for isLate := false; len(batch) < sqsBatch && !isLate && (*rate == 0 || len(q.jobs) > 0); {
			select {
			case job := <-q.jobs:
				batch = append(batch, job)
			case <-time.After(10 * time.Millisecond):
				isLate = true
			}
		}
		batches <- batch
	}
}

func (q sqsQueue) sendAll(connection sqsConnection, batches <-chan []sqsJob) {
	for batch := range batches {
		entries := make([]struct{ Id, MessageBody string }, len(batch))
		for index, job := range batch {
			entries[index].Id, entries[index].MessageBody = strconv.Itoa(index), job.body
		}
		connection.call("SendMessageBatch", object{"QueueUrl": q.url, "Entries": entries})
		for _, job := range batch {
			job.confirmed()
		}
	}
}

func (q sqsQueue) send(_ int, value []byte, _ wishes, confirmed func()) {
	q.jobs <- sqsJob{hex.EncodeToString(value[:stampBytes]) + q.padding, confirmed}
}

func (q sqsQueue) startWorker(index int, received func([]byte), settled func(int)) {
	connection := newSQSConnection(index)
	go func() {
		for {
			messages := connection.receive(q.url, longPollS)
			entries := make([]struct{ Id, ReceiptHandle string }, len(messages))
			for index, message := range messages {
				received(must(hex.DecodeString(message.Body[:2*stampBytes])))
				entries[index].Id, entries[index].ReceiptHandle = strconv.Itoa(index), message.ReceiptHandle
			}
			if len(entries) > 0 {
				connection.call("DeleteMessageBatch", object{"QueueUrl": q.url, "Entries": entries})
				settled(len(entries))
			}
		}
	}()
}

// The polls that still wait would fail if the queue went.
func (sqsQueue) removeQueues() {}

// runPolls keeps a long poll of each worker waiting on an empty queue, and counts those that end.
// The workers begin evenly over the length of one poll, so they come back at a steady rate.
func runPolls() result {
	url := newSQSConnection(0).call("CreateQueue", object{"QueueName": *name}).QueueUrl
	var ended atomic.Int64
	began := time.Now()
	for index := range *workers {
		time.Sleep(time.Until(began.Add(longPollS * time.Second * time.Duration(index) / time.Duration(*workers))))
		go func() {
			for connection := newSQSConnection(index); len(connection.receive(url, longPollS)) == 0; {
				ended.Add(1)
			}
			log.Fatal("an empty queue gave a message")
		}()
	}
	return countFor(&ended)
}
