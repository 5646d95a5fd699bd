package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// runShareWorkers works beside the share consumers of a group, on the jobs of ../jobs.
func runShareWorkers(client *sqs.Client, name string) {
	jobs := queue{client, must(client.GetQueueUrl(background, &sqs.GetQueueUrlInput{QueueName: &name})).QueueUrl}
	asked := &sqs.GetQueueAttributesInput{QueueUrl: jobs.url, AttributeNames: []types.QueueAttributeName{"VisibilityTimeout"}}
	visibility := must(time.ParseDuration(must(client.GetQueueAttributes(background, asked)).Attributes["VisibilityTimeout"] + "s"))
	var stop atomic.Bool
	var workers sync.WaitGroup
	for index := range must(strconv.Atoi(os.Args[4])) {
		worker := fmt.Sprint(os.Args[3], "-", index)
		report("subscribed", worker)
		workers.Go(func() {
			for !stop.Load() {
				jobs.shareOnce(worker, visibility)
			}
		})
	}
	must(io.Copy(io.Discard, os.Stdin))
	stop.Store(true)
	workers.Wait()
}

func (q queue) shareOnce(worker string, visibility time.Duration) {
	asked := time.Now()
	messages := q.receive(1, func(err error) { log.Print(err) })
	for _, message := range messages {
		job, _, attempt := jobIn(message)
		report("received", worker, asked.UnixMilli(), attempt, job)
	}
	for _, message := range messages {
		job, _, _ := jobIn(message)
		if decision, err := q.settle(message); err != nil {
			report("unsettled", worker, job, decision, err)
		} else if time.Since(asked) >= visibility {
			// After a newer receive, SQS answers a delete with success and may keep the message.
			report("unsettled", worker, job, decision, "it may have come too late")
		} else {
			report("settled", worker, job, decision)
		}
	}
}

// SQS has no reject, so such a job is released until a share consumer gets it.
func (q queue) settle(message types.Message) (string, error) {
	_, action, attempt := jobIn(message)
	action, amount, _ := strings.Cut(action, ":")
	if action == "reject" || action == "release" && (amount == "" || attempt <= must(strconv.Atoi(amount))) {
		return "release", q.retryAfter(message, 0)
	}
	return "accept", q.delete(message)
}
