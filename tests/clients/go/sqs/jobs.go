package main

import (
	"bufio"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

func runJobs(client *sqs.Client, name string) {
	asked := &sqs.CreateQueueInput{QueueName: &name, Attributes: map[string]string{"VisibilityTimeout": "5"}}
	jobs := queue{client, must(client.CreateQueue(background, asked)).QueueUrl}
	go jobs.work()
	report("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		line := input.Text()
		job, action, _ := strings.Cut(line, " ")
		message := &sqs.SendMessageInput{QueueUrl: jobs.url, MessageBody: &line}
		if action == "delay" {
			message.DelaySeconds = 1
		}
		if _, err := client.SendMessage(background, message); err != nil {
			report("unsent", job, err)
		} else {
			report("sent", job)
		}
	}
}

func (q queue) work() {
	warn := func(err error) { report("warning", err) }
	for {
		for _, message := range q.receive(20, warn) {
			job, action, attempt := jobIn(message)
			report("got", job, attempt, *message.MessageId)
			var err error
			if action == "retry" && attempt == 1 {
				err = q.retryAfter(message, 1)
			} else {
				report("done", job)
				if err = q.delete(message); err == nil {
					report("deleted", *message.MessageId)
				}
			}
			if err != nil {
				warn(err)
			}
		}
	}
}
