// Command sqs sends jobs and works on them with AWS's SDK. ../../README.md describes it.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

const pauseAfterFailure = 200 * time.Millisecond

var background = context.Background()

type queue struct {
	*sqs.Client
	url *string
}

func main() {
	client := sqs.NewFromConfig(must(config.LoadDefaultConfig(background)))
	map[string]func(*sqs.Client, string){"jobs": runJobs, "share": runShareWorkers}[os.Args[1]](client, os.Args[2])
}

// receive waits so many seconds for messages. It reports a failure, and then has none.
func (q queue) receive(wait int32, failed func(error)) []types.Message {
	received, err := q.ReceiveMessage(background, &sqs.ReceiveMessageInput{
		QueueUrl:                    q.url,
		MaxNumberOfMessages:         10,
		WaitTimeSeconds:             wait,
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{"ApproximateReceiveCount"},
	})
	if err != nil {
		failed(err)
		time.Sleep(pauseAfterFailure)
		return nil
	}
	return received.Messages
}

func (q queue) retryAfter(message types.Message, seconds int32) error {
	_, err := q.ChangeMessageVisibility(background, &sqs.ChangeMessageVisibilityInput{
		QueueUrl: q.url, ReceiptHandle: message.ReceiptHandle, VisibilityTimeout: seconds,
	})
	return err
}

func (q queue) delete(message types.Message) error {
	_, err := q.DeleteMessage(background, &sqs.DeleteMessageInput{QueueUrl: q.url, ReceiptHandle: message.ReceiptHandle})
	return err
}

// jobIn returns the job's id, its action, and which try this is.
func jobIn(message types.Message) (string, string, int) {
	words := strings.SplitN(*message.Body, " ", 3)
	return words[0], words[1], must(strconv.Atoi(message.Attributes["ApproximateReceiveCount"]))
}

func report(event string, fields ...any) {
	line := fmt.Sprintln(append([]any{event, time.Now().UnixMilli()}, fields...)...)
	fmt.Println(strings.ReplaceAll(strings.TrimSpace(line), "\n", " "))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
