package main

import (
	"bufio"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

type transformer struct {
	session *kgo.GroupTransactSession
	input   *bufio.Scanner
	seen    map[string]bool
}

func transform() error {
	session, err := kgo.NewGroupTransactSession(append(producerOptions(arguments["id"]),
		kgo.ConsumerGroup(arguments["group"]),
		kgo.ConsumeTopics(arguments["from"]),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	if err != nil {
		return err
	}
	defer session.Close()
	// franz-go would otherwise fence its predecessor only at its first write.
	if _, _, err := session.Client().ProducerID(background); err != nil {
		return err
	}
	report("ready")
	t := transformer{session, bufio.NewScanner(os.Stdin), map[string]bool{}}
	for count := 0; ; {
		fetches := session.PollFetches(background)
		// The client joins again by itself after it has lost its group.
		if _, rejoins := errors.AsType[*kgo.ErrGroupSession](fetches.Err()); rejoins {
			log.Print(fetches.Err())
		} else if fetches.Err() != nil {
			return fetches.Err()
		}
		if fetches.NumRecords() == 0 {
			continue
		}
		if err := t.transact(fmt.Sprint(arguments["name"], "-", count), fetches.Records()); err != nil {
			return err
		}
		count++
	}
}

func (t transformer) transact(name string, records []*kgo.Record) error {
	if err := t.session.Begin(); err != nil {
		return err
	}
	actions := map[string]bool{}
	var outputs []*kgo.Record
	for _, record := range records {
		job := strings.Fields(string(record.Value))
		if !t.seen[job[0]] {
			t.seen[job[0]], actions[job[1]] = true, true
		}
		outputs = append(outputs, &kgo.Record{Partition: record.Partition, Value: []byte(job[0] + " " + name)})
	}
	commits := actions["hold"] || !actions["abort"]
	if err := t.session.ProduceSync(background, outputs...).FirstErr(); err != nil {
		report("failed", name, err)
		commits = false
	} else if actions["hold"] {
		report("holding", name)
		t.input.Scan()
	}
	if commits {
		report("committing", name)
	}
	// This sends the offsets, and rewinds after an abort.
	committed, err := t.session.End(background, kgo.TransactionEndTry(commits))
	switch {
	case err != nil:
		return err
	case committed:
		report("committed", name)
	default:
		report("aborted", name)
	}
	return nil
}
