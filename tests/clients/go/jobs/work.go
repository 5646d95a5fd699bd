package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var statusNames = map[kgo.AckStatus]string{
	kgo.AckAccept: "accept", kgo.AckRelease: "release", kgo.AckReject: "reject",
}

type partition struct {
	topic string
	index int32
}

type worker struct {
	name   string
	stop   context.Context
	client *kgo.Client

	mutex    sync.Mutex
	outcomes map[partition]error // Of the acknowledgements since the last poll.
}

func runWorkers() {
	stop, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for index := range number(arguments["count"]) {
		running.Go((&worker{name: fmt.Sprint(arguments["name"], "-", index), stop: stop}).run)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	cancel()
	running.Wait()
}

func (w *worker) run() {
	for w.stop.Err() == nil {
		w.client = newClient(
			kgo.ClientID(w.name),
			kgo.ShareGroup(arguments["group"]),
			kgo.ConsumeTopics(strings.Split(arguments["topics"], ",")...),
			kgo.ShareAckCallback(w.noteOutcomes))
		report("subscribed", w.name)
		for w.stop.Err() == nil && w.pollOnce() {
		}
		w.client.Close()
	}
}

func (w *worker) noteOutcomes(_ *kgo.Client, results kgo.ShareAckResults) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, result := range results {
		key := partition{result.Topic, result.Partition}
		if w.outcomes != nil {
			w.outcomes[key] = errors.Join(w.outcomes[key], result.Err)
		}
	}
}

// pollOnce returns false if the client must close with this poll unacknowledged.
func (w *worker) pollOnce() bool {
	fetches := w.client.PollFetches(w.stop)
	fetches.EachError(func(_ string, _ int32, err error) {
		// The client says so when a broker dies just as it connects, and tries again.
		var hungUp *kgo.ErrFirstReadEOF
		if !errors.Is(err, context.Canceled) && !errors.As(err, &hungUp) {
			report("error", w.name, err)
		}
	})
	records := fetches.Records()
	for _, r := range records {
		id, _, _ := strings.Cut(string(r.Value), " ")
		report("got", w.name, r.Topic, r.Partition, r.Offset, r.DeliveryCount(), id)
	}
	statuses := make([]kgo.AckStatus, len(records))
	for i, record := range records {
		var done bool
		if statuses[i], done = w.work(record); !done {
			return false
		}
	}
	w.mutex.Lock()
	w.outcomes = map[partition]error{}
	w.mutex.Unlock()
	if arguments["acks"] != "implicit" {
		for i, record := range records {
			record.Ack(statuses[i])
		}
	}
	if arguments["acks"] == "sync" {
		w.commit(records, statuses)
	}
	return true
}

func (w *worker) work(record *kgo.Record) (status kgo.AckStatus, done bool) {
	action, amount, _ := strings.Cut(strings.SplitN(string(record.Value), " ", 3)[1], ":")
	left := milliseconds(arguments["work-ms"])
	if action == "work" {
		left = milliseconds(amount)
	}
	for step := milliseconds(arguments["renew-ms"]); step > 0 && left > step; left -= step {
		if !w.pause(step) {
			return 0, false
		}
		record.Ack(kgo.AckRenew)
		_ = w.client.FlushAcks(w.stop) // A lost lock shows in the accept.
	}
	switch {
	case action == "crash" || !w.pause(left):
		return 0, false
	case action == "reject":
		return kgo.AckReject, true
	case action == "release" && (amount == "" || int(record.DeliveryCount()) <= number(amount)):
		return kgo.AckRelease, true
	}
	return kgo.AckAccept, true
}

// pause returns false if the program was told to stop meanwhile.
func (w *worker) pause(duration time.Duration) bool {
	if duration == 0 {
		return true
	}
	select {
	case <-w.stop.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

func (w *worker) commit(records []*kgo.Record, statuses []kgo.AckStatus) {
	patience, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	flushErr := w.client.FlushAcks(patience)
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for i, r := range records {
		err, answered := w.outcomes[partition{r.Topic, r.Partition}]
		if !answered {
			err = errors.New("no outcome")
		}
		if err = errors.Join(err, flushErr); err != nil {
			report("unconfirmed", w.name, r.Topic, r.Partition, r.Offset, statusNames[statuses[i]], err)
		} else {
			report("confirmed", w.name, r.Topic, r.Partition, r.Offset, statusNames[statuses[i]])
		}
	}
}
