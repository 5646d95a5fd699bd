package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func write() error {
	stop := make(chan struct{})
	go func() {
		io.Copy(io.Discard, os.Stdin)
		close(stop)
	}()
	plan, ids := strings.Split(arguments["plan"], ","), 0
	var client *kgo.Client
	for count := 0; ; count++ {
		action, isLast := plan[count%len(plan)], false
		select {
		case <-stop:
			action, isLast = "abandon", true
		case <-time.After(milliseconds(arguments["pause-ms"])):
		}
		var err error
		if client == nil {
			if client, err = kgo.NewClient(producerOptions(fmt.Sprint(arguments["id"], "-", ids))...); err != nil {
				return err
			}
		}
		err = writeOne(client, fmt.Sprint(arguments["name"], "-", count), action)
		switch {
		case err != nil:
			report("fatal", err)
		case isLast:
			return nil
		case action == "abandon":
			ids++
		case action != "restart":
			continue
		}
		client.Close()
		client = nil
	}
}

// fill gives each partition two batches.
func fill(client *kgo.Client, name string) error {
	for part := range 2 {
		var records []*kgo.Record
		for partition := range int32(number(arguments["partitions"])) {
			records = append(records, &kgo.Record{Partition: partition, Value: fmt.Append(nil, part, " ", name)})
		}
		if err := client.ProduceSync(background, records...).FirstErr(); err != nil {
			return err
		}
	}
	return nil
}

// writeOne returns only errors after which the client cannot go on.
func writeOne(client *kgo.Client, name, action string) error {
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	err := fill(client, name)
	if action == "restart" || action == "abandon" {
		if err == nil {
			report("left", name)
		}
		return err
	}
	if err == nil && action == "commit" {
		report("committing", name)
		if err = client.EndTransaction(background, kgo.TryCommit); err == nil {
			report("committed", name)
			return nil
		}
		if !errors.Is(err, kerr.OperationNotAttempted) && !errors.Is(err, kerr.TransactionAbortable) {
			return err
		}
	}
	if err != nil {
		report("failed", name, err)
	}
	if err := client.EndTransaction(background, kgo.TryAbort); err != nil {
		return err
	}
	report("aborted", name)
	return nil
}
